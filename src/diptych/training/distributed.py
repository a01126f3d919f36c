"""Data parallelism under torchrun.

Each rank encodes one shard of a batch, and the outputs are all-gathered, so that a contrastive loss uses the negatives
of the whole batch. N ranks therefore compute the same gradients as one rank with the same global batch.
"""

import os
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from diptych.encoders.runtimes.selection import get_device

LossFunction = Callable[[Tensor, int], dict[str, Tensor]]
"""Maps a batch's (B,) example indices and the epoch to the scalar loss terms, by name."""


def init_distributed() -> None:
    """Initialize the default process group from torchrun's environment variables, if WORLD_SIZE is above 1."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not distributed.is_initialized():
        if get_device().type == "cuda":
            torch.cuda.set_device(get_device())
        distributed.init_process_group()


def get_rank() -> int:
    """Return this process's rank, or 0 without a process group."""
    return distributed.get_rank() if distributed.is_initialized() else 0


def get_world_size() -> int:
    """Return the number of ranks, or 1 without a process group."""
    return distributed.get_world_size() if distributed.is_initialized() else 1


def wrap_in_ddp(module: nn.Module, compute_losses: LossFunction) -> LossFunction:
    """Return `compute_losses` wrapped so that the backward pass averages the gradients of `module` over all ranks."""
    if get_world_size() == 1:
        return compute_losses
    # Some configs leave parameters unused, such as the re-ranker's head with rerank_depth=0.
    # Training does not read the buffers that change, so the trainer broadcasts them only before validation.
    return DistributedDataParallel(
        _LossModule(module, compute_losses), find_unused_parameters=True, forward_sync_buffers=False
    )


def compute_sharded(compute: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    """Return `compute(rows)`, computing one shard of `rows` on each rank and all-gathering the results.

    Args:
        compute: Maps (B, ...) rows to (B, ...) outputs. Each output must depend only on its own row.
        rows: The global batch. It must be equal on all ranks, and so must the loss that uses the result.
    """
    world_size = get_world_size()
    if world_size == 1 or len(rows) < world_size:
        return compute(rows)
    shards = rows.tensor_split(world_size)
    return _AllGather.apply(compute(shards[get_rank()]), [len(shard) for shard in shards])


def broadcast_from_rank_zero(tensors: Iterable[Tensor]) -> None:
    """Overwrite `tensors` in place with their values on rank 0."""
    if get_world_size() == 1:
        return
    for tensor in tensors:
        buffer = tensor.to(get_device()).contiguous()
        distributed.broadcast(buffer, src=0)
        tensor.copy_(buffer)


class _LossModule(nn.Module):
    """DDP synchronizes only what runs inside `forward`, and a loss function may call any method of `module`."""

    def __init__(self, module: nn.Module, compute_losses: LossFunction) -> None:
        super().__init__()
        self.module = module
        self.compute_losses = compute_losses

    def forward(self, rows: Tensor, epoch: int) -> dict[str, Tensor]:
        return self.compute_losses(rows, epoch)


class _AllGather(torch.autograd.Function):
    """A differentiable all-gather along dimension 0, for shards of unequal size.

    `torch.distributed.nn.functional.all_gather` is deprecated, and its replacement is in a private module.
    """

    @staticmethod
    def forward(ctx: Any, shard: Tensor, shard_sizes: list[int]) -> Tensor:
        ctx.shard_sizes = shard_sizes
        padded = shard.new_zeros(max(shard_sizes), *shard.shape[1:])
        padded[: len(shard)] = shard
        gathered = [torch.empty_like(padded) for _ in shard_sizes]
        distributed.all_gather(gathered, padded)
        return torch.cat([tensor[:size] for tensor, size in zip(gathered, shard_sizes, strict=True)])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        # All ranks compute the same loss, so the reduce-scatter of their gradients is a local multiplication.
        return gradient.split(ctx.shard_sizes)[get_rank()] * get_world_size(), None
