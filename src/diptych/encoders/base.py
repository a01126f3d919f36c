"""The base class of frozen pretrained encoders."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

import numpy as np
import torch

from diptych.encoders.runtimes.base import Inputs, Runner
from diptych.encoders.runtimes.selection import Runtime
from diptych.encoders.sources import PretrainedCheckpoint

Item = TypeVar("Item")

# A block is one cache shard. Its size bounds both memory use and the work that a crash loses.
_BATCHES_PER_BLOCK = 64
_CUDA_BATCH_SIZE_FACTOR = 32


@dataclass(frozen=True)
class EncoderOptions:
    """The settings that affect features, other than checkpoints and precision. A model stores them.

    Args:
        image_size: The height and width of the ResNet's input, in pixels.
        tuned_stages: How many final ResNet stages belong to the classifier instead of the frozen trunk.
        pad_token_id: The id that SigLIP's text input is padded with.
        decoder_version: The version of the image decoder.
    """

    image_size: int
    tuned_stages: int
    pad_token_id: int
    decoder_version: int


class Encoder(ABC, Generic[Item]):
    """Maps each item to one float16 array. The network is loaded when the first item is encoded.

    Args:
        checkpoint: The pretrained files.
        runtime: The inference backend and precision.
        **identity_options: Every other value that affects the output. They become part of the cache identity.
    """

    name: str
    batch_size: int
    """Items per batch on a CPU."""
    dynamic_axis_count = 1
    """How many leading axes of each network input vary in size."""
    version = 1
    """Part of the cache identity. Increment it when a change to the subclass alters its output."""

    def __init__(self, checkpoint: PretrainedCheckpoint, runtime: Runtime, **identity_options: Any) -> None:
        self.checkpoint = checkpoint
        self.runtime = runtime
        self.identity = {"name": self.name, "version": self.version, "files": checkpoint.files, **identity_options}
        self.device_batch_size = self.batch_size * (_CUDA_BATCH_SIZE_FACTOR if runtime.name == "cuda" else 1)
        self._runner: Runner | None = None
        self._runner_lock = threading.Lock()

    @classmethod
    def from_options(cls, checkpoint: PretrainedCheckpoint, runtime: Runtime, options: EncoderOptions) -> Self:
        """Construct the encoder for an `EncoderSet`. A subclass that needs one of `options` overrides this."""
        return cls(checkpoint, runtime)

    @abstractmethod
    def get_cache_key(self, item: Item) -> str:
        """Return a key that two items share only if their features are equal."""

    @abstractmethod
    def build_network(self) -> torch.nn.Module:
        """Return the pretrained network, which must be traceable and return one tensor."""

    @abstractmethod
    def build_example_inputs(self) -> Inputs:
        """Return one batch of network inputs, for tracing."""

    @abstractmethod
    def encode_batch(self, items: Sequence[Item], runner: Runner) -> np.ndarray:
        """Preprocess `items` and call `runner` on them. Returns shape (len(items), ...)."""

    def get_length(self, item: Item) -> int:
        """Return the sort key for length bucketing, which reduces padding."""
        return 0

    def load_runner(self) -> Runner:
        """Load the network on the runtime."""
        identity = [self.identity, self.runtime.int8]
        return self.runtime.load_runner(
            self.build_network, self.build_example_inputs(), identity, self.dynamic_axis_count
        )

    def get_runner(self) -> Runner:
        """Return the runner, loading it on the first call. Thread-safe."""
        with self._runner_lock:
            if self._runner is None:
                self._runner = self.load_runner()
            return self._runner

    def encode_blocks(self, items: Sequence[Item]) -> Iterator[tuple[list[int], np.ndarray]]:
        """Yield blocks of indices into `items` with their features, in order of `get_length`."""
        runner = self.get_runner()
        batch_size = max(1, min(self.device_batch_size, math.ceil(len(items) / runner.stream_count)))
        block_size = batch_size * _BATCHES_PER_BLOCK
        sorted_indices = sorted(range(len(items)), key=lambda index: self.get_length(items[index]))

        def encode_indices(indices: list[int]) -> np.ndarray:
            return self.encode_batch([items[index] for index in indices], runner).astype(np.float16)

        # The extra thread preprocesses the next batch while every stream computes.
        with ThreadPoolExecutor(runner.stream_count + 1) as pool:
            for block_start in range(0, len(items), block_size):
                block = sorted_indices[block_start : block_start + block_size]
                batches = [block[start : start + batch_size] for start in range(0, len(block), batch_size)]
                yield block, np.concatenate(list(pool.map(encode_indices, batches)))

    def encode(self, items: Sequence[Item]) -> np.ndarray:
        """Return the features of `items` in their order, without the cache. Shape: (len(items), ...), float16."""
        indices, features = zip(*self.encode_blocks(items), strict=True)
        return np.concatenate(features)[np.argsort(np.concatenate(indices))]
