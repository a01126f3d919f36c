"""Training checkpoints on a local disk or in object storage: a safetensors file followed by its SHA-256 digest.

A checkpoint needs no format number: its location contains the step's cache key, which covers the training code.
"""

import hashlib
import json
import uuid
from typing import Any

import fsspec
import safetensors.torch
import torch
from torch import Tensor

StateDicts = dict[str, dict[str, Tensor]]
"""State dicts by name. Neither level of keys may contain a slash."""

_METADATA_KEY = "metadata/json"
_DIGEST_SIZE = hashlib.sha256().digest_size


def save_checkpoint(location: str, state_dicts: StateDicts, metadata: dict[str, Any]) -> None:
    """Write `state_dicts` and JSON-serializable `metadata` to the path or URL `location`, replacing it atomically."""
    tensors = {
        f"{prefix}/{name}": tensor for prefix, state_dict in state_dicts.items() for name, tensor in state_dict.items()
    }
    metadata_bytes = json.dumps(metadata).encode()
    tensors[_METADATA_KEY] = torch.tensor(list(metadata_bytes), dtype=torch.uint8)
    payload = safetensors.torch.save({key: tensor.cpu().contiguous().clone() for key, tensor in tensors.items()})
    filesystem, path = fsspec.url_to_fs(location)
    filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)
    temporary_path = f"{path}.{uuid.uuid4().hex}"
    filesystem.pipe_file(temporary_path, payload + hashlib.sha256(payload).digest())
    filesystem.mv(temporary_path, path)


def load_checkpoint(location: str) -> tuple[StateDicts, dict[str, Any]] | None:
    """Return the state dicts and metadata at `location`, or None if the checkpoint is missing or corrupt."""
    filesystem, path = fsspec.url_to_fs(location)
    if not filesystem.exists(path):
        return None
    content = filesystem.cat_file(path)
    payload = content[:-_DIGEST_SIZE]
    if hashlib.sha256(payload).digest() != content[-_DIGEST_SIZE:]:
        return None
    tensors = safetensors.torch.load(payload)
    metadata = json.loads(bytes(tensors.pop(_METADATA_KEY).tolist()))
    state_dicts: StateDicts = {}
    for key, tensor in tensors.items():
        prefix, name = key.split("/")
        state_dicts.setdefault(prefix, {})[name] = tensor
    return state_dicts, metadata
