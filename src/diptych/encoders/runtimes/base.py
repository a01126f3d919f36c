"""The interface of an inference backend."""

from typing import Protocol

import numpy as np
import torch

Inputs = tuple[np.ndarray | torch.Tensor, ...]
"""The positional arguments of a network's `forward`, each with a leading batch axis."""


class Runner(Protocol):
    """A loaded network that maps one batch of inputs to a float32 array. Thread-safe."""

    stream_count: int
    """The number of concurrent calls that saturates the device."""

    def __call__(self, inputs: Inputs) -> np.ndarray: ...
