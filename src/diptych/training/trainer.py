"""The training loop: AdamW with warmup and cosine decay, early stopping, and resumable checkpoints."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR

from diptych.config.model import ClassifierConfig, TrainConfig, TuningConfig
from diptych.errors import DiptychError
from diptych.training import distributed
from diptych.training.checkpoints import StateDicts, load_checkpoint, save_checkpoint
from diptych.utils.progress import track_progress

logger = logging.getLogger(__name__)

Curves = dict[str, list[float]]
"""One value per epoch: `val_score`, and `loss_NAME` for each loss term."""

CHECKPOINT_INTERVAL_SECONDS = 20.0
_WARMUP_FRACTION = 0.05
_WEIGHT_DECAY = 0.05


def train_module(
    module: nn.Module,
    compute_losses: distributed.LossFunction,
    example_count: int,
    validate: Callable[[], float],
    config: ClassifierConfig | TrainConfig | TuningConfig,
    *,
    seed: int,
    checkpoint: str,
    description: str,
) -> Curves:
    """Train `module` in place, and leave it in eval mode with the weights of its best validation epoch.

    Args:
        module: The module whose parameters are optimized.
        compute_losses: Computes a batch's loss terms. Their sum is minimized.
        example_count: The number of training examples. Batches are indices below it.
        validate: Computes the validation score. Higher is better.
        config: Supplies `epochs`, `patience`, the global `batch_size` and the peak `learning_rate`.
        seed: Each epoch derives its own seed from this one, so a resumed run equals an uninterrupted one.
        checkpoint: The path or URL of the checkpoint to resume from and to write.
        description: The label in progress and log messages.

    Returns:
        The training curves.

    Raises:
        DiptychError: A loss term or the validation score is not finite.
    """
    optimizer = build_optimizer(module, config.learning_rate)
    best_state: dict[str, Tensor] = {}
    curves: Curves = {"val_score": []}
    if resumed := load_checkpoint(checkpoint):
        state_dicts, metadata = resumed
        _load_training_state(module, optimizer, state_dicts)
        best_state = state_dicts["best"]
        curves = metadata["curves"]
        logger.info("%s: resuming after epoch %d", description, len(curves["val_score"]))

    scores = curves["val_score"]
    steps_per_epoch = max(1, round(example_count / config.batch_size))
    first_step = len(scores) * steps_per_epoch
    total_steps = config.epochs * steps_per_epoch
    scheduler = build_scheduler(optimizer, first_step, total_steps)
    compute_losses = distributed.wrap_in_ddp(module, compute_losses)
    last_saved_at = time.monotonic()
    with track_progress(description, total_steps) as advance:
        advance(first_step)
        for epoch in range(len(scores), config.epochs):
            if _count_epochs_since_best(scores) >= config.patience:
                break
            module.train()
            loss_sums: Counter[str] = Counter()
            for rows in _shuffle_and_seed(example_count, steps_per_epoch, seed, epoch):
                loss_sums.update(run_optimizer_step(optimizer, compute_losses(rows, epoch)))
                scheduler.step()
                advance(1)
            for name, loss_sum in loss_sums.items():
                curves.setdefault(f"loss_{name}", []).append(float(loss_sum) / steps_per_epoch)
            scores.append(_run_validation(module, validate))
            _check_finite(curves, description, config.learning_rate)
            if _count_epochs_since_best(scores) == 0:
                best_state = {name: tensor.clone() for name, tensor in module.state_dict().items()}
            if distributed.get_rank() == 0 and time.monotonic() - last_saved_at >= CHECKPOINT_INTERVAL_SECONDS:
                state_dicts = {**_get_training_state(module, optimizer), "best": best_state}
                save_checkpoint(checkpoint, state_dicts, {"curves": curves})
                last_saved_at = time.monotonic()
    module.load_state_dict(best_state)
    module.eval()
    return curves


def build_optimizer(module: nn.Module, learning_rate: float) -> Optimizer:
    """Build a fused AdamW optimizer over all parameters of `module`."""
    return AdamW(module.parameters(), learning_rate, weight_decay=_WEIGHT_DECAY, fused=True)


def build_scheduler(optimizer: Optimizer, first_step: int, total_steps: int) -> LambdaLR:
    """Build a linear warmup and cosine decay over `total_steps`, of which `first_step` are already complete."""

    def compute_factor(step: int) -> float:
        fraction = (first_step + step + 0.5) / total_steps
        return min(fraction / _WARMUP_FRACTION, (1 + math.cos(math.pi * fraction)) / 2)

    return LambdaLR(optimizer, compute_factor)


def run_optimizer_step(optimizer: Optimizer, loss_terms: dict[str, Tensor]) -> dict[str, Tensor]:
    """Take one optimizer step on the sum of `loss_terms`, and return the detached terms."""
    optimizer.zero_grad()
    torch.stack(list(loss_terms.values())).sum().backward()
    optimizer.step()
    return {name: term.detach() for name, term in loss_terms.items()}


def _shuffle_and_seed(example_count: int, batch_count: int, seed: int, epoch: int) -> tuple[Tensor, ...]:
    """Return the epoch's batches, which are equal on all ranks. Then seed each rank differently, for dropout."""
    epoch_seed = seed * 10_007 + epoch
    torch.manual_seed(epoch_seed)
    batches = torch.randperm(example_count).tensor_split(batch_count)
    torch.manual_seed(torch.initial_seed() + (distributed.get_rank() << 48))
    return batches


def _run_validation(module: nn.Module, validate: Callable[[], float]) -> float:
    # BatchNorm statistics differ between ranks, and all ranks must stop at the same epoch.
    distributed.broadcast_from_rank_zero(module.buffers())
    module.eval()
    score = torch.tensor(validate(), dtype=torch.float64)
    distributed.broadcast_from_rank_zero([score])
    return float(score)


def _check_finite(curves: Curves, description: str, learning_rate: float) -> None:
    for name, values in curves.items():
        if not math.isfinite(values[-1]):
            raise DiptychError(
                f"{description} diverged in epoch {len(values)}: {name} is {values[-1]}. "
                f"Set learning_rate below {learning_rate}."
            )


def _count_epochs_since_best(scores: list[float]) -> int:
    """Ties go to the later epoch, because the score of a small validation set saturates before training converges."""
    return scores[::-1].index(max(scores)) if scores else 0


def _get_training_state(module: nn.Module, optimizer: Optimizer) -> StateDicts:
    """Return the module's state under "module", and each parameter's optimizer state under its index."""
    optimizer_states = {str(index): state for index, state in optimizer.state_dict()["state"].items()}
    return {"module": module.state_dict(), **optimizer_states}


def _load_training_state(module: nn.Module, optimizer: Optimizer, state_dicts: StateDicts) -> None:
    module.load_state_dict(state_dicts["module"])
    optimizer_states = {int(key): state for key, state in state_dicts.items() if key.isdigit()}
    optimizer.load_state_dict({**optimizer.state_dict(), "state": optimizer_states})
    # Fused AdamW requires each moment to have its parameter's memory format, and checkpoints are contiguous.
    for parameter, state in optimizer.state.items():
        state.update({name: torch.empty_like(parameter).copy_(state[name]) for name in ("exp_avg", "exp_avg_sq")})
