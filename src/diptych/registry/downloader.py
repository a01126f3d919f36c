"""Downloading single files of a version from a remote artifact store."""

import tempfile
import threading
from pathlib import Path

from mlflow.store.artifact.artifact_repo import ArtifactRepository


class Downloader:
    """Lists a directory before each download: a missing file gives HTTP 500, which MLflow retries for minutes."""

    def __init__(self, remote: ArtifactRepository) -> None:
        self._remote = remote
        self._lock = threading.Lock()
        self._listed_paths: set[str] = set()

    def fetch(self, path: str, root: Path) -> bool:
        """Download `path` into `root`, and return whether the store has it."""
        directory = path.rpartition("/")[0]
        with self._lock:  # Threads that fetch from the same directory share one listing.
            if path not in self._listed_paths:
                items = self._remote.list_artifacts(directory or None)
                self._listed_paths |= {item.path for item in items if not item.is_dir}
        if path not in self._listed_paths:
            return False
        root.mkdir(parents=True, exist_ok=True)
        # Outside `root`, where another process would report a partial download as an added file.
        with tempfile.TemporaryDirectory(dir=root.parent) as temporary_directory:
            downloaded_path = Path(self._remote.download_artifacts(path, temporary_directory))
            (root / directory).mkdir(parents=True, exist_ok=True)
            downloaded_path.replace(root / path)
        return True
