"""Shared by the console's routers: error responses, and access to the served model's versions."""

import threading
from collections.abc import Callable, Coroutine
from functools import lru_cache
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Path, Request, Response
from fastapi.routing import APIRoute

from diptych.errors import InputError, IntegrityError, RefusedError
from diptych.registry.loading import build_retriever
from diptych.registry.model_state import ModelState
from diptych.registry.model_version import ModelVersion
from diptych.registry.resolution import get_version
from diptych.retrieval.retriever import Retriever
from diptych.server.console.redaction import redact_paths
from diptych.server.model_watcher import ModelWatcher
from diptych.tracking.client import check_reachable

VersionNumber = Annotated[int, Path(ge=1)]

# A comparison needs two versions, and neither may be the served one.
_CACHED_RETRIEVER_COUNT = 2
_STATUS_BY_ERROR_TYPE = {InputError: 422, RefusedError: 409, IntegrityError: 503}


class _RedactingRoute(APIRoute):
    """Responds to the library's errors with their message. It is written for a terminal, so it can contain paths."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle_request = super().get_route_handler()

        async def handle_with_redaction(request: Request) -> Response:
            try:
                return await handle_request(request)
            except tuple(_STATUS_BY_ERROR_TYPE) as error:
                status = next(code for kind, code in _STATUS_BY_ERROR_TYPE.items() if isinstance(error, kind))
                raise HTTPException(status, redact_paths(str(error)).encode(errors="replace").decode()) from error

        return handle_with_redaction


def create_router() -> APIRouter:
    """Create a router under /api. Each handler's docstring is its description in the API reference."""
    return APIRouter(prefix="/api", tags=["Console"], route_class=_RedactingRoute)


class ModelAccess:
    """Reads the served model's log and versions. It is thread-safe."""

    def __init__(self, watcher: ModelWatcher) -> None:
        self.name = watcher.name
        self.watcher = watcher
        self._load_lock = threading.Lock()
        self._load_retriever = lru_cache(_CACHED_RETRIEVER_COUNT)(
            lambda number: build_retriever(self.get_version(number))
        )

    def read_state(self) -> ModelState:
        """Read the log. Raises DiptychError within seconds if the tracking server is unreachable."""
        check_reachable()
        return ModelState.read_registered(self.name)

    def get_version(self, number: int) -> ModelVersion:
        """Return a version. Raises HTTPException with status 404 if the log does not have it."""
        state = self.read_state()
        if number not in state.versions:
            raise HTTPException(404, f"{self.name} has no version {number}.")
        return get_version(state, number)

    def get_retriever(self, number: int) -> Retriever:
        """Return the served retriever, or load another version. Raises RefusedError if that version is retired."""
        if self.watcher.version == number and (retriever := self.watcher.retriever).version == number:
            return retriever
        if number in self.read_state().retired:
            raise RefusedError(f"{self.name}/{number} is retired, so the console does not search or inspect it.")
        with self._load_lock:
            return self._load_retriever(number)
