from kfp.dsl import Input, Markdown

from diptych.components.base import component


@component
def report_refusal(summary: Input[Markdown]) -> None:
    """Print the reason for a refused promotion. This task marks the refusal in Kubeflow's graph."""
    from pathlib import Path

    print(Path(summary.path).read_text(encoding="utf-8"))
