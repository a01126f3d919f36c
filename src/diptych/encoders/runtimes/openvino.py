"""Inference with OpenVINO on a CPU. Converted networks are cached on disk."""

import os
import queue
import shutil
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock

from diptych.encoders.runtimes.base import Inputs
from diptych.utils.files import hash_directory, hash_json, write_atomically
from diptych.utils.paths import get_local_cache_directory

_MAX_STREAM_COUNT = 16
_IR_FILE = "network.xml"


class OpenVinoRunner:
    """Runs concurrent batches on a pool of inference requests. `Runtime.load_runner` describes the arguments."""

    # OpenVINO's bindings initialize a static table on first use, where two concurrent threads deadlock on the GIL.
    _first_call_lock = threading.Lock()

    def __init__(
        self,
        build_network: Callable[[], torch.nn.Module],
        example_inputs: Inputs,
        identity: Any,
        dynamic_axis_count: int,
        float_precision: str,
    ) -> None:
        # OpenVINO sends telemetry on import unless importing this package fails.
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        import openvino

        directory = get_local_cache_directory() / "networks" / hash_json([identity, openvino.__version__])
        directory.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(directory.with_suffix(".lock")):
            ir_path = _find_intact_ir(directory)
            if ir_path is None:
                ir_path = _convert_to_ir(build_network(), example_inputs, dynamic_axis_count, directory)
            # `prune_cache` takes the modification time as the time of last use.
            os.utime(directory)
        properties = {
            "PERFORMANCE_HINT": "THROUGHPUT",
            "INFERENCE_PRECISION_HINT": "bf16" if float_precision == "bf16" else "f32",
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            # The default on a small machine is one stream, and several threads on one batch scale poorly.
            "NUM_STREAMS": min(torch.get_num_threads(), _MAX_STREAM_COUNT),
            "ENABLE_CPU_PINNING": False,
        }
        compiled_model = openvino.Core().compile_model(ir_path, "CPU", properties)
        self.stream_count = compiled_model.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")
        self._was_called = False
        self._idle_requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for _ in range(self.stream_count):
            self._idle_requests.put(compiled_model.create_infer_request())

    def __call__(self, inputs: Inputs) -> np.ndarray:
        request = self._idle_requests.get()
        try:
            with nullcontext() if self._was_called else self._first_call_lock:
                output = request.infer(list(inputs))[0]
            self._was_called = True
            return output
        finally:
            self._idle_requests.put(request)


def _find_intact_ir(directory: Path) -> Path | None:
    """Return the cached OpenVINO IR, if its files match the checksum that names their subdirectory."""
    for subdirectory in directory.glob("[0-9a-f]*"):
        if subdirectory.name == hash_json(hash_directory(subdirectory)):
            return subdirectory / _IR_FILE
    return None


def _convert_to_ir(network: torch.nn.Module, example_inputs: Inputs, dynamic_axis_count: int, directory: Path) -> Path:
    import openvino

    tensors = tuple(map(torch.as_tensor, example_inputs))
    shapes = [[-1] * dynamic_axis_count + list(tensor.shape[dynamic_axis_count:]) for tensor in tensors]
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        traced_network = torch.jit.trace(network.eval(), tensors, check_trace=False)
        model = openvino.convert_model(traced_network, example_input=tensors, input=shapes)
    shutil.rmtree(directory, ignore_errors=True)
    with write_atomically(directory) as temporary_directory:
        ir_directory = temporary_directory / "new"
        openvino.save_model(model, ir_directory / _IR_FILE, compress_to_fp16=False)
        checksum = hash_json(hash_directory(ir_directory))
        ir_directory.rename(temporary_directory / checksum)
    return directory / checksum / _IR_FILE
