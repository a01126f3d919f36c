import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file

from diptych.encoders.resnet import ResNetTrunk, split_resnet


@pytest.mark.parametrize("tuned_stages", [0, 1, 4])
def test_trunk_and_tail_match_timm(checkpoints, runtime, image_path, image_item, tuned_stages):
    checkpoint = checkpoints["resnet"]
    reference_model = timm.create_model("test_resnet").eval()
    reference_model.load_state_dict(load_file(checkpoint.directory / "model.safetensors"))
    pixels = torch.tensor(np.array(Image.open(image_path).resize((64, 64), Image.Resampling.BICUBIC))).permute(2, 0, 1)
    expected = reference_model.forward_features((pixels[None] / 255 - 0.5) / 0.25).mean((2, 3))

    trunk_features = ResNetTrunk(checkpoint, runtime, 64, tuned_stages).encode([image_item])
    _, tail = split_resnet(checkpoint, tuned_stages)
    actual = tail.eval()(torch.from_numpy(trunk_features).float())
    torch.testing.assert_close(actual, expected, atol=3e-3, rtol=3e-3)
