"""Checks that run before a request's body is read: Host, Origin, bearer token and size."""

import json
import re
from collections.abc import Mapping

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from diptych.server.authentication import authenticate_request
from diptych.server.settings import MAX_REQUEST_BYTES, ServerSettings, is_ip_address, is_loopback

# These expose no record and no lineage. A browser needs the console's files before it can prompt for a token.
_PUBLIC_PATH_PATTERN = re.compile(r"/(health|ready|docs|openapi\.json|static/(?:\w+/)?[\w.-]+)?")
_AUTHORITY_PATTERN = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::\d+)?")
_TOO_LARGE_MESSAGE = (
    f"The request is larger than the limit of {MAX_REQUEST_BYTES >> 20} MiB. Send fewer or smaller images."
)
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob: data:; style-src 'self' 'unsafe-inline'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class SecurityMiddleware:
    """ASGI middleware that rejects a request that fails a check, and adds security headers to every response."""

    def __init__(self, app: ASGIApp, settings: ServerSettings) -> None:
        self._app = app
        self._settings = settings
        self._allowed_hosts = {name.lower() for name in (settings.host, *settings.allowed_hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        received_bytes = 0

        async def receive_with_size_limit() -> Message:
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            if received_bytes > MAX_REQUEST_BYTES:
                raise HTTPException(413, _TOO_LARGE_MESSAGE)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        handler = self._check_request(scope["path"], Headers(scope=scope)) or self._app
        await handler(scope, receive_with_size_limit, send_with_headers)

    def _check_request(self, path: str, headers: Headers) -> Response | None:
        """Return the error response for the first check that fails, or None if all pass."""
        authority = headers.get("host", "").lower()
        if not self._is_allowed_host(_parse_host_name(authority)):
            return build_error_response(400, "The Host header is not allowed. Start the server with --allow-host NAME.")
        if "origin" in headers and not self._is_allowed_origin(headers["origin"], authority):
            return build_error_response(403, "Cross-origin requests are not allowed.")
        if not self._is_authorized(path, headers):
            return build_error_response(
                401, "Send the server's token: Authorization: Bearer TOKEN.", {"WWW-Authenticate": "Bearer"}
            )
        if int(headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
            return build_error_response(413, _TOO_LARGE_MESSAGE)
        return None

    def _is_allowed_host(self, host_name: str) -> bool:
        if host_name in self._allowed_hosts or is_loopback(host_name):
            return True
        # DNS rebinding needs a host name, so an IP address is safe to accept.
        return is_ip_address(host_name) and not is_loopback(self._settings.host)

    def _is_allowed_origin(self, origin: str, request_authority: str) -> bool:
        origin_authority = origin.lower().partition("://")[2]
        if origin_authority == request_authority:
            return True
        return _parse_host_name(origin_authority) in self._allowed_hosts - {self._settings.host}

    def _is_authorized(self, path: str, headers: Headers) -> bool:
        is_public = bool(_PUBLIC_PATH_PATTERN.fullmatch(path))
        return is_public or "read" in authenticate_request(headers, self._settings).permissions


def build_error_response(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    """Build the JSON response `{"detail": detail}`."""
    # Not JSONResponse, which fails on lone surrogates. `detail` can quote input that contains them.
    return Response(json.dumps({"detail": detail}), status, headers, "application/json")


def _parse_host_name(authority: str) -> str:
    match = _AUTHORITY_PATTERN.fullmatch(authority)
    return (match["v6"] or match["name"]) if match else "?"
