"""The cluster's form of the pipeline, with each task executed in this process as if in a pod."""

import importlib.util
import json
import os
import shutil
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from support.fake_servers import run_fake_server

import diptych
from diptych.config.loading import resolve_config
from diptych.data.sample import write_report_sample
from diptych.errors import BadDataError
from diptych.execution import run_guard, watchdog
from diptych.execution.staging import get_staging_location
from diptych.execution.task import initialize_task
from diptych.execution.train_job import get_train_job_name
from diptych.orchestration.kfp_local_runner import execute_pipeline, run_task_in_process
from diptych.orchestration.run_listing import list_runs
from diptych.pipelines.appending import build_append_pipeline
from diptych.pipelines.retraining import build_pipeline, serialize_settings
from diptych.tracking.client import get_client
from diptych.tracking.pipeline_runs import open_run
from diptych.tracking.provenance import get_code_provenance

pytestmark = pytest.mark.filterwarnings("ignore:Task .* have no effect")
IMAGE_DIGEST = f"sha256:{'ab' * 32}"
POD_SPEC = {
    "serviceAccountName": "runner",
    "volumes": [{"name": "encoders", "persistentVolumeClaim": {"claimName": "encoders"}}],
    "containers": [
        {"name": "wait"},
        {
            "name": "main",
            "image": "example.com/cpu:1",
            "env": [{"name": "ARGO_DEADLINE", "value": "0"}, {"name": "DIPTYCH_CACHE", "value": "s3://bucket"}],
            "volumeMounts": [{"name": "encoders", "mountPath": "/encoders"}],
        },
    ],
}


@pytest.fixture
def kubernetes(tmp_path, monkeypatch):
    """Set a pod's environment. A fake server answers as the Kubernetes API, and receives the webhook."""
    state = SimpleNamespace(workflows={"own": {"spec": {}}}, deleted_paths=[], jobs={}, notifications=[])

    def handle_request(method, path, query, body, headers):
        if path == "/webhook":
            return 200, state.notifications.append(body)
        if path == "/apis/batch/v1/namespaces/team/jobs":
            is_new = state.jobs.setdefault(body["metadata"]["name"], body) is body
            return (201, body) if is_new else (409, {})
        if method == "DELETE":
            return 200, state.deleted_paths.append(path)
        if path == "/api/v1/namespaces/team/pods/pod-1":
            container = {"name": "main", "image": "", "imageID": f"example.com/cpu@{IMAGE_DIGEST}"}
            return 200, {
                "metadata": {"namespace": "team", "labels": {"workflows.argoproj.io/workflow": "own"}},
                "spec": POD_SPEC,
                "status": {"containerStatuses": [container | {"ready": True, "restartCount": 0}]},
            }
        workflow = state.workflows.get(path.removeprefix("/apis/argoproj.io/v1alpha1/namespaces/team/workflows/"))
        return (200, workflow) if workflow else (404, {})

    with run_fake_server(handle_request) as address:
        kubeconfig = {
            "current-context": "fake",
            "contexts": [{"name": "fake", "context": {"cluster": "fake", "namespace": "team"}}],
            "clusters": [{"name": "fake", "cluster": {"server": address}}],
        }
        (tmp_path / "kubeconfig").write_text(yaml.safe_dump(kubeconfig))
        monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
        monkeypatch.setenv("KFP_POD_NAME", "pod-1")
        monkeypatch.setenv("DIPTYCH_IMAGE", "example.com/cpu:1")
        monkeypatch.setenv("DIPTYCH_KUBEFLOW_RUN", "")
        monkeypatch.setenv("DIPTYCH_WEBHOOK", f"{address}/webhook")
        get_code_provenance.cache_clear()
        yield state
    get_code_provenance.cache_clear()


@pytest.fixture
def run_on_cluster(first_run, rerun_pipeline, kubernetes, home, tiny_config_file, tmp_path, monkeypatch):
    """A function that runs the pipeline on a copy of the first run's home directory."""
    monkeypatch.setenv("DIPTYCH_CACHE", str(home / "cache"))

    def run_pipeline(*overrides, data=first_run.data, promote=True, build=build_pipeline):
        config = resolve_config(file=tiny_config_file, overrides=["cluster.pod.retries=0", *overrides])
        job_id = str(uuid.uuid4())
        root = tmp_path / job_id
        tasks = []

        def run_task(command):
            tasks.append(command[command.index("--function_to_execute") + 1])
            run_task_in_process(command)
            # Pods share no disk, so the copy that this task downloaded is gone.
            for path in root.rglob("dataset/*"):
                assert tasks[-1] != "validate", "The records were written to the pipeline root."
                path.unlink()

        arguments = {"data": str(data), "name": "scans", "settings": serialize_settings(config), "promote": promote}
        exit_code = 0
        try:
            execute_pipeline(build(config, on_cluster=True), arguments, job_id, root, run_task)
        except SystemExit as error:
            exit_code = error.code
        assert not list(home.glob("cache/staging/*"))
        return SimpleNamespace(
            tasks=tasks,
            exit_code=exit_code,
            job_id=job_id,
            root=root,
            read_artifact=lambda path: next(root.rglob(path)).read_text(),
            listing=list_runs("scans")[0],
        )

    return run_pipeline


