"""Progress reporting. It goes to stderr, so that stdout can hold a single JSON document."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

logger = logging.getLogger(__name__)

# Markup is disabled because messages quote users' ids and labels.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

_LOG_INTERVAL_SECONDS = 30
# Updates can be minutes apart, and Rich's default window of 30 seconds would hold too few to estimate the speed.
_SPEED_WINDOW_SECONDS = 3600


@contextmanager
def track_progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a progress bar if stderr is a terminal, and otherwise log a line at most every 30 seconds.

    Yields:
        `advance(count)`, which marks `count` more of the `total` items as completed.
    """
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        speed_estimate_period=_SPEED_WINDOW_SECONDS,
    ) as progress:
        task_id = progress.add_task(description, total=total)
        progress.advance(task_id, 0)  # The first sample of the speed estimate.
        task = progress.tasks[0]
        last_log_time = time.monotonic()

        def advance(count: int) -> None:
            nonlocal last_log_time
            progress.advance(task_id, count)
            if progress.disable and time.monotonic() - last_log_time > _LOG_INTERVAL_SECONDS:
                last_log_time = time.monotonic()
                time_remaining = timedelta(seconds=task.time_remaining or 0)
                logger.info("%s: %d/%d, %s left", description, task.completed, total, time_remaining)

        yield advance
