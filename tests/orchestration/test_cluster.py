import getpass
import json
import os
import socket

import pytest
from support.fake_servers import FakeKubeflowApi, find_free_port, run_fake_server
from typer.testing import CliRunner

import diptych
from diptych.cli import app
from diptych.config import Config
from diptych.errors import DiptychError, InputError
from diptych.orchestration import cluster, kfp_client

DATA = "s3://bucket/thyroid/manifest.jsonl"
OVERRIDES = ["cluster.image=example.com/diptych:1", "cluster.cache=s3://bucket/cache"]


@pytest.fixture
def api(monkeypatch):
    api = FakeKubeflowApi(token="let-me-in")
    with run_fake_server(api) as address:
        monkeypatch.setenv("KF_PIPELINES_ENDPOINT", address)
        monkeypatch.setenv("KF_PIPELINES_TOKEN", api.token)
        monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
        monkeypatch.setattr(cluster, "_POLL_INTERVAL_SECONDS", 0)
        yield api


def run_cli(*arguments):
    result = CliRunner().invoke(
        app, [*arguments, *(f"--set={override}" for override in OVERRIDES), "--json"], catch_exceptions=False
    )
    return json.loads(result.stdout)


def test_submit_sends_resolved_config_and_waits_for_the_run(api):
    result = run_cli("submit", DATA, "--set=seed=7", "--set=cluster.service_account=trainer")
    (run,) = api.stored["runs"].values()
    assert (result["state"], result["kubeflow_run"]) == ("SUCCEEDED", run["run_id"])
    parameters = run["runtime_config"]["parameters"]
    assert (parameters["data"], parameters["name"], parameters["promote"]) == (DATA, "thyroid", False)
    assert Config.model_validate_json(parameters["settings"]).seed == 7
    assert run["service_account"] == "trainer"


def test_submit_raises_the_runs_error(api):
    api.finish = lambda run: {"state": "FAILED", "error": {"message": "The node was drained."}}
    with pytest.raises(DiptychError, match=r"FAILED\. The node was drained"):
        diptych.submit(DATA, overrides=OVERRIDES)


def test_submit_tolerates_a_brief_api_outage(api):
    responses = iter([None, None, {"state": "SUCCEEDED"}])
    api.finish = lambda run: next(responses) or 1 / 0
    assert diptych.submit(DATA, overrides=OVERRIDES)["state"] == "SUCCEEDED"
    assert len(api.stored["runs"]) == 1


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (DATA, {"overrides": OVERRIDES[1:]}, "cluster.image"),
        (DATA, {"overrides": OVERRIDES[:1]}, "cluster.cache"),
        ("s3://bucket/$(HF_TOKEN)", {"overrides": OVERRIDES}, "would substitute"),
        ("/home/reports", {"overrides": OVERRIDES}, "pods cannot reach"),
        (DATA, {"overrides": [*OVERRIDES, "vocabulary.lexicon=names.txt"]}, "pods cannot reach"),
        (DATA, {"overrides": [*OVERRIDES, "cluster.pod.memory=16"]}, "with its unit"),
        (DATA, {"overrides": OVERRIDES, "promote": True}, "MLFLOW_TRACKING_URI"),
    ],
)
def test_invalid_cluster_config_is_rejected_before_submission(api, data, options, message):
    with pytest.raises(InputError, match=message):
        diptych.submit(data, **options)
    assert not any(api.stored.values())


def test_data_can_be_on_a_mounted_volume(api):
    result = diptych.submit("/data/reports", overrides=[*OVERRIDES, "cluster.volumes={scans: /data}"], wait=False)
    assert (result["name"], result["state"]) == ("reports", "PENDING")


def test_wrong_token_and_unresponsive_endpoint_are_reported(api, monkeypatch):
    monkeypatch.setenv("KF_PIPELINES_TOKEN", "wrong")
    with pytest.raises(DiptychError, match=r"HTTP 401.*KF_PIPELINES_TOKEN"):
        diptych.submit(DATA, overrides=OVERRIDES)
    monkeypatch.setattr(kfp_client, "_HEALTH_CHECK_TIMEOUT_SECONDS", 0.1)
    with (
        socket.create_server(("127.0.0.1", 0)) as unresponsive_server,
        pytest.raises(DiptychError, match="does not respond"),
    ):
        diptych.submit(
            DATA, overrides=[*OVERRIDES, f"cluster.endpoint=http://127.0.0.1:{unresponsive_server.getsockname()[1]}"]
        )


def test_requester_variable_does_not_replace_the_submitter(api, monkeypatch):
    monkeypatch.setenv("DIPTYCH_REQUESTED_BY", "colleague")
    diptych.submit(DATA, overrides=OVERRIDES, wait=False)
    (run,) = api.stored["runs"].values()
    container = run["pipeline_spec"]["pipeline_spec"]["deploymentSpec"]["executors"]["exec-register"]["container"]
    assert {"name": "DIPTYCH_REQUESTED_BY", "value": f"colleague,{getpass.getuser()}"} in container["env"]