@pytest.mark.parametrize(("promote", "outcome"), [(True, "promoted"), (False, "registered")])
def test_unchanged_data_runs_no_gpu_task_and_finishes_without_a_webhook_call(
    run_on_cluster, kubernetes, promote, outcome
):
    run = run_on_cluster(promote=promote)
    assert run.tasks == ["validate", "reuse", "close"]
    expected = {"status": "FINISHED", "outcome": outcome, "version": 1, "created": False, "kubeflow_run": run.job_id}
    assert {key: run.listing[key] for key in expected} == expected
    assert sum(step["reused"] for step in run.listing["steps"]) == 6
    assert kubernetes.notifications == []


def test_refused_version_shows_its_refusal_reports_and_provenance(first_run, run_on_cluster, kubernetes):
    run = run_on_cluster("evaluate.resamples=100", "gate.floors.recall_at_1=1")
    assert run.tasks[-5:] == ["evaluate", "register", "gate", "report_refusal", "close"]
    assert (run.listing["status"], run.listing["outcome"], run.listing["gate"]) == ("FINISHED", "refused", "failed")
    assert run.listing["dataset"]["records"] == len(first_run.records)
    assert [notification["event"] for notification in kubernetes.notifications] == ["refused"]

    assert run.read_artifact("close/outcome").startswith("# Promotion refused")
    assert run.listing["gate_reasons"][0] in run.read_artifact("gate/summary")
    assert f"{first_run.summary['metrics']['map_i2t']:.3f}" in run.read_artifact("evaluate/summary")
    for task in "validate", "evaluate", "gate":
        assert run.read_artifact(f"{task}/report").startswith("<!doctype html>")
    outputs = json.loads(run.read_artifact("gate/executor_output.json"))
    assert outputs["artifacts"]["metrics"]["artifacts"][0]["metadata"]["promotion_refused"] == 1

    assert diptych.verify("scans/2")["problems"] == []
    provenance = diptych.audit("scans/2")["code"]
    assert (provenance["image_digest"], provenance["kubeflow_run"]) == (f"example.com/cpu:1@{IMAGE_DIGEST}", run.job_id)
    parent_metrics = get_client().get_run(run.listing["run_id"]).data.metrics
    assert {"validation/val_model", "validation/warnings"} < parent_metrics.keys()


def test_promotion_that_lacks_approvals_ends_as_awaiting_approval(run_on_cluster, kubernetes):
    diptych.policy("scans", approvals=1)
    run = run_on_cluster("model_card.owner=Imaging")
    assert run.tasks == ["validate", "reuse", "close"]
    assert (run.listing["status"], run.listing["outcome"]) == ("FINISHED", "awaiting approval")
    assert [(call["event"], call["version"]) for call in kubernetes.notifications] == [("awaiting_approval", 2)]
    assert run.read_artifact("close/outcome").startswith("# Awaiting approval")


