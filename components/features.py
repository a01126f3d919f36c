from kfp.dsl import Artifact, Dataset, Input, Output

from diptych.components.base import component


@component
def features(
    job_id: str,
    name: str,
    settings: str,
    use_cache: bool,
    dataset: Input[Dataset],
    vocabulary: Input[Artifact],
    output: Output[Artifact],
) -> None:
    """Run the frozen encoders on the inputs that are not in the feature cache."""
    from diptych.execution.executor import run_cached_step
    from diptych.execution.task import initialize_task

    context = initialize_task(job_id, name, settings)
    run_cached_step(context, "features", dataset=dataset, vocabulary=vocabulary, output=output, use_cache=use_cache)
