from kfp.dsl import Artifact, Dataset, Input, Model

from diptych.components.base import component


@component
def register(
    job_id: str,
    name: str,
    settings: str,
    dataset: Input[Dataset],
    validation: Input[Artifact],
    vocabulary: Input[Artifact],
    features: Input[Artifact],
    classifier: Input[Model],
    model: Input[Model],
    export: Input[Artifact],
    evaluation: Input[Artifact],
) -> int:
    """Register the model, its index and its evidence as one immutable version, and return its number."""
    from diptych.execution.registry_steps import run_register_step
    from diptych.execution.task import initialize_task

    context = initialize_task(job_id, name, settings)
    return run_register_step(
        context,
        dataset,
        validation=validation,
        vocabulary=vocabulary,
        features=features,
        classifier=classifier,
        model=model,
        export=export,
        evaluation=evaluation,
    )
