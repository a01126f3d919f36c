from kfp.dsl import Artifact, Dataset, Input, Output

from diptych.components.base import component


@component
def vocabulary(
    job_id: str, name: str, settings: str, use_cache: bool, dataset: Input[Dataset], output: Output[Artifact]
) -> None:
    """Tokenize the training texts, train word vectors and build the ingredient lexicon."""
    from diptych.execution.executor import run_cached_step
    from diptych.execution.task import initialize_task

    context = initialize_task(job_id, name, settings)
    run_cached_step(context, "vocabulary", dataset=dataset, output=output, use_cache=use_cache)
