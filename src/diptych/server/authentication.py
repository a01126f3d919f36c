"""Authentication and authorization of requests."""

import hmac
from dataclasses import dataclass
from typing import Literal

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

from diptych.server.settings import OPERATOR_TOKENS_VARIABLE, ServerSettings, is_valid_user_name

Permission = Literal["read", "train", "release"]
"""To search and audit; to start a run; to approve, promote and roll back."""

_ALL_PERMISSIONS: tuple[Permission, ...] = ("read", "train", "release")
_DENIAL_MESSAGES = {
    "train": "Starting a run needs an operator's token.",
    "release": (
        "This needs an operator's personal token, because the log records who acted. "
        f"The server reads these tokens from {OPERATOR_TOKENS_VARIABLE}."
    ),
}


@dataclass(frozen=True)
class Session:
    permissions: tuple[Permission, ...]
    user: str | None = None
    """None if the credentials identify no person. The permission "release" implies a user."""


def authenticate_request(headers: Headers, settings: ServerSettings) -> Session:
    """Return the session that a request's bearer token grants."""
    for user, token in settings.operator_tokens.items():
        if _has_token(headers, token):
            return Session(_ALL_PERMISSIONS, user)
    if _has_token(headers, settings.operator_token):
        # Any client can send the header, so it is trusted only with `operator_token`, which the proxy holds.
        proxy_user = _read_proxy_user(headers, settings.user_header)
        return Session(_ALL_PERMISSIONS, proxy_user) if proxy_user else Session(("read", "train"))
    return Session(("read",) if not settings.token or _has_token(headers, settings.token) else ())


def require_permission(headers: Headers, settings: ServerSettings, permission: Literal["train", "release"]) -> Session:
    """Return the request's session. Raises HTTPException with status 403 if it lacks `permission`."""
    session = authenticate_request(headers, settings)
    if permission not in session.permissions:
        raise HTTPException(403, _DENIAL_MESSAGES[permission])
    return session


def list_available_permissions(settings: ServerSettings) -> tuple[Permission, ...]:
    """Return the permissions that any of the server's credentials grants."""
    if settings.operator_tokens or settings.user_header:
        return _ALL_PERMISSIONS
    return ("read", "train") if settings.operator_token else ("read",)


def _has_token(headers: Headers, token: str | None) -> bool:
    """Return whether `headers` has the bearer token `token`, comparing in constant time. False if `token` is None."""
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    return bool(token and scheme.lower() == "bearer" and hmac.compare_digest(credentials.encode(), token.encode()))


def _read_proxy_user(headers: Headers, header_name: str | None) -> str | None:
    values = headers.getlist(header_name) if header_name else []
    # A proxy that appends to the header, instead of replacing it, passes on a name that the client chose.
    if len(values) != 1:
        return None
    try:
        user = values[0].encode("latin-1").decode()  # Starlette decodes headers as Latin-1, and proxies send UTF-8.
    except UnicodeDecodeError:
        return None
    return user if is_valid_user_name(user) else None
