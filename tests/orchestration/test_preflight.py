import json

import pytest
from support.fake_servers import FakeKubeflowApi, run_fake_server

import diptych
from diptych.config.loading import resolve_config
from diptych.execution import preflight as pod_preflight
from diptych.execution.artifacts import LocalArtifact
from diptych.orchestration import preflight as client_preflight

OVERRIDES = ["cluster.image=example.com/diptych:1", "cluster.cache=s3://bucket/cache"]


@pytest.fixture
def run_preflight(monkeypatch):
    """A function that runs the client against pods with the given (phase, message), and returns the failed checks."""
    monkeypatch.setattr(client_preflight, "_POLL_INTERVAL_SECONDS", 0)

    def run_with_pods(state, *pods, **options):
        api = FakeKubeflowApi()
        api.finish = lambda run: {"state": state}
        nodes = {
            task: {"name": f"w.root.{task}.executor(0)", "type": "Pod", "templateName": "system-container-impl"}
            | {"phase": phase, "message": message}
            for task, (phase, message) in zip(["preflight", "preflight-2"], pods, strict=False)
        }

        def handle_request(method, path, *request):
            if path.startswith("/apis/v1beta1/runs/"):
                return 200, {"pipeline_runtime": {"workflow_manifest": json.dumps({"status": {"nodes": nodes}})}}
            return api(method, path, *request)

        with run_fake_server(handle_request) as address:
            result = client_preflight.preflight(overrides=[*OVERRIDES, f"cluster.endpoint={address}"], **options)
        (run,) = api.stored["runs"].values()
        assert run["state"] != "RUNNING"
        assert "exec-preflight-2" in str(run["pipeline_spec"])
        failures = {
            (check["pod"], check["name"]): check["text"] for check in result["checks"] if check["outcome"] == "failed"
        }
        assert result["passed"] == (not failures)
        return failures

    return run_with_pods


@pytest.fixture
def check_in_pod(home, tiny_config_file, tmp_path, monkeypatch):
    monkeypatch.setenv("DIPTYCH_GROUP_SECRET", "secret")
    monkeypatch.setenv("DIPTYCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(pod_preflight, "_TERMINATION_MESSAGE_PATH", tmp_path / "termination-log")
    (tmp_path / "termination-log").touch()

    def run_checks(data, code_digest="", gpu_count=0):
        config = resolve_config(file=tiny_config_file)
        summary = LocalArtifact(str(tmp_path / "summary"))
        return pod_preflight.run_preflight_task(config, str(data), diptych.__version__, code_digest, gpu_count, summary)

    return run_checks


def test_working_cluster_passes_and_keeps_no_file(check_in_pod, run_preflight, report_data, tmp_path):
    code_digest = check_in_pod(report_data)
    assert check_in_pod(report_data / "manifest.jsonl", code_digest) == code_digest
    assert not list(tmp_path.rglob("preflight*"))
    assert run_preflight("SUCCEEDED", ("Succeeded", ""), ("Succeeded", "")) == {}


def test_every_failed_check_in_a_pod_is_named(check_in_pod, run_preflight, tmp_path, monkeypatch):
    monkeypatch.setenv("DIPTYCH_GROUP_SECRET", " ")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "mlflow")
    monkeypatch.setenv("KFP_POD_NAME", "pod-1")
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    (tmp_path / "cache").write_text("A file, so no directory can be created in it.")
    with pytest.raises(SystemExit):
        check_in_pod(tmp_path / "absent", code_digest="other", gpu_count=64)
    message = f"main: Error (exit code 1): {(tmp_path / 'termination-log').read_text()}"
    failures = run_preflight("FAILED", ("Succeeded", ""), ("Failed", message))
    assert list(failures) == [("gpu", name) for name in pod_preflight.CHECK_NAMES]
    assert "absent, which does not exist" in failures["gpu", "bucket"]


@pytest.mark.parametrize(
    ("message", "name"),
    [("ImagePullBackOff: Back-off pulling image", "image"), ('CreateContainerConfigError: secret "x"', "secrets")],
)
def test_pod_that_cannot_start_terminates_the_run_immediately(run_preflight, message, name):
    assert run_preflight("RUNNING", ("Pending", message)) == {("cpu", name): message}


def test_unschedulable_gpu_pod_is_reported_at_the_timeout(run_preflight):
    message = "Unschedulable: 0/1 nodes are available: 1 Insufficient nvidia.com/gpu."
    failures = run_preflight("RUNNING", ("Succeeded", ""), ("Pending", message), timeout_seconds=1e-9)
    assert failures == {("gpu", "gpu"): message}
