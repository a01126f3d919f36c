"""The pipeline definition, shared by local runs and cluster runs."""

import pkgutil
import re
from collections.abc import Mapping
from typing import Any

from kfp import dsl

from diptych.components.close import close
from diptych.components.features_shard import features_shard
from diptych.components.gate import gate
from diptych.components.register import register
from diptych.components.reject import reject
from diptych.components.report_refusal import report_refusal
from diptych.components.reuse import reuse
from diptych.components.validate import validate
from diptych.config import Config
from diptych.execution.specs import CACHEABLE_SPECS
from diptych.pipelines.pods import TaskConfigurator

PLACEHOLDER_PATTERN = re.compile(r"\$(?=[($])|\{(?=\{)|\[(?=\[[A-Z])")
"""Matches the start of what Kubernetes (`$(`, `$$`), Argo (`{{`) and KFP's scheduler (`[[Index]]`) would substitute."""

_RETURN_VALUE = "Output"


def build_pipeline(
    config: Config, *, on_cluster: bool, reproduce_only: bool = False, environment: Mapping[str, str] | None = None
) -> dsl.base_component.BaseComponent:
    """Build the KFP pipeline.

    Args:
        config: Sets the pods' resources, and is the default of the pipeline's `settings` parameter.
        on_cluster: Whether to apply the Kubernetes settings, which KFP's local runner does not support, and to add the
            conditional branches that skip the step pods if the data is unchanged or invalid.
        reproduce_only: If true, no step is reused and the pipeline ends after the evaluation.
        environment: See `TaskConfigurator`.
    """
    configurator = TaskConfigurator(config, on_cluster, environment or {})
    default_settings = serialize_settings(config, exclude_defaults=True)

    @dsl.pipeline(name="diptych", description="Retrain an image-text retrieval model, and gate it.")
    def retraining(data: str, name: str, settings: str = default_settings, promote: bool = False) -> None:
        """
        Args:
            data: A manifest, or a directory that contains one, at a location that pods can read.
            name: The name of the registered model and of its MLflow experiment.
            settings: The config, as JSON.
            promote: Promote the version to production if it passes the gate.
        """
        context = {"job_id": dsl.PIPELINE_JOB_ID_PLACEHOLDER, "name": name, "settings": settings}
        last_step = CACHEABLE_SPECS[-1].name if reproduce_only else "gate"
        with open_exit_handler(configurator, context, "Retraining", last_step, promote):
            validate_task = configurator.configure_step(
                "validate", validate(**context, data=data, on_cluster=on_cluster)
            )
            dataset = validate_task.outputs["dataset"]
            validation = validate_task.outputs["validation"]

            def add_steps() -> None:
                outputs = _add_cacheable_steps(configurator, context, dataset, use_cache=not reproduce_only)
                if not reproduce_only:
                    register_task = register(**context, dataset=dataset, validation=validation, **outputs)
                    version = configurator.configure_step("register", register_task).output
                    gate_task = gate(**context, dataset=dataset, version=version, promote=promote)
                    add_refusal_branch(configurator, configurator.configure_step("gate", gate_task))

            if not on_cluster:
                add_steps()
                return
            data_state = validate_task.outputs[_RETURN_VALUE]
            with dsl.If(data_state == "changed", name="Changed: train"):
                add_steps()
            with dsl.If(data_state == "unchanged", name="Unchanged: reuse"):
                reuse_task = reuse(**context, dataset=dataset, validation=validation, promote=promote)
                add_refusal_branch(configurator, configurator.configure_step("reuse", reuse_task))
            add_invalid_input_branch(configurator, validate_task)

    return retraining


def serialize_settings(config: Config, *, exclude_defaults: bool = False) -> str:
    """Return `config` as JSON that reaches a pod unchanged. A dict parameter would have its ints turned into floats."""
    text = config.model_dump_json(exclude_defaults=exclude_defaults)
    # In JSON, these sequences can occur only inside strings, where an escape has the same meaning.
    return PLACEHOLDER_PATTERN.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def open_exit_handler(
    configurator: TaskConfigurator, context: Mapping[str, Any], title: str, last_step: str, promote: Any
) -> dsl.ExitHandler:
    """Return the group of tasks after which the run is closed. It succeeds with `last_step`, or with a promotion."""
    close_task = close(**context, last_step=last_step, promote=promote)
    return dsl.ExitHandler(configurator.configure_reporting_task(close_task, "Record outcome"), name=title)


def add_invalid_input_branch(configurator: TaskConfigurator, task: dsl.PipelineTask) -> None:
    """Add a task that fails the run, without a retry, if `task` returned "invalid"."""
    with dsl.If(task.outputs[_RETURN_VALUE] == "invalid", name="Invalid: stop"):
        configurator.configure_reporting_task(reject(summary=task.outputs["summary"]), "Invalid input", retry=False)


def add_refusal_branch(configurator: TaskConfigurator, gate_task: dsl.PipelineTask) -> None:
    """On a cluster, add a task that runs only if the promotion in `gate_task` was refused."""
    if configurator.on_cluster:
        with dsl.If(gate_task.outputs[_RETURN_VALUE] == "refused", name="If refused"):
            configurator.configure_reporting_task(
                report_refusal(summary=gate_task.outputs["summary"]), "Promotion refused"
            )


def _add_cacheable_steps(
    configurator: TaskConfigurator, context: Mapping[str, Any], dataset: Any, *, use_cache: bool
) -> dict[str, Any]:
    """Add a task for each cacheable step, and return their outputs by `StepSpec.output_name`."""
    shard_count = configurator.config.cluster.feature_shards
    outputs: dict[str, Any] = {}
    for spec in CACHEABLE_SPECS:
        component = pkgutil.resolve_name(f"diptych.components.{spec.name}:{spec.name}")
        arguments = {input_name: outputs[input_name] for input_name in spec.inputs}
        if spec.is_distributed:
            arguments |= configurator.get_distribution_arguments(spec.name)
        task = component(**context, dataset=dataset, use_cache=use_cache, **arguments)
        configurator.configure_step(spec.name, task)
        outputs[str(spec.output_name)] = task.outputs["output"]
        if spec.name == "features" and shard_count > 1:
            for index in range(shard_count):
                shard_task = features_shard(**context, dataset=dataset, shard_index=index, **arguments)
                configurator.configure_step(spec.name, shard_task, f", shard {index}")
                task.after(shard_task)
    return outputs
