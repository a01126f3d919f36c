"""Select the fastest inference backend and precision that this machine supports."""

import importlib.util
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
import torch
from PIL import Image

from diptych.config.model import Precision
from diptych.encoders.preprocessing import AugmentedImage, load_pixels
from diptych.encoders.runtimes.base import Inputs, Runner
from diptych.encoders.runtimes.cpu import TorchRunner
from diptych.encoders.runtimes.cuda import CudaRunner
from diptych.encoders.runtimes.gpu_decoding import load_pixels_on_device
from diptych.encoders.runtimes.openvino import OpenVinoRunner
from diptych.errors import InputError


def get_device() -> torch.device:
    """Return the GPU of this process's local rank, or the CPU if there is no GPU."""
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    return torch.device("cpu")


def get_requested_precision(configured_precision: str | None) -> str | None:
    """Return DIPTYCH_PRECISION if it is set, and otherwise `configured_precision`. Raises InputError if invalid."""
    precision = os.environ.get("DIPTYCH_PRECISION") or configured_precision
    if precision not in (None, *get_args(Precision)):
        raise InputError(f"DIPTYCH_PRECISION is {precision!r}. Set it to fp32, bf16 or int8, or unset it.")
    return precision


@dataclass(frozen=True)
class Runtime:
    """An inference backend and its precision.

    Args:
        name: "torch", "openvino" or "cuda".
        float_precision: "fp32" or "bf16".
        int8: Whether SigLIP's large matrix products are quantized. All other operations use `float_precision`.
    """

    name: str
    float_precision: str
    int8: bool = False

    @property
    def precision(self) -> str:
        return "int8" if self.int8 else self.float_precision

    @classmethod
    def select_fastest(cls, precision: str | None = None) -> "Runtime":
        """Return the fastest runtime whose precision is not below `precision`.

        A precision requires hardware support: emulated bf16 is slower than fp32, and int8 sums overflow without VNNI.
        """
        min_precision = get_requested_precision(precision) or "int8"
        if torch.cuda.is_available():
            name = "cuda"
            supports_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
            supports_int8 = False
        else:
            name = "openvino" if importlib.util.find_spec("openvino") else "torch"
            capabilities = torch.cpu.get_capabilities()
            supports_bf16 = capabilities.get("avx512_bf16", False)
            supports_int8 = name == "openvino" and any(capabilities.get(flag) for flag in ("avx512_vnni", "avx_vnni"))
        float_precision = "bf16" if supports_bf16 and min_precision != "fp32" else "fp32"
        return cls(name, float_precision, int8=supports_int8 and min_precision == "int8")

    def autocast(self) -> torch.autocast:
        """Return the mixed-precision context for the layers that train."""
        return torch.autocast(get_device().type, torch.bfloat16, enabled=self.float_precision == "bf16")

    def load_runner(
        self,
        build_network: Callable[[], torch.nn.Module],
        example_inputs: Inputs,
        identity: Any,
        dynamic_axis_count: int,
    ) -> Runner:
        """Load a network on this backend.

        Args:
            build_network: Returns the network. It is not called if OpenVINO has a cached conversion.
            example_inputs: One batch, for tracing.
            identity: The conversion's cache key: a JSON value that covers everything `build_network` depends on.
            dynamic_axis_count: How many leading axes of each input vary in size.
        """
        if self.name == "openvino":
            return OpenVinoRunner(build_network, example_inputs, identity, dynamic_axis_count, self.float_precision)
        dtype = torch.bfloat16 if self.float_precision == "bf16" else torch.float32
        if self.name == "cuda":
            return CudaRunner(build_network(), get_device(), dtype, fixed_shape=dynamic_axis_count == 1)
        return TorchRunner(build_network(), dtype)

    def load_pixel_batch(
        self, items: Sequence[AugmentedImage], image_size: int, resample: Image.Resampling
    ) -> np.ndarray | torch.Tensor:
        """Decode and resize images, on the GPU if possible. Shape: (len(items), image_size, image_size, 3), uint8."""
        if self.name == "cuda" and importlib.util.find_spec("torchcodec"):
            return load_pixels_on_device(get_device(), items, image_size, resample)
        return np.stack([load_pixels(item, image_size, resample) for item in items])
