"""Post-training int8 quantization of SigLIP's layers, as fake-quantize operations that OpenVINO fuses.

Calibration uses no user data, so an image has the same features in every dataset. A layer norm's output has norm
sqrt(D), but a few outlier channels. After a random rotation each channel is close to a standard normal, whose range is
known. The rotation folds into the weights that read and write the residual stream (Ashkboos et al., QuaRot, 2024).
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

# In standard deviations of a rotated layer norm output.
_CLIP_RANGE = 3.8
_GELU_MINIMUM = -0.17
_CHANNELS_PER_OUTLIER = 48
# If a regular channel exceeds this on the calibration images, a static range is too coarse, and fc2 is not quantized.
_MAX_REGULAR_PEAK = 4.0
# Activations on real images reach up to twice those on the calibration images.
_RANGE_MARGIN = 2.0


class _Int8Linear(nn.Module):
    """Holds a weight matrix with symmetric per-output-channel quantization."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.weight_scale = nn.Buffer(weight.abs().amax(1, keepdim=True).clamp(min=1e-12) / 127)
        self.int8_weight = nn.Buffer((weight / self.weight_scale).round().to(torch.int8))
        self.bias = nn.Buffer(bias)

    @property
    def weight(self) -> Tensor:
        return self.int8_weight.float() * self.weight_scale


class _StaticInt8Linear(_Int8Linear):
    """Quantizes its input, a rotated layer norm output, to a static range."""

    def forward(self, hidden_states: Tensor) -> Tensor:
        quantized = torch.fake_quantize_per_tensor_affine(hidden_states, _CLIP_RANGE / 127, 0, -128, 127)
        return functional.linear(quantized, self.weight, self.bias)


class _DynamicInt8Linear(_Int8Linear):
    """Quantizes its input, an unbounded GELU output, to a dynamic per-token range."""

    def forward(self, activations: Tensor) -> Tensor:
        weight = self.weight
        token_range = activations.amax(-1, keepdim=True).clamp(min=0.5) - _GELU_MINIMUM
        scaled = (activations - _GELU_MINIMUM) * (1 / token_range)
        quantized = torch.fake_quantize_per_tensor_affine(scaled, 1 / 255, 0, 0, 255)
        return functional.linear(quantized, weight) * token_range + (self.bias + _GELU_MINIMUM * weight.sum(1))


class _MixedPrecisionMlp(nn.Module):
    """An MLP whose outlier GELU channels are not quantized. In the image tower they are 100 times larger than the rest.

    The regular channels share one static range, whose quantization OpenVINO fuses into the first matrix product.
    """

    def __init__(self, mlp: Any, regular_channels: Tensor, outlier_channels: Tensor, regular_peak: float) -> None:
        super().__init__()
        self.gelu = mlp.activation_fn
        self.scale = _RANGE_MARGIN * regular_peak / 255
        # A multiple of the scale, so that zero, the most frequent activation, is represented exactly.
        self.offset = math.ceil(-_GELU_MINIMUM / self.scale) * self.scale
        self.regular_fc1 = _StaticInt8Linear(mlp.fc1.weight[regular_channels], mlp.fc1.bias[regular_channels])
        self.outlier_fc1 = _StaticInt8Linear(mlp.fc1.weight[outlier_channels], mlp.fc1.bias[outlier_channels])
        self.regular_fc2 = _Int8Linear(mlp.fc2.weight[:, regular_channels], mlp.fc2.bias.detach())
        self.outlier_fc2_weight = nn.Buffer(mlp.fc2.weight[:, outlier_channels])

    def forward(self, hidden_states: Tensor) -> Tensor:
        weight = self.regular_fc2.weight
        shifted = self.gelu(self.regular_fc1(hidden_states)) + self.offset
        quantized = torch.fake_quantize_per_tensor_affine(shifted, self.scale, 0, 0, 255)
        regular_output = functional.linear(quantized, weight, self.regular_fc2.bias - self.offset * weight.sum(1))
        return regular_output + functional.linear(self.gelu(self.outlier_fc1(hidden_states)), self.outlier_fc2_weight)


