"""The route that compares two versions."""

from collections.abc import Mapping
from typing import Annotated, Any

from fastapi import APIRouter, Query

from diptych.evaluation.metrics import METRIC_TITLES
from diptych.lineage.diff import compare_versions
from diptych.registry.model_version import ModelVersion
from diptych.server.console.estimates import list_metric_estimates, list_slice_estimates
from diptych.server.console.redaction import list_locations, redact_paths
from diptych.server.console.routing import ModelAccess, create_router

_MAX_EXAMPLE_IDS = 50


def build_comparison_router(model: ModelAccess) -> APIRouter:
    """Build the route /api/comparison."""
    router = create_router()

    @router.get("/comparison")
    def get_comparison(old: Annotated[int, Query(ge=1)], new: Annotated[int, Query(ge=1)]) -> dict[str, Any]:
        """Return two versions' metrics and slices, and the differences in their data, config, encoders and code."""
        old_version = model.get_version(old)
        new_version = model.get_version(new)
        differences = compare_versions(old_version, new_version)
        locations = list_locations(old_version) | list_locations(new_version)
        basis = differences["metrics_basis"]
        rescored_metrics = differences["served_metrics"] if basis["rescored"] else {}
        return {
            "old": _summarize_evaluation(old_version),
            "new": _summarize_evaluation(new_version),
            "basis": basis,
            "rescored_metrics": {METRIC_TITLES[name]: values for name, values in rescored_metrics.items()},
            **{key: _summarize_record_changes(differences[key]) for key in ("records", "indexed")},
            **{key: redact_paths(differences[key], locations) for key in ("settings", "encoders", "code")},
        }

    return router


def _summarize_evaluation(version: ModelVersion) -> dict[str, Any]:
    evaluation = version.evaluation
    return {
        "version": version.number,
        "kind": version.retrieval_metadata.kind,
        "test_records": evaluation["records"],
        "primary_metric": METRIC_TITLES.get(evaluation.get("headline", "")),
        "metrics": list_metric_estimates(evaluation, version.served_metrics),
        "slices": list_slice_estimates(evaluation),
    }


def _summarize_record_changes(changes: Mapping[str, Any]) -> dict[str, Any]:
    changed_records = [f"{record_id} ({', '.join(fields)})" for record_id, fields in changes["changed"].items()]
    records_by_change = {"added": changes["added"], "removed": changes["removed"], "changed": changed_records}
    return {
        change: {"count": len(records), "examples": records[:_MAX_EXAMPLE_IDS]}
        for change, records in records_by_change.items()
    }
