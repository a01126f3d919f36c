"""The route that returns a version's worst queries and suspect labels, with their records' content."""

from typing import Any, cast

from fastapi import APIRouter

from diptych.evaluation.metrics import METRIC_TITLES
from diptych.orchestration.inspection import inspect
from diptych.retrieval.results import SearchResult
from diptych.server.console.routing import ModelAccess, VersionNumber, create_router
from diptych.server.content import attach_content

_MAX_SUSPECT_LABELS = 100


def build_inspection_router(model: ModelAccess) -> APIRouter:
    """Build the route /api/versions/{number}/inspection."""
    router = create_router()

    @router.get("/versions/{number}/inspection")
    def inspect_version(number: VersionNumber) -> dict[str, Any]:
        """Return the worst queries of a version's test split, and the indexed records whose labels may be wrong."""
        retriever = model.get_retriever(number)
        inspection = inspect(f"{model.name}/{number}")
        queries = inspection["worst_queries"]
        suspects = inspection["suspect_labels"][:_MAX_SUSPECT_LABELS]
        records = [*queries, *suspects, *(hit for query in queries for hit in query["retrieved"])]
        hits = [{"id": record_id} for record_id in sorted({record["id"] for record in records})]
        contents = attach_content(retriever, cast(SearchResult, {"results": hits}))
        return {
            "version": number,
            "metric": METRIC_TITLES[inspection["metric"]],
            "records": inspection["records"],
            "worst_queries": queries,
            "suspect_labels": suspects,
            "suspect_count": len(inspection["suspect_labels"]),
            "contents": contents["results"],
            "notice": contents.get("notice"),
        }

    return router
