"""The routes that approve, promote and roll back, in the name of the authenticated operator."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fastapi import APIRouter, Request
from pydantic import Field

from diptych.config.base import Section
from diptych.errors import InputError
from diptych.promotion.approval import approve
from diptych.promotion.transitions import promote, rollback
from diptych.registry.actor import act_as
from diptych.server.authentication import require_permission
from diptych.server.console.routing import ModelAccess, create_router
from diptych.server.settings import ServerSettings
from diptych.tracking.client import check_reachable


class ReleaseRequest(Section):
    version: int = Field(ge=1)
    """The version to approve, to promote or to roll back to."""
    reason: str
    """Free text for the log. It must not be empty."""
    expected_champion: int = Field(ge=0)
    """The champion that the operator saw, or 0 for none. If it has changed, the response has status 409."""


class PromotionRequest(ReleaseRequest):
    override: bool = False
    """Promote although the gate refuses. Approvals are still required."""


def build_releases_router(model: ModelAccess, settings: ServerSettings) -> APIRouter:
    """Build the routes /api/approve, /api/promote and /api/rollback."""
    router = create_router()

    @contextmanager
    def act_as_operator(request: Request, body: ReleaseRequest) -> Iterator[None]:
        user = require_permission(request.headers, settings, "release").user
        assert user
        if not body.reason.strip():
            raise InputError("The reason is empty. The log needs one for each change.")
        check_reachable()
        with act_as(user):
            yield

    @router.post("/approve")
    def approve_version(body: ReleaseRequest, request: Request) -> dict[str, Any]:
        """Approve a version's promotion. Needs an operator's personal token."""
        with act_as_operator(request, body):
            return approve(model.name, **body.model_dump())

    @router.post("/promote")
    def promote_version(body: PromotionRequest, request: Request) -> dict[str, Any]:
        """Make a version the champion. Needs an operator's personal token."""
        with act_as_operator(request, body):
            return promote(model.name, **body.model_dump())

    @router.post("/rollback")
    def roll_back_champion(body: ReleaseRequest, request: Request) -> dict[str, Any]:
        """Restore an earlier champion. Needs an operator's personal token."""
        with act_as_operator(request, body):
            return rollback(model.name, to=body.version, reason=body.reason, expected_champion=body.expected_champion)

    return router
