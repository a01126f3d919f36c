"""The read-only audit routes: trace, withdrawals and verification."""

import threading
from collections import Counter
from typing import Any

from fastapi import APIRouter

from diptych.config.base import Section
from diptych.data.images.decoding import reference_image_bytes
from diptych.errors import InputError
from diptych.lineage.purge.operations import withdrawals
from diptych.lineage.results import WithdrawalStatus
from diptych.lineage.tracing import trace_identifier
from diptych.lineage.verification import verify
from diptych.retrieval.queries import decode_base64_images
from diptych.server.console.redaction import redact_paths
from diptych.server.console.routing import ModelAccess, VersionNumber, create_router
from diptych.tracking.client import check_reachable

_WITHDRAWAL_KEYS = ("at", "by", "reason", "kind", "record", "complete", "versions_to_retire")


class TraceRequest(Section):
    identifier: str = ""
    """A record id, a group or an image's SHA-256."""
    image: str | None = None
    """An image file's bytes in base64, instead of `identifier`."""


def build_auditing_router(model: ModelAccess) -> APIRouter:
    """Build the routes /api/trace, /api/withdrawals and /api/versions/{number}/verify."""
    router = create_router()
    # A verification hashes a whole dataset, and concurrent ones would starve the searches.
    verification_lock = threading.Lock()

    # POST keeps a patient number out of URLs, which proxies log.
    @router.post("/trace")
    def trace_subject(request: TraceRequest) -> dict[str, Any]:
        """List the versions of every model that used a record, a group or an image."""
        identifier = request.identifier.strip()
        if bool(identifier) == bool(request.image):
            raise InputError("Give either an identifier or an image.")
        if request.image:
            identifier = reference_image_bytes(decode_base64_images([request.image])[0]).sha256
        check_reachable()
        result = trace_identifier(identifier)
        return {
            "versions": result["versions"],
            "withdrawn": result["withdrawn"],
            "feedback": [{"name": usage["name"], "items": usage["items"]} for usage in result["feedback"]],
            "unsearched": redact_paths(result["unsearched"]),
        }

    @router.get("/withdrawals")
    def list_withdrawals() -> dict[str, Any]:
        """List the withdrawals of every model, each with the versions to retire and the number of items to purge."""
        check_reachable()
        result = withdrawals()
        return {
            "withdrawals": list(map(_summarize_withdrawal, result["withdrawals"])),
            "runs_in_progress": result["runs_in_progress"],
            "errors": redact_paths(result["errors"]),
        }

    @router.post("/versions/{number}/verify")
    def verify_version(number: VersionNumber) -> dict[str, Any]:
        """Check a version and its lineage against their recorded hashes."""
        check_reachable()
        with verification_lock:
            return redact_paths(verify(f"{model.name}/{number}"))

    return router


def _summarize_withdrawal(withdrawal: WithdrawalStatus) -> dict[str, Any]:
    """The targets of a purge are paths, so only their number is returned."""
    summary = {key: value for key, value in withdrawal.items() if key in _WITHDRAWAL_KEYS}
    return {**summary, "purge_counts": Counter(target["store"] for target in withdrawal["data_to_purge"])}
