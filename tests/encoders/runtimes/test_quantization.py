import pytest
import torch
import transformers
from torch.nn.functional import layer_norm
from transformers.models.siglip.modeling_siglip import SiglipEncoderLayer

from diptych.encoders.runtimes import quantization


def test_rotation_commutes_with_layer_norm():
    hidden_states = 3 + torch.randn(5, 16)
    rotation = quantization.build_rotation(16)
    torch.testing.assert_close(layer_norm(hidden_states @ rotation, [16]), layer_norm(hidden_states, [16]) @ rotation)


@pytest.mark.parametrize(("is_calibrated", "outlier_count"), [(False, 0), (True, 0), (True, 2), (True, 40)])
def test_quantization_error_is_small_despite_outlier_channels(is_calibrated, outlier_count):
    torch.manual_seed(0)
    config = transformers.SiglipTextConfig(hidden_size=64, intermediate_size=128, num_attention_heads=2)
    layer = SiglipEncoderLayer(config)
    for norm in (layer.layer_norm1, layer.layer_norm2):
        norm.weight.data = torch.rand(64) + 0.5
        norm.bias.data = torch.randn(64)
    hidden_states = torch.randn(2, 9, 64).index_fill(2, torch.tensor(7), 30)
    layer.mlp.fc1.weight.data[:outlier_count] *= 300
    layer.mlp.fc2.weight.data[:, :outlier_count] /= 300
    expected = layer(hidden_states, None) - hidden_states

    rotation = quantization.build_rotation(64)
    gelu_peaks = quantization.measure_gelu_peaks([layer], hidden_states)[0] if is_calibrated else None
    quantization.quantize_layer(layer, rotation, gelu_peaks)
    assert isinstance(layer.mlp, quantization._MixedPrecisionMlp) == (is_calibrated and outlier_count < 40)
    actual = layer(hidden_states @ rotation, None) @ rotation.T - hidden_states
    assert 1e-4 < (actual - expected).norm() / expected.norm() < 0.02
