"""Code provenance: the source files, library versions and platform of a run."""

import functools
import importlib.metadata
import importlib.util
import os
import platform
import subprocess
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

import diptych
from diptych.utils.extras import get_install_origin
from diptych.utils.files import hash_file, hash_json
from diptych.utils.layers import get_layer_index

IMAGE_VARIABLE = "DIPTYCH_IMAGE"
"""The environment variable that names the step image in which this process runs."""
KUBEFLOW_RUN_VARIABLE = "DIPTYCH_KUBEFLOW_RUN"

_PACKAGE_DIRECTORY = Path(diptych.__file__).parent
# The libraries that can change a training step's output.
_TRAINING_LIBRARIES = (
    *("faiss-cpu", "gensim", "jinja2", "matplotlib", "numpy", "openvino", "pandas", "pillow", "pillow-heif"),
    *("pyarrow", "pydicom", "rjieba", "safetensors", "scikit-learn", "scipy", "timm", "tokenizers", "torch"),
    *("torch-geometric", "torchvision", "transformers", "pyjpegls", "torchcodec"),
    *("imagecodecs", "tifffile"),
)


@functools.cache
def get_code_provenance() -> dict[str, Any]:
    """Describe the running code and its environment.

    `commit` and `dirty` are None without a checkout or a git URL, `image_digest` is None outside a step image, and
    `kubeflow_run` is None outside Kubeflow.
    """
    commit, dirty = _read_git_state()
    return {
        "version": diptych.__version__,
        "commit": commit,
        "dirty": dirty,
        "source_digest": hash_json(_hash_source_files()),
        "image_digest": os.environ.get(IMAGE_VARIABLE) or None,
        "kubeflow_run": os.environ.get(KUBEFLOW_RUN_VARIABLE),
        "packages": _list_installed_packages(),
        "python": platform.python_version(),
        "machine": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
    }


@functools.cache
def compute_training_code_digest() -> str:
    """Hash the code that can change a training step's output, so that a change to other code invalidates no cache.

    That is every source file outside the layers above `training`, so a new package is included by default.
    """
    sources = {
        path: digest
        for path, digest in _hash_source_files().items()
        if get_layer_index(path.partition("/")[0]) <= get_layer_index("training")
    }
    # Without a local version such as "+cpu", so that the CPU image computes the same cache keys as the CUDA image.
    libraries = {name: _list_installed_packages().get(name, "").partition("+")[0] for name in _TRAINING_LIBRARIES}
    return hash_json([sources, libraries, platform.python_version_tuple()[:2]])


@functools.cache
def _hash_source_files() -> dict[str, str]:
    """Return each source file's hash by its path in the wheel. In a checkout, two packages are outside src/."""
    directories = {"": _PACKAGE_DIRECTORY}
    for name in ("components", "pipelines"):
        spec = importlib.util.find_spec(f"diptych.{name}")
        assert spec and spec.origin
        directories[f"{name}/"] = Path(spec.origin).parent
    return {
        prefix + path.relative_to(directory).as_posix(): hash_file(path)
        for prefix, directory in directories.items()
        for path in directory.rglob("*")
        if path.suffix in (".py", ".yaml", ".html", ".css", ".js", ".json", ".txt")
    }


def _read_git_state() -> tuple[str | None, bool | None]:
    """Return the commit and whether the working tree is dirty.

    An image has no repository, so its build sets DIPTYCH_COMMIT, with the suffix "-dirty" if applicable.
    """
    revision = os.environ.get("DIPTYCH_COMMIT") or get_install_origin().get("vcs_info", {}).get("commit_id", "")
    if revision:
        return revision.removesuffix("-dirty"), revision.endswith("-dirty")
    checkout = _PACKAGE_DIRECTORY.parents[1]
    if not (checkout / ".git").exists():
        return None, None
    try:
        return _run_git(checkout, "rev-parse", "HEAD"), bool(_run_git(checkout, "status", "-s"))
    except (OSError, subprocess.CalledProcessError):
        return None, None


def _run_git(checkout: Path, *arguments: str) -> str:
    command = ["git", "--no-optional-locks", "-C", str(checkout), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


@functools.cache
def _list_installed_packages() -> dict[str, str]:
    versions: dict[str, str] = {}
    for distribution in importlib.metadata.distributions():
        if metadata := distribution.metadata:
            # Of several installed copies, Python imports the first on the path.
            versions.setdefault(canonicalize_name(metadata["Name"]), metadata["Version"])
    return dict(sorted(versions.items()))
