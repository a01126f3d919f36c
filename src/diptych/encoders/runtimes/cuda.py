"""Inference with PyTorch on a GPU."""

import os
import threading

import numpy as np
import torch
from torch import Tensor

from diptych.encoders.runtimes.base import Inputs

# For larger batches, kernel time exceeds the launch overhead that a CUDA graph removes.
_MAX_GRAPH_BATCH_SIZE = 8
# Shared by all runners: they use the default stream, and only one graph can be captured at a time.
_compute_lock = threading.Lock()


class CudaRunner:
    """Copies batches to the GPU on a separate stream, so that transfers overlap with computation.

    Args:
        network: The network, which is moved to `device` and `dtype`.
        device: The GPU.
        dtype: The type of the weights and of floating-point inputs.
        fixed_shape: Whether only the batch size varies. If so, DIPTYCH_CUDA_GRAPHS=1 enables CUDA graphs.
    """

    def __init__(self, network: torch.nn.Module, device: torch.device, dtype: torch.dtype, fixed_shape: bool) -> None:
        self._network = network.eval().to(device, dtype)
        self._device = device
        self._dtype = dtype
        self._copy_stream = torch.cuda.Stream(device)
        self._uses_graphs = fixed_shape and os.environ.get("DIPTYCH_CUDA_GRAPHS") == "1"
        self._graphs: dict[int, _CapturedGraph] = {}
        # Preprocessing is the bottleneck on a GPU, so every CPU thread prepares batches.
        self.stream_count = torch.get_num_threads()

    @torch.inference_mode()
    def __call__(self, inputs: Inputs) -> np.ndarray:
        # `tensors` stays referenced until the output is copied back, so the allocator cannot reuse its memory early.
        tensors = [self._copy_to_device(torch.as_tensor(array)) for array in inputs]
        self._copy_stream.synchronize()
        with _compute_lock, torch.cuda.device(self._device):
            output = self._select_network(tensors)(*tensors).to(torch.float32, copy=True)
        return output.cpu().numpy()

    def _select_network(self, tensors: list[Tensor]) -> torch.nn.Module:
        batch_size = len(tensors[0])
        if not self._uses_graphs or batch_size > _MAX_GRAPH_BATCH_SIZE:
            return self._network
        if batch_size not in self._graphs:
            self._graphs[batch_size] = _CapturedGraph(self._network, tensors)
        return self._graphs[batch_size]

    def _copy_to_device(self, tensor: Tensor) -> Tensor:
        if tensor.is_cuda:
            return tensor
        with torch.cuda.stream(self._copy_stream):
            tensor = tensor.pin_memory().to(self._device, non_blocking=True)
            return tensor.to(self._dtype) if tensor.is_floating_point() else tensor


class _CapturedGraph(torch.nn.Module):
    """A CUDA graph of a network for one batch size. Each call overwrites the previous call's output."""

    def __init__(self, network: torch.nn.Module, example_inputs: list[Tensor]) -> None:
        super().__init__()
        self._static_inputs = [tensor.clone() for tensor in example_inputs]
        self._graph = torch.cuda.CUDAGraph()
        # The priority selects a different stream pool from that of the copy streams.
        stream = torch.cuda.Stream(priority=-1)
        stream.wait_stream(torch.cuda.current_stream())
        # Warm up: libraries allocate workspaces on a stream's first use, which is not allowed during capture.
        with torch.cuda.stream(stream):
            network(*self._static_inputs)
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._static_output = network(*self._static_inputs)

    def forward(self, *inputs: Tensor) -> Tensor:
        for static_input, tensor in zip(self._static_inputs, inputs, strict=True):
            static_input.copy_(tensor)
        self._graph.replay()
        return self._static_output
