import importlib.util

import numpy as np
import pytest
from PIL import Image

from diptych.data.images.decoding import reference_image_file
from diptych.encoders.preprocessing import AugmentedImage
from diptych.encoders.runtimes.selection import Runtime
from diptych.encoders.sources import resolve_checkpoint


@pytest.fixture(params=["torch", "openvino"] if importlib.util.find_spec("openvino") else ["torch"])
def runtime(request):
    return Runtime(request.param, "fp32")


@pytest.fixture
def checkpoints(tiny_config):
    return {
        role: resolve_checkpoint(role, getattr(tiny_config.encoders, role)) for role in ("resnet", "siglip", "bert")
    }


@pytest.fixture
def image_path(tmp_path):
    path = tmp_path / "noise.png"
    Image.fromarray(np.random.default_rng(0).integers(256, size=(50, 70, 3), dtype=np.uint8)).save(path)
    return path


@pytest.fixture
def image_item(image_path):
    return AugmentedImage(reference_image_file(image_path))
