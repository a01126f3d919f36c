from kfp.dsl import Artifact, Dataset, Input, Model, Output

from diptych.components.base import component


@component
def classifier(
    job: str,
    name: str,
    settings: str,
    reuse: bool,
    processes: int,
    nodes: int,
    dataset: Input[Dataset],
    vocabulary: Input[Artifact],
    features: Input[Artifact],
    out: Output[Model],
) -> None:
    """Train the ResNet: on ingredients for procedures, on class labels for reports."""
    from diptych.execution.executor import run_cached_step
    from diptych.tracking.pipeline_runs import PipelineRunContext

    inputs = [vocabulary, features]
    run_cached_step(
        PipelineRunContext.parse(job, name, settings), "classifier", dataset, inputs, out, reuse, processes, nodes
    )
