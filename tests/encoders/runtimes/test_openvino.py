import importlib.util

import numpy as np
import pytest

from diptych.encoders.runtimes.selection import Runtime
from diptych.encoders.siglip import SiglipImageEncoder
from diptych.utils.paths import get_local_cache_directory


@pytest.mark.skipif(not importlib.util.find_spec("openvino"), reason="needs OpenVINO")
def test_corrupt_cached_network_is_converted_again(checkpoints, image_item, tmp_path, monkeypatch):
    monkeypatch.setenv("DIPTYCH_CACHE", str(tmp_path / "cache"))

    def encode_image():
        return SiglipImageEncoder(checkpoints["siglip"], Runtime("openvino", "fp32")).encode([image_item])

    expected = encode_image()
    (weights_path,) = get_local_cache_directory().rglob("network.bin")
    weights_path.write_bytes(bytes(weights_path.stat().st_size))
    np.testing.assert_array_equal(encode_image(), expected)
