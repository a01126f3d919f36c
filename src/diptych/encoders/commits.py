"""Determine the hub commit of a downloaded checkpoint directory."""

import hashlib
from pathlib import Path


def find_verified_commit(directory: Path, digests: dict[str, str]) -> str | None:
    """Return the commit that `hf download --local-dir` recorded for every file, if each still has its recorded hash.

    Args:
        directory: The encoder's directory.
        digests: The SHA-256 of each file, by name.
    """
    commits = set()
    for name, digest in digests.items():
        try:
            commit, etag, _ = (directory / ".cache/huggingface/download" / f"{name}.metadata").read_text().split()
        except (OSError, ValueError):
            return None
        # The hub's ETag is the SHA-256 of a large file, and the Git object id of a small one.
        if etag != digest and etag != _hash_git_blob(directory / name):
            return None
        commits.add(commit)
    return commits.pop() if len(commits) == 1 else None


def _hash_git_blob(path: Path) -> str:
    header = f"blob {path.stat().st_size}\0".encode()
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha1(header, usedforsecurity=False)).hexdigest()
