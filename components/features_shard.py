from kfp.dsl import Artifact, Dataset, Input

from diptych.components.base import component


@component
def features_shard(
    job_id: str, name: str, settings: str, shard_index: int, dataset: Input[Dataset], vocabulary: Input[Artifact]
) -> None:
    """Fill the feature cache for one shard of the dataset."""
    from diptych.execution.executor import run_features_shard
    from diptych.execution.task import initialize_task

    context = initialize_task(job_id, name, settings)
    run_features_shard(context, int(shard_index), dataset, vocabulary)