def build_calibration_images(image_size: int) -> Tensor:
    """Return seeded color noise at four spatial frequencies, which activates the same outlier channels as real images.

    Returns:
        Shape (4, image_size, image_size, 3), uint8.
    """
    generator = torch.Generator().manual_seed(0)
    grids = [torch.rand(1, 3, grid_size, grid_size, generator=generator) for grid_size in (1, 3, 12, 60)]
    images = torch.cat([functional.interpolate(grid, image_size, mode="bilinear") for grid in grids])
    return (255 * images).byte().permute(0, 2, 3, 1)


@torch.no_grad()
def measure_gelu_peaks(layers: nn.ModuleList, hidden_states: Tensor) -> list[Tensor]:
    """Run `layers` on `hidden_states` (B, T, D), and return each layer's maximum activation per GELU channel."""
    peaks: list[Tensor] = []

    def record_peaks(_: nn.Module, inputs: tuple[Tensor]) -> None:
        peaks.append(inputs[0].amax((0, 1)))

    for layer in layers:
        with layer.get_submodule("mlp.fc2").register_forward_pre_hook(record_peaks):
            hidden_states = layer(hidden_states, None)
    return peaks


def build_rotation(dim: int) -> Tensor:
    """Return a seeded orthogonal (dim, dim) matrix that fixes the all-ones vector, so it commutes with a layer norm."""
    matrices = torch.randn(2, dim, dim, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    matrices[:, :, 0] = 1
    bases = torch.linalg.qr(matrices).Q
    first_basis, second_basis = bases * bases[:, :1, :1].sign()
    return (first_basis @ second_basis.T).float()


@torch.no_grad()
def quantize_layer(layer: Any, rotation: Tensor, gelu_peaks: Tensor | None) -> None:
    """Quantize a `SiglipEncoderLayer` in place. Afterward it takes and returns `hidden_states @ rotation`.

    Args:
        layer: The layer.
        rotation: The result of `build_rotation`.
        gelu_peaks: The layer's entry in `measure_gelu_peaks`, to separate outlier channels. With None, the GELU output
            is quantized dynamically.
    """
    attention = layer.self_attn
    mlp = layer.mlp

    def fold_norm_and_rotation(linear: nn.Linear, norm: nn.LayerNorm) -> nn.Module:
        return _StaticInt8Linear((linear.weight * norm.weight) @ rotation, linear.bias + linear.weight @ norm.bias)

    for name in ("q_proj", "k_proj", "v_proj"):
        setattr(attention, name, fold_norm_and_rotation(getattr(attention, name), layer.layer_norm1))
    mlp.fc1 = fold_norm_and_rotation(mlp.fc1, layer.layer_norm2)
    layer.layer_norm1 = layer.layer_norm2 = nn.LayerNorm(len(rotation), layer.layer_norm1.eps, elementwise_affine=False)
    for output_projection in (attention.out_proj, mlp.fc2):
        output_projection.weight = nn.Parameter(rotation.T @ output_projection.weight)
        output_projection.bias = nn.Parameter(output_projection.bias @ rotation)
    if gelu_peaks is None:
        mlp.fc2 = _DynamicInt8Linear(mlp.fc2.weight, mlp.fc2.bias.detach())
        return
    outlier_count = math.ceil(len(gelu_peaks) / _CHANNELS_PER_OUTLIER)
    regular_channels, outlier_channels = gelu_peaks.argsort().tensor_split([-outlier_count])
    regular_peak = float(gelu_peaks[regular_channels].max())
    if regular_peak <= _MAX_REGULAR_PEAK:
        layer.mlp = _MixedPrecisionMlp(mlp, regular_channels, outlier_channels, max(regular_peak, 1.0))
