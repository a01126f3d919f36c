"""The unit of work of a purge."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from diptych.errors import DiptychError
from diptych.lineage.results import Store


@dataclass(frozen=True)
class Erasure:
    """Data of withdrawn records in one location, with the idempotent function that erases it."""

    store: Store
    target: str
    withdrawal_numbers: set[int]
    """The entries of the withdrawal log that are incomplete until this is erased."""
    execute: Callable[[], None]
    is_deferred: bool = False
    """True while a pipeline run may be using the target."""


@contextmanager
def collect_error(errors: list[str], context: str) -> Iterator[None]:
    """Suppress an exception and append it to `errors`, so that one unreachable store does not block the others."""
    try:
        yield
    except Exception as error:  # MLflow, requests and each storage driver raise unrelated exception types.
        cause = str(error) if isinstance(error, DiptychError) else f"{type(error).__name__}: {error}"
        errors.append(f"{context}: {cause}")
