"""Convert exceptions to a cause and an exit code that can be stored or passed between processes."""

import errno
import os
import re
import shutil
import sqlite3
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import TracebackType

from diptych.errors import DiptychError, InputError, IntegrityError

_CREDENTIALS_PATTERN = re.compile(r"://[^/\s]*@")
_FULL_DISK_ERRNOS = {errno.ENOSPC, errno.EDQUOT}
INTERRUPTED_EXIT_CODE = 130


def translate_error(error: BaseException) -> BaseException:
    """Return a DiptychError with a remedy for a disk, database or MLflow failure, and otherwise `error` itself.

    Errors are classified by type and error code, never by message, because a message can quote user data.
    """
    chain = list(_walk_causes(error))
    # The low byte of an extended result code is the primary code.
    sqlite_codes = {getattr(cause, "sqlite_errorcode", 0) & 0xFF for cause in chain}
    if sqlite3.SQLITE_FULL in sqlite_codes or any(_get_errnos(cause) & _FULL_DISK_ERRNOS for cause in chain):
        return DiptychError(
            "The disk of the home directory or the cache is full. Free some space, for example with `diptych clean`, "
            "then rerun the command. Finished steps are reused."
        )
    if sqlite_codes & {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB}:
        return IntegrityError("The embedded store's mlflow.db is damaged. Restore it from a backup.")
    # Checked by module name, because importing MLflow for an isinstance check takes seconds.
    if type(error).__module__.startswith("mlflow"):
        return DiptychError(f"MLflow refused: {_CREDENTIALS_PATTERN.sub('://', str(error))}")
    return error


def describe_failure(error: BaseException) -> tuple[str, int]:
    """Return a cause that contains no user data, and so can be logged to MLflow, and the process exit code."""
    error = translate_error(error)
    if isinstance(error, DiptychError):
        return getattr(error, "public", str(error)), error.exit_code
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted.", INTERRUPTED_EXIT_CODE
    frame = traceback.extract_tb(error.__traceback__)[-1]
    cause = f"{type(error).__name__} at {Path(frame.filename).name}, line {frame.lineno}"
    # Any other message can quote a path or a record's text.
    if isinstance(error, OSError) and isinstance(error.errno, int):
        return f"{cause}: {os.strerror(error.errno)}", 1
    if isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and _is_raised_by_torch(error, frame)):
        return f"{cause}: {error}", 1
    return cause, 1


def print_public_traceback(_: type[BaseException], error: BaseException, frames: TracebackType | None) -> None:
    """Print `error` without user data. This is `sys.excepthook` in a pod, whose log Kubeflow's web interface shows."""
    if not isinstance(error, DiptychError):
        traceback.print_tb(frames)
    print(describe_failure(error)[0], file=sys.stderr)


def rebuild_failure(cause: str, exit_code: int) -> DiptychError:
    """Return the error that corresponds to a result of `describe_failure`."""
    error_type = {2: InputError, 3: IntegrityError}.get(exit_code, DiptychError)
    return error_type(cause)


def _is_raised_by_torch(error: BaseException, frame: traceback.FrameSummary) -> bool:
    """PyTorch receives only tensors, so its messages contain no record text."""
    return type(error).__module__.partition(".")[0] == "torch" or "torch" in Path(frame.filename).parts


def _walk_causes(error: BaseException) -> Iterator[BaseException]:
    visited_ids = set()
    cause: BaseException | None = error
    while cause is not None and id(cause) not in visited_ids:
        visited_ids.add(id(cause))
        yield cause
        cause = cause.__cause__ if cause.__suppress_context__ else cause.__context__


def _get_errnos(error: BaseException) -> set[int]:
    """Return the errno values of `error`.

    shutil, safetensors and NumPy omit `errno`, so it is parsed from a part of the message that user data cannot set.
    """
    if isinstance(error, shutil.Error) and error.args and isinstance(error.args[0], list):
        matches = [re.match(r"\[Errno (\d+)]", reason) for _, _, reason in error.args[0]]
        return {int(match[1]) for match in matches if match}
    if type(error).__name__ == "SafetensorError":
        match = re.match(r"[\w :/]+\(os error (\d+)\)", str(error))
        return {int(match[1])} if match else set()
    if not isinstance(error, OSError):
        return set()
    if error.errno is not None:
        return {error.errno}
    # NumPy reports a short write, as on a full disk, only in this message.
    return {errno.ENOSPC} if re.fullmatch(r"\d+ requested and \d+ written", str(error)) else set()
