"""The register, gate and promote steps. They are never cached, because they depend on the state of the registry."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from diptych.errors import RefusedError
from diptych.execution.artifacts import Artifact, fetch_dataset, load_dataset
from diptych.execution.executor import run_cacheable_steps
from diptych.execution.specs import STEP_SPECS
from diptych.execution.ui_artifacts import ReportArtifacts, write_gate_artifacts
from diptych.tracking import client, pipeline_runs
from diptych.tracking.pipeline_runs import PipelineRunContext, log_step_result, set_run_tags
from diptych.tracking.step_runs import read_step_metrics, track_step
from diptych.tracking.webhook import send_notification
from diptych.training.result import StepResult


def run_register_step(context: PipelineRunContext, dataset: Artifact, **artifacts: Artifact) -> int:
    """Register a model version, and return its number.

    Args:
        artifacts: The output of each step that has a `StepSpec.output_name`, by that name.
    """
    with track_step(context, "register") as step:
        from diptych.registry.registration import StepOutput, register_classifier, register_version

        parent_run_id = step.parent.info.run_id
        outputs = {}
        for spec in STEP_SPECS.values():
            if spec.output_name:
                artifact = artifacts[spec.output_name]
                outputs[spec.name] = StepOutput(
                    directory=Path(artifact.path),
                    run_id=artifact.metadata["run_id"],
                    reused_from=artifact.metadata.get("reused_from"),
                    version_directory=spec.version_directory,
                )
        if artifacts["classifier"].metadata["trained"]:
            classifier = outputs["classifier"]
            register_classifier(context.name, classifier.directory, classifier.reused_from or classifier.run_id)
        registration = register_version(
            context.name,
            config=context.config,
            run_id=parent_run_id,
            dataset=load_dataset(fetch_dataset(dataset)),
            outputs=outputs,
        )
        log_step_result(step.run_id, StepResult(params=registration))
        step.log_summary(registration)

        # Copied to the parent run, so that MLflow's run table can compare pipeline runs.
        metrics = read_step_metrics(client.get_client().get_run(outputs["evaluate"].run_id))
        for name, value in read_step_metrics(client.get_client().get_run(outputs["train"].run_id)).items():
            if name.startswith("val_"):
                metrics[pipeline_runs.VALIDATION_METRIC_PREFIX + name] = value
        log_step_result(parent_run_id, StepResult(metrics=metrics))
        tag_registration(parent_run_id, registration)
    return registration["version"]


def tag_registration(parent_run_id: str, registration: Mapping[str, Any]) -> None:
    """Tag the parent run with its `version`, and with whether it `created` that version."""
    tags = {pipeline_runs.VERSION_TAG: registration["version"], pipeline_runs.CREATED_TAG: registration["created"]}
    set_run_tags(parent_run_id, tags)


def run_gate_and_promote_steps(
    context: PipelineRunContext, version: int, dataset: Artifact | None, promote: bool, artifacts: ReportArtifacts
) -> str:
    """Run the gate on `version`, promote it if `promote` is true, and show both results in `artifacts`.

    Args:
        dataset: The version's training data. If None, it is read from its source or archive.

    Returns:
        "promoted", "refused", "awaiting approval" or "not requested".
    """
    gate_result = _run_gate_step(context, version, dataset)
    promotion, refusal = _run_promote_step(context, version) if promote else ("not requested", None)
    write_gate_artifacts(artifacts, gate_result, promotion, refusal)
    return promotion


def run_reuse_task(
    context: PipelineRunContext, dataset: Artifact, validation: Artifact, promote: bool, artifacts: ReportArtifacts
) -> str:
    """Restore every step's output from the step cache, then register, gate and promote. Return the outcome."""
    with tempfile.TemporaryDirectory() as directory:
        outputs = run_cacheable_steps(context, dataset, Path(directory))
        version = run_register_step(context, dataset, validation=validation, **outputs)
    return run_gate_and_promote_steps(context, version, dataset, promote, artifacts)


def _run_gate_step(context: PipelineRunContext, version: int, dataset: Artifact | None) -> dict[str, Any]:
    with track_step(context, "gate") as step:
        from diptych.promotion.gate import gate, gate_version

        if dataset is None:
            gate_result = gate(context.name, version)
        else:
            gate_result = gate_version(context.name, version, load_dataset(fetch_dataset(dataset)), context.config)
        params = {"version": version, "passed": gate_result["passed"]}
        log_step_result(step.run_id, StepResult(params=params, metrics=gate_result["metrics"]))
        step.log_summary(gate_result)
        reasons = "\n".join(" ".join(reason.splitlines()) for reason in gate_result["reasons"])
        tags = {pipeline_runs.GATE_TAG: gate_result["outcome"], pipeline_runs.GATE_REASONS_TAG: reasons}
        set_run_tags(step.parent.info.run_id, tags)
    return gate_result


def _run_promote_step(context: PipelineRunContext, version: int) -> tuple[str, str | None]:
    """Return the outcome, and the reason for a refusal. A refusal raises nothing, because Kubeflow would retry it."""
    with track_step(context, "promote") as step:
        from diptych.promotion.approval import AwaitingApprovalError
        from diptych.promotion.transitions import promote

        parent_run_id = step.parent.info.run_id
        promotion = "promoted"
        refusal = None
        try:
            promote(context.name, version, reason=f"run {parent_run_id}", unattended=True)
        except RefusedError as error:
            promotion = "awaiting approval" if isinstance(error, AwaitingApprovalError) else "refused"
            refusal = str(error)
            event = promotion.replace(" ", "_")
            send_notification(event, refusal, name=context.name, version=version, run_id=parent_run_id)
        log_step_result(step.run_id, StepResult(params={"version": version, "promoted": refusal is None}))
        step.log_summary({"promoted": refusal is None, "refusal": refusal, "outcome": promotion})
        tags = {pipeline_runs.PROMOTION_TAG: promotion, pipeline_runs.REFUSAL_TAG: refusal or ""}
        set_run_tags(parent_run_id, tags)
    return promotion, refusal
