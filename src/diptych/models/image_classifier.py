"""The ResNet classifier. It predicts class labels for reports, and ingredients for procedures."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional

from diptych.encoders.cache import CachedFeatures
from diptych.encoders.encoder_set import EncoderSet
from diptych.encoders.resnet import read_pooled_dim, split_resnet
from diptych.encoders.runtimes.selection import get_device
from diptych.encoders.specs import add_decoder_version, add_pad_token_id
from diptych.utils.documents import DocumentFormat

CLASSIFIER_FORMAT = DocumentFormat("classifier.json", [add_pad_token_id, add_decoder_version])
"""`EncoderSet.to_metadata()`, the class `names`, and whether the classes are mutually `exclusive`."""

_WEIGHTS_FILE = "classifier.safetensors"
_INFERENCE_BATCH_SIZE = 32
_DROPOUT = 0.3


class ResNetClassifier(nn.Module):
    """The ResNet's trainable stages and a linear head, applied to the output of the frozen trunk.

    Shapes: trunk output (P, ...) -> pooled features (P, pooled_dim), logits (P, len(names)).
    """

    def __init__(self, encoders: EncoderSet, names: list[str]) -> None:
        super().__init__()
        checkpoint = encoders.checkpoints["resnet"]
        tuned_stages = encoders.options.tuned_stages
        self.names = names
        self.runtime = encoders.runtime
        self.tail = split_resnet(checkpoint, tuned_stages)[1] if tuned_stages else nn.Identity()
        self.pooled_dim = read_pooled_dim(checkpoint)
        self.weight = nn.Parameter(torch.zeros(len(names), self.pooled_dim))
        self.bias = nn.Parameter(torch.zeros(len(names)))
        self.to(get_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, trunk_output: Tensor) -> tuple[Tensor, Tensor]:
        feature_maps = trunk_output.to(self.bias.device)
        if feature_maps.dim() == 4:
            feature_maps = feature_maps.contiguous(memory_format=torch.channels_last)
        dtype = torch.bfloat16 if self.runtime.float_precision == "bf16" else torch.float32
        with self.runtime.autocast():
            pooled = self.tail(feature_maps.to(dtype))
        pooled = functional.layer_norm(pooled.float(), [self.pooled_dim])
        return pooled, functional.linear(functional.dropout(pooled, _DROPOUT, self.training), self.weight, self.bias)

    @torch.no_grad()
    def predict(
        self, trunk_output: CachedFeatures | np.ndarray, indices: np.ndarray | None = None
    ) -> tuple[Tensor, Tensor]:
        """Switch to evaluation mode and run `forward` in batches, on the rows at `indices` or on all rows.

        Returns:
            The float16 pooled features and the float32 logits, on the CPU.
        """
        self.eval()
        if indices is None:
            indices = np.arange(len(trunk_output))
        pooled_batches = []
        logit_batches = []
        for start in range(0, len(indices), _INFERENCE_BATCH_SIZE):
            pooled, logits = self(torch.from_numpy(trunk_output[indices[start : start + _INFERENCE_BATCH_SIZE]]))
            pooled_batches.append(pooled.half().cpu())
            logit_batches.append(logits.cpu())
        return torch.cat(pooled_batches), torch.cat(logit_batches)

    def save(self, directory: Path, metadata: dict[str, Any]) -> None:
        """Write the weights, and `metadata` with the class names."""
        CLASSIFIER_FORMAT.write(directory, {**metadata, "names": self.names})
        weights = {name: tensor.cpu().contiguous() for name, tensor in self.state_dict().items()}
        save_file(weights, directory / _WEIGHTS_FILE)

    @classmethod
    def load(cls, directory: Path, encoders: EncoderSet) -> "ResNetClassifier":
        """Load a saved classifier in evaluation mode."""
        classifier = cls(encoders, CLASSIFIER_FORMAT.read(directory)["names"])
        classifier.load_state_dict(load_file(directory / _WEIGHTS_FILE))
        return classifier.eval()