def test_invalid_data_fails_in_the_task_without_retries_and_shows_its_cause(
    first_run, run_on_cluster, kubernetes, tmp_path, capsys
):
    data = shutil.copytree(first_run.data, tmp_path / "scans")
    records = [dict(record) for record in first_run.records]
    records[6] |= {"id": "<img src=x>\n# [a](b)", "images": ["images/patient-70006.jpg"]}
    (data / "manifest.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    run = run_on_cluster(data=data)
    assert (run.tasks, run.exit_code, run.listing["outcome"]) == (["validate", "reject", "close"], 2, "failed")
    (notification,) = kubernetes.notifications
    summaries = [run.read_artifact("validate/summary"), run.read_artifact("close/outcome")]
    for text in *summaries, notification["text"], run.listing["cause"], capsys.readouterr().err:
        assert "row 7" in text and "patient-70" not in text
    for summary in summaries:
        assert all(line.startswith("    ") for line in summary.splitlines()[2:])
    assert "<img src=x>" not in run.read_artifact("validate/report")


def test_missing_storage_driver_is_named_without_a_retry(run_on_cluster):
    if importlib.util.find_spec("adlfs"):
        pytest.skip("The Azure driver is installed.")
    run = run_on_cluster(data="az://container/scans")
    assert run.tasks == ["validate", "reject", "close"]
    assert "adlfs" in run.listing["cause"]


def test_scheduled_append_promotes_a_larger_index(run_on_cluster, kubernetes, tmp_path, monkeypatch):
    batch = write_report_sample(tmp_path / "batch", records=4, size=32, seed=99) / "manifest.jsonl"
    records = [json.loads(line) for line in batch.read_text().splitlines()]
    batch.write_text("".join(json.dumps(record | {"id": f"new-{record['id']}"}) + "\n" for record in records))
    run = run_on_cluster(data=batch, build=build_append_pipeline)
    assert run.tasks == ["append", "close"]
    assert (run.listing["outcome"], run.listing["version"], kubernetes.notifications) == ("promoted", 2, [])
    assert diptych.verify("scans")["problems"] == []

    def reject_data(name, version):
        raise BadDataError("images/patient-70006.jpg is missing.", "An image is missing.")

    monkeypatch.setattr("diptych.promotion.gate.gate", reject_data)
    run = run_on_cluster(data=batch, build=build_append_pipeline)
    assert (run.tasks, run.listing["cause"]) == (["append", "reject", "close"], "gate: An image is missing.")


def start_staged_step(job_id, workflow="team/own"):
    """Create the state that a killed training pod leaves. Return the context, parent run and staged file."""
    settings = json.dumps({"cluster": {"nodes": 2, "cache": os.environ["DIPTYCH_CACHE"]}})
    context = initialize_task(job_id, "scans", settings)
    context.tags["diptych.workflow"] = workflow
    parent = open_run(context)
    tags = {"mlflow.parentRunId": parent.info.run_id, "diptych.step": "train"}
    get_client().create_run(parent.info.experiment_id, tags=tags)
    staged_path = Path(get_staging_location(job_id), "dataset", "records")
    staged_path.parent.mkdir(parents=True)
    staged_path.write_text("A cystic nodule.")
    return context, parent, staged_path


def test_watchdog_closes_a_terminated_run_and_deletes_staged_files_and_train_job(home, kubernetes, monkeypatch):
    context, parent, staged_path = start_staged_step("terminated")
    for _ in range(2):  # As when the first step is retried.
        run_guard.ensure_runs_are_closed(context)
    (job,) = kubernetes.jobs.values()
    pod_spec = job["spec"]["template"]["spec"]
    (container,) = pod_spec["containers"]
    assert (pod_spec["serviceAccountName"], pod_spec["volumes"]) == ("runner", [])
    assert container["env"] == [{"name": "DIPTYCH_CACHE", "value": "s3://bucket"}]

    def terminate_workflow(seconds):
        kubernetes.workflows["own"] = {"spec": {"activeDeadlineSeconds": 0}, "status": {"finishedAt": "now"}}

    monkeypatch.setattr(watchdog, "time", SimpleNamespace(sleep=terminate_workflow))
    for _ in range(2):  # As when its pod is restarted.
        watchdog.main(*container["command"][3:])
    assert [notification["event"] for notification in kubernetes.notifications] == ["failed"]
    (run,) = list_runs("scans")
    assert (run["status"], run["steps"][0]["status"]) == ("KILLED", "KILLED")
    assert run["cause"] == "train: The run was terminated in Kubeflow."
    assert not staged_path.exists()
    assert [path.rpartition("/")[2] for path in kubernetes.deleted_paths] == [
        get_train_job_name("train", parent.info.run_id)
    ]


def test_next_run_closes_only_the_runs_whose_workflow_has_ended(home, kubernetes):
    kubernetes.workflows["active"] = {"spec": {}}
    workflows = {"deleted": "team/deleted", "active": "team/active", "foreign": "other-team/deleted"}
    staged_paths = {job_id: start_staged_step(job_id, workflow)[2] for job_id, workflow in workflows.items()}
    run_guard.ensure_runs_are_closed(initialize_task("next", "scans", "{}"))
    assert [run["kubeflow_run"] for run in list_runs("scans") if run["status"] != "RUNNING"] == ["deleted"]
    assert [job_id for job_id, path in staged_paths.items() if not path.exists()] == ["deleted"]
