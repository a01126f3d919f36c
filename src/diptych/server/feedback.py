"""The route that stores relevance judgments. A search stores nothing, so the client sends its query again."""

import functools
import json
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from fastapi import APIRouter, HTTPException

from diptych.data.snapshot import Snapshot
from diptych.errors import InputError
from diptych.registry.feedback_store import (
    ROW_COLUMNS,
    Feedback,
    FeedbackStore,
    Judgment,
    SnapshotRow,
    parse_request_version,
)
from diptych.registry.resolution import require_retrieval_version, resolve_version
from diptych.registry.withdrawals import WithdrawalLog
from diptych.server import schemas
from diptych.tracking.client import check_reachable


def build_feedback_router(store: FeedbackStore | None) -> APIRouter:
    """Build POST /feedback, which responds with 404 if `store` is None."""
    router = APIRouter(tags=["Search"])

    # Feedback on the previous version still arrives after a promotion.
    @functools.lru_cache(maxsize=2)
    def load_snapshot(model: str) -> Snapshot:
        return require_retrieval_version(resolve_version(model)).index_snapshot

    @router.post("/feedback", response_model=schemas.FeedbackResponse)
    def add_feedback(request: schemas.FeedbackRequest) -> dict[str, Any]:
        """Store which hits of a search were relevant. Needs `serve --feedback`."""
        if store is None:
            raise HTTPException(404, "This server stores no feedback. Start it with --feedback DIRECTORY.")
        check_reachable()
        feedback = _build_feedback(request, load_snapshot(f"{store.name}/{parse_request_version(request.request_id)}"))
        if store.match_withdrawals([feedback], WithdrawalLog.read()):
            raise InputError("The query or a judged record was withdrawn, so nothing was stored.")
        store.write(feedback)
        return {"request_id": feedback.request_id, "judgments": len(feedback.judgments)}

    return router


def _build_feedback(request: schemas.FeedbackRequest, snapshot: Snapshot) -> Feedback:
    relevance = {judgment.id: judgment.relevant for judgment in request.judgments}
    timestamp = datetime.now(UTC).isoformat(timespec="microseconds")
    judgments = [Judgment(row, relevance[row["id"]], timestamp) for row in _select_rows(snapshot, list(relevance))]
    feedback = Feedback(request.request_id, judgments)
    if request.query:
        (images,) = schemas.decode_uploads([request.query])
        query = request.query.to_query(images)
        feedback.target = query.target
        if query.indexed_id is None:
            feedback.query = replace(query.record, group=request.query.group)
        else:
            (feedback.query_row,) = _select_rows(snapshot, [query.indexed_id])
    return feedback


def _select_rows(snapshot: Snapshot, record_ids: list[str]) -> list[SnapshotRow]:
    """Return the rows of `record_ids` as JSON values. Raises InputError if `snapshot` lacks one."""
    frame = snapshot.frame
    rows = json.loads(frame.loc[frame["id"].isin(record_ids), ROW_COLUMNS].to_json(orient="records"))
    if missing_ids := set(record_ids) - {row["id"] for row in rows}:
        raise InputError(f"The version that answered this request has no record {min(missing_ids)!r}.")
    return rows
