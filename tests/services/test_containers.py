"""The images that docker/check.sh builds, against the real services."""

import os
import secrets
import shutil
import signal
import subprocess

import pytest
import requests
from support.fake_servers import find_free_port
from support.service_processes import build_health_check

import diptych
from diptych.errors import DiptychError, InputError
from diptych.tracking.client import get_client

pytestmark = pytest.mark.services
STEP_IMAGE = "localhost/diptych-step:check"


def run_podman(*arguments):
    return subprocess.run(["podman", *arguments], capture_output=True, text=True, check=True).stdout.strip()


@pytest.fixture(scope="module")
def docker_host(service_manager):
    socket_path = service_manager.create_directory() / "podman.sock"
    command = ["podman", "system", "service", "--time=0", f"unix://{socket_path}"]
    service_manager.start_service(command, socket_path.exists, socket_path.parent)
    return f"unix://{socket_path}"


@pytest.fixture(scope="module")
def encoders_directory(tiny_config, service_manager):
    """A directory to mount, laid out by hub id and readable by the image's unprivileged user."""
    directory = service_manager.create_directory()
    for role in ("resnet", "siglip"):
        shutil.copytree(getattr(tiny_config.encoders, role), directory / "tiny" / role)
    subprocess.run(["chmod", "-R", "a+rX", directory], check=True)
    return directory


@pytest.fixture
def run_in_containers(docker_host, bucket, encoders_directory, tiny_config_file, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", docker_host)
    monkeypatch.setenv("DIPTYCH_ENCODERS", str(encoders_directory))
    base_overrides = {
        "cluster.image": STEP_IMAGE,
        "encoders.resnet": "tiny/resnet",
        "encoders.siglip": "tiny/siglip",
        "gate.min_records": 5,
        "gate.max_interval": 1,
    }

    def run_pipeline(data, name, **overrides):
        return diptych.run(
            data,
            name=name,
            config=tiny_config_file,
            overrides=base_overrides | overrides,
            promote=True,
            runner="docker",
        )

    yield run_pipeline
    assert not run_podman("ps", "--all", "--quiet", f"--filter=ancestor={STEP_IMAGE}")


@pytest.fixture
def start_container(service_manager):
    """Start a server's image on the host network, and remove the container after the test."""
    container_names = []

    def start_container(image, environment, *arguments, health_url, podman_options=()):
        container_name = f"diptych-check-{secrets.token_hex(4)}"
        container_names.append(container_name)
        command = ["podman", "run", "--network=host", f"--name={container_name}", *podman_options]
        command += [*(f"--env={name}" for name in environment), image, *arguments]
        service_manager.start_service(
            command,
            build_health_check(health_url),
            service_manager.create_directory(),
            os.environ | environment,
            stop_signal=signal.SIGTERM,
        )

    yield start_container
    for container_name in container_names:
        run_podman("rm", "--force", "--time=0", container_name)


def assert_run_failed_without_version(name, step_name):
    client = get_client()
    runs = client.search_runs([client.get_experiment_by_name(name).experiment_id], order_by=["start_time ASC"])
    assert (runs[-1].info.run_name, runs[-1].info.status) == (step_name, "FAILED")
    assert runs[0].info.status == "FAILED"
    assert runs[0].data.tags["diptych.cause"].startswith(step_name)
    assert not client.search_model_versions(f"name = '{name}'")


def test_step_image_runs_as_non_root_with_compiled_bytecode():
    script = (
        "import os, diptych.cli as c, torch; print(os.getuid(), all(os.path.exists(m.__cached__) for m in (c, torch)))"
    )
    assert run_podman("run", "--rm", "--network=none", STEP_IMAGE, "python3", "-Bc", script) == "10001 True"


def test_report_model_trains_and_serves_in_containers(
    run_in_containers, bucket, report_data, encoders_directory, start_container
):
    summary = run_in_containers(bucket.upload_dataset(report_data), "container-reports")
    assert summary["promoted"]
    assert summary["metrics"]["map"] > summary["metrics"]["baseline_map"] + 0.2
    assert diptych.verify("container-reports")["problems"] == []
    provenance = diptych.audit("container-reports")["code"]
    assert provenance["image_digest"].endswith(run_podman("image", "inspect", "--format={{.Id}}", STEP_IMAGE))
    assert provenance["commit"]

    port = find_free_port()
    url = f"http://127.0.0.1:{port}"
    token = secrets.token_hex(16)
    environment = {name: value for name, value in os.environ.items() if name.startswith(("MLFLOW_TRACKING", "AWS_"))}
    environment.pop("AWS_CA_BUNDLE", None)
    environment |= {"DIPTYCH_TOKEN": token, "DIPTYCH_ENCODERS": "/encoders", "DIPTYCH_GROUP_SECRET": "other-secret"}
    start_container(
        "localhost/diptych-serving:check",
        environment,
        "container-reports",
        "--host=127.0.0.1",
        f"--port={port}",
        health_url=f"{url}/ready",
        podman_options=[f"--volume={encoders_directory}:/encoders:ro"],
    )
    query = {"text": "A cystic nodule.", "k": 3}
    actual = requests.post(f"{url}/search", json=query, headers={"Authorization": f"Bearer {token}"}).json()
    expected = diptych.load("container-reports").search(**query)
    assert [hit["id"] for hit in actual["results"]] == [hit["id"] for hit in expected["results"]]


def test_procedure_model_trains_in_containers(run_in_containers, bucket, procedure_data):
    summary = run_in_containers(bucket.upload_dataset(procedure_data), "container-recipes")
    assert (summary["version"], summary["data"]["kind"], len(summary["steps"])) == (1, "procedure", 10)
    assert len(diptych.load("container-recipes/1").search(text=["Chop the onion."], k=3)["results"]) == 3


def test_invalid_data_raises_input_error_with_row_number(run_in_containers, bucket, report_data):
    data_uri = bucket.upload_dataset(report_data)
    bucket.filesystem.rm(bucket.filesystem.find(f"{data_uri}/images")[0])
    with pytest.raises(InputError, match=r"^manifest\.jsonl, row 1 "):
        run_in_containers(data_uri, "container-invalid-data")
    assert_run_failed_without_version("container-invalid-data", "validate")


def test_register_failure_promotes_nothing_with_local_data_and_sqlite_store(
    run_in_containers, report_data, monkeypatch
):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    monkeypatch.delenv("DIPTYCH_CACHE")
    with pytest.raises(DiptychError, match=r"^s3://NOT A BUCKET"):
        run_in_containers(report_data, "container-local", **{"lineage.archive": "s3://NOT A BUCKET/archive"})
    assert_run_failed_without_version("container-local", "register")


def test_mlflow_image_serves_existing_database(mlflow_server, start_container):
    port = find_free_port()
    url = f"http://127.0.0.1:{port}"
    start_container(
        "localhost/diptych-mlflow:check",
        mlflow_server.server_environment,
        "--host=127.0.0.1",
        f"--port={port}",
        health_url=f"{url}/health",
        podman_options=["--read-only", "--cap-drop=ALL"],
    )
    current_user_url = f"{url}/api/2.0/mlflow/users/current"
    credentials = ("retrainer", mlflow_server.client_environment["MLFLOW_TRACKING_PASSWORD"])
    assert requests.get(current_user_url).status_code == 401
    assert requests.get(current_user_url, auth=credentials).json()["user"]["username"] == "retrainer"
