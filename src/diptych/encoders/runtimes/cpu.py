"""Inference with PyTorch on a CPU, the fallback when OpenVINO is not installed."""

import threading

import numpy as np
import torch

from diptych.encoders.runtimes.base import Inputs


class TorchRunner:
    """Computes one batch at a time, since PyTorch already uses every core for it."""

    stream_count = 1

    def __init__(self, network: torch.nn.Module, dtype: torch.dtype) -> None:
        self._network = network.eval().to(dtype)
        self._dtype = dtype
        self._compute_lock = threading.Lock()

    @torch.inference_mode()
    def __call__(self, inputs: Inputs) -> np.ndarray:
        with self._compute_lock:
            tensors = [torch.as_tensor(array) for array in inputs]
            tensors = [tensor.to(self._dtype) if tensor.is_floating_point() else tensor for tensor in tensors]
            return self._network(*tensors).float().numpy()
