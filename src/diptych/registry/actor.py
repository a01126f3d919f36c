"""The user names that a log entry records."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from diptych.tracking.client import get_current_user

REQUESTER_VARIABLE = "DIPTYCH_REQUESTED_BY"
"""The comma-separated users who started a run under a service account. It adds authors, and grants nothing."""

_delegated_user: ContextVar[str | None] = ContextVar("delegated_user", default=None)


@contextmanager
def act_as(user: str) -> Iterator[None]:
    """Attribute the log entries of this context to `user`, whom the caller has authenticated."""
    token = _delegated_user.set(user)
    try:
        yield
    finally:
        _delegated_user.reset(token)


def get_actor() -> str:
    """Return the user to whom a log entry would be attributed."""
    return _delegated_user.get() or get_current_user()


def build_identity_fields() -> dict[str, str]:
    """Return an entry's `by`, and its `via` and `requested_by` where they apply."""
    fields = {"by": get_actor()}
    if _delegated_user.get():
        fields["via"] = get_current_user()
    if requester := os.environ.get(REQUESTER_VARIABLE):
        fields["requested_by"] = requester
    return fields


def normalize_user(user: str) -> str:
    """Return the form in which user names are compared."""
    return user.strip().casefold()
