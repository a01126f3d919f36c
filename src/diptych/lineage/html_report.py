"""Rendering of an audit as one self-contained HTML page, with a model card and a lineage diagram."""

import json
from dataclasses import dataclass
from typing import Any

from diptych.config.registry import ModelCardConfig
from diptych.evaluation.summary import build_slice_tables
from diptych.lineage.diff import flatten_dict
from diptych.utils.templates import render_template

ARCHITECTURES = {
    "report": "Image and text branches with cross-modal attention, in one common space",
    "procedure": "Graph attention over steps, photos and ingredients, with LSTM readouts",
}

# The diagram's dimensions, in SVG user units. The margin leaves room for the nodes' borders.
_NODE_WIDTH = 158
_NODE_HEIGHT = 62
_COLUMN_SPACING = 188
_ROW_SPACING = 84
_MARGIN = 1
_EDGES = (
    ("data", "vocabulary"),
    ("data", "classifier"),
    ("encoders", "classifier"),
    ("vocabulary", "model"),
    ("classifier", "model"),
    ("model", "index"),
    ("model", "evaluation"),
    ("index", "version"),
    ("evaluation", "version"),
    ("code", "version"),
    ("version", "status"),
)


@dataclass(frozen=True)
class _Node:
    column: float
    row: float
    lines: list[str]
    """The title, followed by the details."""

    @property
    def x(self) -> float:
        return _MARGIN + self.column * _COLUMN_SPACING

    @property
    def y(self) -> float:
        return _MARGIN + self.row * _ROW_SPACING


def render_audit_report(audit: dict[str, Any]) -> str:
    """Return the HTML page for a result of `diptych.audit`."""
    nodes = _build_nodes(audit)
    return render_template(
        "audit_report.html",
        "diptych.lineage",
        audit=audit,
        architecture=ARCHITECTURES[audit["kind"]],
        settings={key: json.dumps(value, ensure_ascii=False) for key, value in flatten_dict(audit["config"])},
        card_entries=ModelCardConfig.model_construct(**audit["model_card"]).list_entries(),
        slice_tables=list(build_slice_tables(audit["evaluation"])),
        promotion_approvals={status["entry"]: status for status in audit["promotion_approvals"]},
        status_title=_get_status_title(audit),
        nodes=nodes,
        edges=[_compute_edge_endpoints(nodes[source], nodes[target]) for source, target in _EDGES],
        node_width=_NODE_WIDTH,
        node_height=_NODE_HEIGHT,
        diagram_width=max(node.x for node in nodes.values()) + _NODE_WIDTH + _MARGIN,
        diagram_height=max(node.y for node in nodes.values()) + _NODE_HEIGHT + _MARGIN,
    )


def _get_status_title(audit: dict[str, Any]) -> str:
    return "Awaiting approval" if audit["stage"] == "awaiting approval" else audit["status"].capitalize()


def _compute_edge_endpoints(source: _Node, target: _Node) -> tuple[float, float, float, float]:
    """Return (x1, y1, x2, y2), from the right edge of `source` to the left edge of `target`."""
    return source.x + _NODE_WIDTH, source.y + _NODE_HEIGHT / 2, target.x, target.y + _NODE_HEIGHT / 2


def _build_nodes(audit: dict[str, Any]) -> dict[str, _Node]:
    code = audit["code"]
    classifier = audit["classifier"]
    parent = audit["derived_from"]
    runs = {name: f"run {(step['reused_from'] or step['run_id'])[:12]}" for name, step in audit["steps"].items()}
    primary_metric = audit["evaluation"].get("headline")
    score = f"{primary_metric} {audit['served_metrics'][primary_metric]:.3f}" if primary_metric else "no test records"
    classifier_version = f"version {classifier['version']}" if classifier else "not trained"
    index_origin = f"reindexed from {parent['version']}" if parent else runs["export"]
    commit = (code["commit"] or "no commit")[:12]
    if code["dirty"]:
        commit += ", dirty"
    return {
        "data": _Node(0, 0, ["Data", f"{audit['data']['records']:,} records", audit["data"]["digest"][:16]]),
        "encoders": _Node(0, 1, ["Frozen encoders", ", ".join(audit["encoders"]), runs["features"]]),
        "vocabulary": _Node(1, 0, ["Vocabulary", audit["vocabulary"]["digest"][:16], runs["vocabulary"]]),
        "classifier": _Node(1, 1, ["Classifier", classifier_version, runs["classifier"]]),
        "model": _Node(2, 0.5, [f"{audit['kind'].capitalize()} model", f"seed {audit['seed']}", runs["train"]]),
        "index": _Node(3, 0, ["Index", f"{audit['indexed_records']:,} records", index_origin]),
        "evaluation": _Node(3, 1, ["Evaluation", score, runs["evaluate"]]),
        "code": _Node(3, 2, ["Code", commit, code["source_digest"][:16]]),
        "version": _Node(4, 1, [f"Version {audit['version']}", audit["digest"][:16], audit["registered"]["at"][:10]]),
        "status": _Node(5, 1, [_get_status_title(audit), *_describe_gate_status(audit)]),
    }


def _describe_gate_status(audit: dict[str, Any]) -> list[str]:
    """Return the latest gate result, followed by any override or earlier refusal."""
    gate_results = audit["verdicts"]
    status = "not run"
    if gate_results:
        status = "passed" if gate_results[-1]["passed"] else "not passed"
    lines = [f"gate: {status}"]
    if any(transition["override"] and transition["to"] == audit["version"] for transition in audit["promotions"]):
        lines.append("promoted by override")
    elif status == "passed" and audit["gate_history"]:
        lines.append("refused earlier")
    return lines
