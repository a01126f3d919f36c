"""The routes that return a version's HTML documents."""

import html

from fastapi import APIRouter
from fastapi.responses import HTMLResponse

from diptych.lineage.audit import audit
from diptych.lineage.html_report import render_audit_report
from diptych.registry.model_version import REPORT_PATH, ModelVersion
from diptych.server.console.redaction import list_locations, redact_paths
from diptych.server.console.routing import ModelAccess, VersionNumber, create_router
from diptych.server.schemas import build_response_options


def build_documents_router(model: ModelAccess) -> APIRouter:
    """Build the routes of the audit report, the evaluation report and the validation report."""
    router = create_router()
    response_options = build_response_options("text/html")

    @router.get("/versions/{number}/dossier", **response_options)
    def get_audit_report(number: VersionNumber) -> HTMLResponse:
        """Return a version's audit report, without server paths."""
        version = model.get_version(number)
        return HTMLResponse(render_audit_report(redact_paths(audit(str(version)), list_locations(version))))

    @router.get("/versions/{number}/report", **response_options)
    def get_evaluation_report(number: VersionNumber) -> HTMLResponse:
        """Return a version's evaluation report."""
        return _build_report_response(model.get_version(number), REPORT_PATH)

    @router.get("/versions/{number}/validation", **response_options)
    def get_validation_report(number: VersionNumber) -> HTMLResponse:
        """Return the validation report of a version's training data."""
        return _build_report_response(model.get_version(number), "evidence/validation/validation.html")

    return router


def _build_report_response(version: ModelVersion, path: str) -> HTMLResponse:
    """Add the model's name and version to a stored report, which was written before the version had a number."""
    label = html.escape(f"{version.name}, version {version.number}")
    page = version.fetch_file(path).read_text("utf-8")
    page = page.replace("<title>", f"<title>{label}: ", 1)
    return HTMLResponse(page.replace("<h1>", f"<p><strong>{label}</strong></p>\n<h1>", 1))
