"""Execution of a cacheable step: restore its output from the step cache, or compute and store it."""

import logging
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic_core import to_jsonable_python

from diptych.config import Config
from diptych.data import storage
from diptych.execution.artifacts import Artifact, LocalArtifact, create_artifact_directory, fetch_dataset, load_dataset
from diptych.execution.launcher import launch_step
from diptych.execution.specs import CACHEABLE_SPECS, STEP_SPECS, StepSpec
from diptych.execution.staging import delete_directory
from diptych.execution.worker import StepInvocation
from diptych.tracking import step_cache
from diptych.tracking.pipeline_runs import PipelineRunContext
from diptych.tracking.provenance import compute_training_code_digest
from diptych.tracking.step_runs import track_step
from diptych.utils.files import hash_json
from diptych.utils.paths import get_cache_location, get_local_cache_directory

logger = logging.getLogger(__name__)


def run_cached_step(
    context: PipelineRunContext,
    step_name: str,
    *,
    dataset: Artifact,
    output: Artifact,
    use_cache: bool,
    process_count: int = 1,
    node_count: int = 1,
    **inputs: Artifact,
) -> None:
    """Fill `output` with the output of the step `step_name`, and set its metadata.

    Args:
        use_cache: If false, the step uses no earlier output or checkpoint, and later runs do not reuse its output.
        process_count: The number of processes on each node.
        inputs: An artifact for each of the step's `StepSpec.inputs`.
    """
    spec = STEP_SPECS[step_name]
    assert spec.entry_point, f"The step {step_name!r} has no entry_point."
    # KFP may pass int parameters as floats.
    process_count = int(process_count)
    node_count = int(node_count)
    output_directory = create_artifact_directory(output)

    with track_step(context, step_name) as step:
        key = compute_cache_key(spec, context.config, dataset, inputs, world_size=process_count * node_count)
        with _lock_cache_key(step_name, key):
            entry = step_cache.restore_output(step, key, output_directory) if use_cache else None
            if entry is None:
                logger.info("%s: running", step_name)
                checkpoint_location = f"{get_cache_location()}/checkpoints/{key if use_cache else step.run_id}"
                invocation = StepInvocation(
                    entry_point=spec.entry_point,
                    dataset=fetch_dataset(dataset),
                    inputs={name: inputs[name].path for name in spec.inputs},
                    config=context.config,
                    output=str(output_directory),
                    checkpoint_location=checkpoint_location if spec.is_resumable else None,
                )
                result = launch_step(invocation, step, process_count, node_count)
                # If a reproduction that differs were reusable, its output would become the next version.
                entry = step_cache.store_output(step, key if use_cache else "none", output_directory, result)
                if spec.is_resumable:
                    delete_directory(checkpoint_location)
            step.finish()  # Before the lock is released, so that a waiting process finds this run.

        output.metadata.update(digest=entry.digest, run_id=step.run_id)
        output.metadata.update({name: entry.result.params[name] for name in spec.metadata_params})
        if step.reused_from:
            output.metadata["reused_from"] = step.reused_from


def is_every_output_reusable(config: Config, experiment_id: str, dataset: Artifact) -> bool:
    """Return whether the step cache has an intact output of every cacheable step of a cluster run on `dataset`."""
    outputs: dict[str, Artifact] = {}
    with tempfile.TemporaryDirectory() as directory:
        for spec in CACHEABLE_SPECS:
            process_count, node_count = _get_cluster_topology(spec, config)
            key = compute_cache_key(spec, config, dataset, outputs, world_size=process_count * node_count)
            output_directory = Path(directory, "output")
            hit = step_cache.fetch_output(experiment_id, key, output_directory)
            if hit is None:
                return False
            outputs[str(spec.output_name)] = LocalArtifact(str(output_directory), {"digest": hit[1].digest})
    return True


def run_cacheable_steps(context: PipelineRunContext, dataset: Artifact, directory: Path) -> dict[str, Artifact]:
    """Run every cacheable step of a cluster run in this pod, and return their outputs by `StepSpec.output_name`."""
    outputs: dict[str, Artifact] = {}
    for spec in CACHEABLE_SPECS:
        process_count, node_count = _get_cluster_topology(spec, context.config)
        output = LocalArtifact(str(directory / spec.name))
        run_cached_step(
            context,
            spec.name,
            dataset=dataset,
            output=output,
            use_cache=True,
            process_count=process_count,
            node_count=node_count,
            **{name: outputs[name] for name in spec.inputs},
        )
        outputs[str(spec.output_name)] = output
    return outputs


def _get_cluster_topology(spec: StepSpec, config: Config) -> tuple[int, int]:
    """Return the step's number of processes on each node, and its number of nodes."""
    return (config.cluster.count_processes(spec.name), config.cluster.nodes) if spec.is_distributed else (1, 1)


def compute_cache_key(
    spec: StepSpec, config: Config, dataset: Artifact, inputs: Mapping[str, Artifact], world_size: int
) -> str:
    """Hash everything that determines a step's output."""
    return hash_json(
        {
            "step": spec.name,
            "dataset": dataset.metadata["digest"],
            "inputs": {name: inputs[name].metadata["digest"] for name in spec.inputs},
            "config": {key: to_jsonable_python(attrgetter(key)(config)) for key in spec.config_keys},
            "external_state": spec.get_external_state(config, dataset.metadata["kind"]),
            "world_size": world_size,
            "code": compute_training_code_digest(),
        }
    )


def run_features_shard(context: PipelineRunContext, shard_index: int, dataset: Artifact, vocabulary: Artifact) -> None:
    """Fill the feature cache for one of the `cluster.feature_shards` shards of the dataset."""
    with track_step(context, f"features-shard-{shard_index}"):
        from diptych.training.steps.features import extract_shard

        config = context.config
        shard_count = config.cluster.feature_shards
        extract_shard(load_dataset(fetch_dataset(dataset)), Path(vocabulary.path), config, shard_index, shard_count)


@contextmanager
def _lock_cache_key(step_name: str, key: str) -> Iterator[None]:
    """Serialize the runs that have the same `key` and a local cache, so that the second reuses the first's output."""
    if storage.is_remote(get_cache_location()):
        yield
        return
    lock = FileLock(get_local_cache_directory() / "locks" / key)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        logger.info("%s: waiting for another run that is computing the same output", step_name)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
