"""The FastAPI application, and the function that runs it with uvicorn."""

import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import uvicorn
from fastapi import Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from mlflow import MlflowException

from diptych import __version__
from diptych.data.storage import resolve_location
from diptych.errors import DiptychError, InputError
from diptych.registry.feedback_store import FeedbackStore
from diptych.server.api import build_search_router, build_status_router
from diptych.server.api_docs import describe_api, render_api_reference
from diptych.server.batching import Batcher
from diptych.server.console.router import build_console_router
from diptych.server.console.run_launcher import RunLauncher
from diptych.server.error_handlers import handle_error, handle_validation_error
from diptych.server.feedback import build_feedback_router
from diptych.server.metrics import MetricsMiddleware, ServerMetrics, ShadowMetrics
from diptych.server.model_watcher import ModelWatcher
from diptych.server.schemas import ErrorResponse
from diptych.server.security import SecurityMiddleware
from diptych.server.settings import ServerSettings
from diptych.server.shadow import ShadowComparator

logger = logging.getLogger(__name__)

_STATIC_DIRECTORY = Path(__file__).parent / "static"
# Longer than the usual 60 s of proxies, which otherwise reuse a connection while the server closes it.
_KEEP_ALIVE_SECONDS = 75


def run_server(model: str, port: int, settings: ServerSettings) -> None:
    """Serve `model` until interrupted. Raises InputError if `settings.host` and `port` cannot be bound."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    # Bind first, so that a port in use is reported before the slow model load.
    try:
        listener = socket.create_server((settings.host, port), family=family, backlog=2048)
    except OSError as error:
        raise InputError(f"Cannot listen on {settings.host}, port {port}: {error.strerror}. Choose another.") from None
    with listener:
        # Accepted sockets inherit this. Nagle's algorithm and delayed ACKs would add 40 ms to each response.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        watcher = ModelWatcher(model)
        app = create_app(watcher, settings)
        host = f"[{settings.host}]" if family == socket.AF_INET6 else settings.host
        url = f"http://{host}:{listener.getsockname()[1]}"
        logger.info("Serving %s/%s at %s (API: %s/docs). Ctrl-C stops it.", watcher.name, watcher.version, url, url)
        # An access log would contain the ids of the records that users view.
        config = uvicorn.Config(
            app, access_log=False, log_level="warning", server_header=False, timeout_keep_alive=_KEEP_ALIVE_SECONDS
        )
        uvicorn.Server(config).run([listener])


def create_app(watcher: ModelWatcher, settings: ServerSettings) -> FastAPI:
    """Build the application. Its lifespan starts and stops the background threads."""
    metrics = ServerMetrics(watcher)
    launcher = RunLauncher(watcher.name, settings)
    batcher = Batcher(metrics.batch_size.observe)
    feedback_store = None
    if settings.feedback_directory:
        feedback_store = FeedbackStore(watcher.name, resolve_location(settings.feedback_directory))
        feedback_store.register()
    shadow = None
    if settings.shadow_model:
        shadow_watcher = ModelWatcher(settings.shadow_model)
        shadow = ShadowComparator(watcher, shadow_watcher, ShadowMetrics(metrics.registry), batcher.wait_until_idle)

    @asynccontextmanager
    async def manage_lifespan(_: FastAPI) -> AsyncIterator[None]:
        batcher.start()
        watcher.start()
        if shadow:
            shadow.start()
        yield
        watcher.stop()
        launcher.stop()
        batcher.stop()
        if shadow:
            shadow.stop()

    app = FastAPI(
        title="Diptych",
        version=__version__,
        description=describe_api(),
        lifespan=manage_lifespan,
        # FastAPI's default documentation pages load scripts from other hosts.
        docs_url=None,
        redoc_url=None,
        responses={status: {"model": ErrorResponse} for status in ("4XX", 422, 503)},
        # This only documents the token. SecurityMiddleware checks it, before the body is read.
        dependencies=[Depends(HTTPBearer(auto_error=False))] if settings.token else [],
        exception_handlers={
            RequestValidationError: handle_validation_error,
            DiptychError: handle_error,
            MlflowException: handle_error,
        },
    )
    app.include_router(build_search_router(watcher, batcher, metrics, shadow))
    app.include_router(build_feedback_router(feedback_store))
    app.include_router(build_status_router(watcher, metrics, shadow))
    app.include_router(build_console_router(watcher, launcher, settings))
    app.mount("/static", StaticFiles(directory=_STATIC_DIRECTORY))
    app.add_api_route("/", lambda: FileResponse(_STATIC_DIRECTORY / "index.html"), include_in_schema=False)
    app.add_api_route("/docs", lambda: HTMLResponse(render_api_reference(app.openapi())), include_in_schema=False)
    app.add_middleware(SecurityMiddleware, settings=settings)
    app.add_middleware(MetricsMiddleware, metrics=metrics)
    return app
