"""The console's router, which combines those of its views."""

from dataclasses import asdict
from typing import Any

from fastapi import APIRouter, Request

from diptych.server.authentication import authenticate_request, list_available_permissions
from diptych.server.console.auditing import build_auditing_router
from diptych.server.console.comparison import build_comparison_router
from diptych.server.console.documents import build_documents_router
from diptych.server.console.inspection import build_inspection_router
from diptych.server.console.records import build_records_router
from diptych.server.console.releases import build_releases_router
from diptych.server.console.routing import ModelAccess, create_router
from diptych.server.console.run_launcher import RunLauncher
from diptych.server.console.runs import build_runs_router
from diptych.server.console.versions import build_versions_router
from diptych.server.model_watcher import ModelWatcher
from diptych.server.settings import MAX_REQUEST_BYTES, MAX_REQUEST_IMAGES, ServerSettings


def build_console_router(watcher: ModelWatcher, launcher: RunLauncher, settings: ServerSettings) -> APIRouter:
    """Build the routes under /api."""
    model = ModelAccess(watcher)
    router = APIRouter()
    router.include_router(_build_server_router(watcher, settings))
    router.include_router(build_versions_router(model, settings))
    router.include_router(build_releases_router(model, settings))
    router.include_router(build_documents_router(model))
    router.include_router(build_comparison_router(model))
    router.include_router(build_records_router(model))
    router.include_router(build_inspection_router(model))
    router.include_router(build_auditing_router(model))
    router.include_router(build_runs_router(model, launcher, settings))
    return router


def _build_server_router(watcher: ModelWatcher, settings: ServerSettings) -> APIRouter:
    router = create_router()

    @router.get("/server")
    async def get_server_info(request: Request) -> dict[str, Any]:
        """Return the served version, the upload limits, and the caller's name and permissions."""
        return {
            "name": watcher.name,
            "version": watcher.version,
            "problem": watcher.warning,
            "max_bytes": MAX_REQUEST_BYTES,
            "max_images": MAX_REQUEST_IMAGES,
            "has_feedback": settings.feedback_directory is not None,
            "session": asdict(authenticate_request(request.headers, settings)),
            "available_permissions": list_available_permissions(settings),
        }

    return router