def test_backend_version_is_checked_before_submission(api, caplog):
    api.version = "2.17.3"
    with pytest.raises(DiptychError, match=r"2\.17\.3 is too old.*2\.18"):
        diptych.submit(DATA, overrides=OVERRIDES)
    assert not any(api.stored.values())
    for version, is_warned in ("2.18.3", False), ("unknown", True):
        api.version = version
        with kfp_client.connect_to_kubeflow(Config().cluster, check_version=True):
            assert ("is tested with" in caplog.text) == is_warned


def test_client_uses_the_environments_proxy_and_certificate_authority(api, monkeypatch):
    monkeypatch.setenv("http_proxy", os.environ["KF_PIPELINES_ENDPOINT"])
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.delenv("NO_PROXY", raising=False)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", __file__)
    # Nothing listens on this port, so only requests through the proxy get a response.
    cluster_config = Config(cluster={"endpoint": f"http://127.0.0.1:{find_free_port()}"}).cluster
    with kfp_client.connect_to_kubeflow(cluster_config) as client:
        assert not client.list_recurring_runs().recurring_runs
        assert client._run_api.api_client.configuration.ssl_ca_cert == __file__


def test_pipeline_root_on_a_custom_endpoint_gets_a_region_and_path_style(api):
    overrides = ["cluster.pipeline_root=s3://bucket/root", "cluster.env.AWS_ENDPOINT_URL=http://store:8333"]
    diptych.submit(DATA, overrides=[*OVERRIDES, *overrides], wait=False)
    (run,) = api.stored["runs"].values()
    expected = "s3://bucket/root?endpoint=http://store:8333&region=us-east-1&use_path_style=true"
    assert run["runtime_config"]["pipeline_root"] == expected


def test_schedule_disables_catchup_and_concurrency(api):
    created = run_cli("schedule", "create", DATA, "--cron", "0 2 * * *", "--promote")
    (stored,) = api.stored["recurringruns"].values()
    assert stored["trigger"] == {"cron_schedule": {"cron": "0 0 2 * * *"}}
    assert (stored["no_catchup"], stored["max_concurrency"], stored["status"]) == (True, 1, "ENABLED")
    assert "pipeline_spec" not in stored and stored["pipeline_version_reference"]["pipeline_version_id"]
    assert stored["runtime_config"]["parameters"]["promote"] is True
    assert [timestamp[10:] for timestamp in created["next"]] == ["T02:00:00+00:00"] * 3


def test_second_create_replaces_the_schedule_without_enabling_two(api):
    assert not run_cli("schedule", "create", DATA, "--cron", "0 2 * * *")["updated"]
    assert run_cli("schedule", "create", DATA, "--cron", "0 3 * * 1")["updated"]
    assert [(item["cron"], item["state"]) for item in run_cli("schedule", "list")["schedules"]] == [
        ("0 3 * * 1", "active")
    ]
    assert api.max_enabled_count == 1
    assert api.deletions == [{"propagation_policy": "ORPHAN"}]


def test_resume_replaces_the_recurring_run_to_avoid_backfill(api):
    run_cli("schedule", "create", DATA, "--cron", "@daily", "--promote")
    (paused,) = api.stored["recurringruns"].values()
    run_cli("schedule", "pause", "thyroid")
    resumed_id = run_cli("schedule", "resume", "thyroid")["id"]
    (resumed,) = api.stored["recurringruns"].values()
    resumed["max_concurrency"] = int(resumed["max_concurrency"])  # The client reads an int64 as a string.
    assert {key for key in paused if paused[key] != resumed[key]} == {"recurring_run_id", "status"}
    assert run_cli("schedule", "resume", "thyroid")["id"] == resumed_id


def test_append_schedule_coexists_with_the_retraining_schedule(api):
    run_cli("schedule", "create", DATA, "--cron", "@monthly")
    assert not run_cli("schedule", "create", DATA, "--cron", "@daily", "--job", "append")["updated"]
    run_cli("schedule", "pause", "thyroid", "--job", "append")
    schedules = run_cli("schedule", "list")["schedules"]
    assert [(item["job"], item["state"]) for item in schedules] == [("retrain", "active"), ("append", "paused")]
    assert "exec-append" in str(api.get_pipeline_spec(api.stored["recurringruns"][schedules[1]["id"]]))


def test_pause_resume_and_remove_change_only_the_named_schedule(api):
    def get_states():
        return {schedule["name"]: schedule["state"] for schedule in run_cli("schedule", "list")["schedules"]}

    api.stored["recurringruns"]["foreign"] = {"recurring_run_id": "foreign", "display_name": "b", "status": "ENABLED"}
    for name in "ab":
        run_cli("schedule", "create", DATA, "--cron", "@daily", "--name", name)
    assert run_cli("schedule", "pause", "b")["next"] == []
    run_cli("schedule", "create", DATA, "--cron", "@weekly", "--name", "b")
    assert get_states() == {"a": "active", "b": "paused"}
    run_cli("schedule", "resume", "b")
    assert get_states() == {"a": "active", "b": "active"}
    run_cli("schedule", "remove", "b")
    assert get_states() == {"a": "active"}
    assert api.stored["recurringruns"]["foreign"]["status"] == "ENABLED"
    with pytest.raises(InputError, match="no schedule for 'b'"):
        run_cli("schedule", "pause", "b")
