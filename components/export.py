from kfp.dsl import Artifact, Dataset, Input, Model, Output

from diptych.components.base import component


@component
def export(
    job_id: str,
    name: str,
    settings: str,
    use_cache: bool,
    dataset: Input[Dataset],
    model: Input[Model],
    output: Output[Artifact],
) -> None:
    """Embed every record and build the index."""
    from diptych.execution.executor import run_cached_step
    from diptych.execution.task import initialize_task

    context = initialize_task(job_id, name, settings)
    run_cached_step(context, "export", dataset=dataset, model=model, output=output, use_cache=use_cache)
