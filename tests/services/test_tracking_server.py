"""The pipeline against a real tracking server, with its data and its cache in S3."""

import itertools
import os
import threading
from types import SimpleNamespace

import pytest
import requests
import yaml
from support.fake_servers import FakeKubeflowApi, FakeTrainerApi, parse_pipeline_spec, run_fake_server

import diptych
from diptych.errors import InputError
from diptych.execution import executor
from diptych.orchestration import cluster
from diptych.orchestration.kfp_local_runner import execute_pipeline, run_task_in_process
from diptych.tracking.client import get_client

pytestmark = [pytest.mark.services, pytest.mark.filterwarnings("ignore:Task .* have no effect")]
OUTAGE_SECONDS = 22


@pytest.fixture
def submit_run(bucket, tiny_config_file, tmp_path, monkeypatch):
    """Submit to a fake Kubeflow API that executes the submitted pipeline, each task with a separate home."""
    pod_homes = (tmp_path / f"pod-{index}" for index in itertools.count())

    def run_task_in_new_home(command):
        with monkeypatch.context() as patch:
            patch.setenv("DIPTYCH_HOME", str(next(pod_homes)))
            run_task_in_process(command)

    def execute_run(run):
        pipeline = SimpleNamespace(pipeline_spec=parse_pipeline_spec(run))
        parameters = run["runtime_config"]["parameters"]
        try:
            execute_pipeline(pipeline, parameters, run["run_id"], tmp_path / "root", run_task_in_new_home)
        except (Exception, SystemExit) as error:
            return {"state": "FAILED", "error": {"message": repr(error)}}
        return {"state": "SUCCEEDED"}

    api = FakeKubeflowApi()
    api.finish = execute_run
    monkeypatch.setattr(cluster, "_POLL_INTERVAL_SECONDS", 0)
    with run_fake_server(api) as endpoint:
        cluster_config = {
            "endpoint": endpoint,
            "image": "example.com/diptych:1",
            "cache": os.environ["DIPTYCH_CACHE"],
            "tracking_uri": os.environ["MLFLOW_TRACKING_URI"],
            "pod": {"retries": 0},
        }

        def submit_run(data, name, node_count=1):
            overrides = {"cluster": cluster_config | {"nodes": node_count}}
            return diptych.submit(data, name=name, config=tiny_config_file, overrides=overrides, promote=True)

        yield submit_run


def test_server_rejects_missing_and_default_credentials(mlflow_server):
    url = f"{mlflow_server.client_environment['MLFLOW_TRACKING_URI']}/api/2.0/mlflow/experiments/search?max_results=1"
    assert requests.get(url).status_code == 401
    assert requests.get(url, auth=("admin", "password1234")).status_code == 401


@pytest.mark.slow
def test_submitted_run_survives_server_outage_and_rerun_reuses_steps(
    submit_run, bucket, report_data, mlflow_server, monkeypatch
):
    data_uri = bucket.upload_dataset(report_data)
    launch_step = executor.launch_step

    def launch_step_during_outage(invocation, step, *arguments):
        if step.name == "train":
            mlflow_server.service.stop()
            # The server needs several more seconds to start.
            threading.Timer(OUTAGE_SECONDS, mlflow_server.service.start).start()
        return launch_step(invocation, step, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(executor, "launch_step", launch_step_during_outage)
        first_run = submit_run(data_uri, "nightly")
    assert (first_run["state"], first_run["version"], first_run["promoted"]) == ("SUCCEEDED", 1, True)
    assert [promotion["by"] for promotion in diptych.history("nightly")["promotions"]] == ["retrainer"]
    assert get_client().get_run(first_run["run_id"]).info.user_id == "retrainer"
    assert bucket.filesystem.find("mlflow")
    assert bucket.filesystem.find("team/cache/features")

    second_run = submit_run(data_uri, "nightly")
    assert (second_run["version"], second_run["created"]) == (1, False)
    assert sum(step["reused"] for step in second_run["steps"]) == 6

    # The last record, because test_purge.py withdraws copies of the first ones from the shared server.
    bucket.filesystem.rm(bucket.filesystem.find(f"{data_uri}/images")[-1])
    with pytest.raises(InputError, match=r"validate: manifest\.jsonl, row 260 "):
        submit_run(data_uri, "nightly")
    assert len(diptych.history("nightly")["promotions"]) == 1


def test_promotion_requires_permission_and_records_authenticated_user(
    bucket, report_data, tiny_config_file, mlflow_server, monkeypatch
):
    diptych.run(report_data, name="reviewed", config=tiny_config_file, overrides=["train.epochs=2"])
    log_experiment_id = get_client().get_experiment_by_name("diptych logs").experiment_id
    password = "operator's password"
    mlflow_server.post_as_admin("2.0/mlflow/users/create", username="operator", password=password)
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "operator")
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", password)
    with pytest.raises(Exception, match=r"(?i)permission"):
        diptych.promote("reviewed", 1)
    for resource_type, resource_id in {"registered_model": "reviewed", "experiment": log_experiment_id}.items():
        mlflow_server.post_as_admin(
            "3.0/mlflow/users/permissions/grant",
            username="operator",
            resource_type=resource_type,
            resource_id=resource_id,
            permission="EDIT",
        )
    diptych.promote("reviewed", 1)
    assert [promotion["by"] for promotion in diptych.history("reviewed")["promotions"]] == ["operator"]


@pytest.mark.slow
def test_two_node_training_runs_as_train_jobs(submit_run, bucket, report_data, tmp_path, monkeypatch):
    trainer = FakeTrainerApi(tmp_path)
    with run_fake_server(trainer) as endpoint:
        kubeconfig = {
            "current-context": "tests",
            "contexts": [{"name": "tests", "context": {"cluster": "tests", "namespace": "team"}}],
            "clusters": [{"name": "tests", "cluster": {"server": endpoint}}],
        }
        (tmp_path / "kubeconfig").write_text(yaml.safe_dump(kubeconfig))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
        monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
        summary = submit_run(bucket.upload_dataset(report_data), "two-nodes", node_count=2)
    assert summary["promoted"]
    assert summary["metrics"]["map"] > summary["metrics"]["baseline_map"] + 0.2
    step_params = {step["name"]: get_client().get_run(step["run_id"]).data.params for step in summary["steps"]}
    assert step_params["classifier"]["ranks"] == step_params["train"]["ranks"] == "2"
    assert len(trainer.jobs) == 2
    assert trainer.nodes == {}
    assert bucket.filesystem.find("team/cache/staging") == []
