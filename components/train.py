from kfp.dsl import Artifact, Dataset, Input, Model, Output

from diptych.components.base import component


@component
def train(
    job_id: str,
    name: str,
    settings: str,
    use_cache: bool,
    process_count: int,
    node_count: int,
    dataset: Input[Dataset],
    vocabulary: Input[Artifact],
    features: Input[Artifact],
    classifier: Input[Model],
    output: Output[Model],
) -> None:
    """Train the retrieval model."""
    from diptych.execution.executor import run_cached_step
    from diptych.execution.task import initialize_task

    context = initialize_task(job_id, name, settings)
    run_cached_step(
        context,
        "train",
        dataset=dataset,
        vocabulary=vocabulary,
        features=features,
        classifier=classifier,
        output=output,
        use_cache=use_cache,
        process_count=process_count,
        node_count=node_count,
    )
