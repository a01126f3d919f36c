"""The Metrics, HTML and Markdown artifacts that Kubeflow's web interface shows.

They contain only data that is also logged to MLflow: no record text, image paths or plaintext group ids.
"""

import html
import math
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from diptych.errors import InputError
from diptych.evaluation.summary import REPORT_FILE
from diptych.execution.artifacts import Artifact
from diptych.tracking.failures import describe_failure
from diptych.utils.templates import render_template

PROMOTION_TITLES = {
    "promoted": "Promoted",
    "refused": "Promotion refused",
    "awaiting approval": "Awaiting approval",
}
_TABLE_METRICS = {"map": "mAP", "mrr": "MRR", "recall_at_1": "Recall@1", "recall_at_10": "Recall@10"}


@dataclass(frozen=True)
class ReportArtifacts:
    """A task's Metrics, HTML and Markdown outputs."""

    metrics: Artifact
    report: Artifact
    summary: Artifact

    def write_metrics(self, metrics: Mapping[str, float]) -> None:
        """Set the finite values of `metrics`. KFP rejects the others."""
        self.metrics.metadata.update({name: float(value) for name, value in metrics.items() if math.isfinite(value)})


def write_markdown(artifact: Artifact, title: str, *blocks: str) -> None:
    """Write a Markdown artifact. `title` and `blocks` are Markdown, so pass any other text through `format_text`."""
    Path(artifact.path).write_text("\n\n".join([f"# {title}", *blocks]) + "\n", encoding="utf-8")


def format_text(text: str) -> str:
    """Return `text` as an indented code block, in which no character is markup."""
    return "\n".join(f"    {line}" for line in text.splitlines())


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown table. Its cells must not hold users' text."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in lines)


def write_validation_artifacts(
    artifacts: ReportArtifacts, directory: Path, counts: Mapping[str, int], problems: str
) -> None:
    """Show the validation report in `directory`, its `counts`, and the description of its `problems`."""
    artifacts.write_metrics(counts)
    shutil.copyfile(directory / "validation.html", artifacts.report.path)
    title = "The data is invalid" if counts["errors"] else "The data is valid"
    write_markdown(artifacts.summary, title, format_table(["Count", "Value"], counts.items()), format_text(problems))


def write_input_error(artifacts: ReportArtifacts, error: InputError) -> None:
    """Show the cause of `error`. A validation report that was already written is kept."""
    cause, _ = describe_failure(error)
    write_markdown(artifacts.summary, "The input is invalid", format_text(cause))
    if not Path(artifacts.report.path).exists():
        Path(artifacts.report.path).write_text(f"<pre>{html.escape(cause)}</pre>", encoding="utf-8")


def write_evaluation_artifacts(artifacts: ReportArtifacts, evaluation: Artifact) -> None:
    """Show `evaluation`, the output of the evaluate step."""
    from diptych.evaluation.summary import METRICS_FORMAT

    directory = Path(evaluation.path)
    document = METRICS_FORMAT.read(directory)
    scores = {name: value for name, value in document["metrics"].items() if value is not None}
    # The other names contain labels or metadata values, and can number thousands.
    artifacts.write_metrics({name: value for name, value in scores.items() if re.fullmatch(r"\w+", name)})
    shutil.copyfile(directory / REPORT_FILE, artifacts.report.path)
    rows = [
        [title, *(f"{scores[key]:.3f}" for key in keys)]
        for name, title in _TABLE_METRICS.items()
        if set(keys := [f"{name}_i2t", f"{name}_t2i", f"baseline_{name}"]) <= scores.keys()
    ]
    table = format_table(["Metric", "Image to text", "Text to image", "Untrained"], rows)
    write_markdown(artifacts.summary, f"Scores on {document['records']:,} test records", table)


def write_gate_artifacts(
    artifacts: ReportArtifacts, gate_result: Mapping[str, Any], promotion: str, refusal: str | None
) -> None:
    """Show the gate's checks, the `promotion` outcome, and the reason for a `refusal`."""
    title = PROMOTION_TITLES.get(promotion, f"Gate: {gate_result['outcome']}")
    artifacts.write_metrics(
        gate_result["metrics"] | {"promoted": promotion == "promoted", "promotion_refused": promotion == "refused"}
    )
    page = render_template("gate.html", "diptych.execution", title=title, gate=gate_result, refusal=refusal)
    Path(artifacts.report.path).write_text(page, encoding="utf-8")
    blocks = [format_text(refusal), "## Gate"] if refusal else []
    write_markdown(artifacts.summary, title, *blocks, format_text(gate_result["summary"]))
