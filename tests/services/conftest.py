"""Real PostgreSQL, S3 and authenticated MLflow servers on loopback, for the duration of the test session.

They need `pg_ctl` (Debian's postgresql) and `weed` (conda-forge's seaweedfs).
"""

import os
import secrets
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import fsspec
import pytest
import requests
from support.fake_servers import find_free_port
from support.service_processes import Service, ServiceManager, build_health_check

REPOSITORY_ROOT = Path(__file__).parents[2]


@dataclass
class S3Server:
    service: Service
    client_environment: dict[str, str]


@dataclass
class MlflowServer:
    service: Service
    server_environment: dict[str, str]
    client_environment: dict[str, str]

    def post_as_admin(self, endpoint, **body):
        url = f"{self.client_environment['MLFLOW_TRACKING_URI']}/api/{endpoint}"
        credentials = ("admin", self.server_environment["MLFLOW_AUTH_ADMIN_PASSWORD"])
        requests.post(url, json=body, auth=credentials).raise_for_status()


@dataclass
class Bucket:
    filesystem: fsspec.AbstractFileSystem

    def upload_dataset(self, dataset_directory):
        """Copy a dataset to a new prefix, and return its URI."""
        prefix = f"team/data/{secrets.token_hex(4)}"
        self.filesystem.put(f"{dataset_directory}/", prefix, recursive=True)
        return f"s3://{prefix}"


@pytest.fixture(scope="session")
def service_manager():
    with ExitStack() as exit_stack:
        yield ServiceManager(exit_stack)


@pytest.fixture(scope="session")
def s3_server(service_manager):
    """The keys are random and the endpoint is explicit, so no request leaves this machine."""
    directory = service_manager.create_directory()
    port = find_free_port()
    client_environment = {
        "AWS_ACCESS_KEY_ID": "tests",
        "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    command = ["weed", "server", f"-dir={directory}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += ["-master.volumeSizeLimitMB=64", "-volume.max=100", "-master.electionTimeout=1s"]
    for component in ("master", "volume", "filer"):
        command += [f"-{component}.port={find_free_port()}", f"-{component}.port.grpc={find_free_port()}"]
    command += ["-s3", f"-s3.port={port}", f"-s3.port.grpc={find_free_port()}", "-s3.port.iceberg=0"]
    command += [f"-s3.localSocket={directory}/s3.sock", f"-filer.localSocket={directory}/filer.sock"]
    health_check = build_health_check(f"http://127.0.0.1:{port}/healthz")
    # It starts concurrently with PostgreSQL and MLflow. The mlflow_server fixture waits for it.
    environment = os.environ | client_environment
    service = service_manager.start_service(command, health_check, directory, environment, wait=False)
    return S3Server(service, client_environment)


@pytest.fixture(scope="session")
def postgres_environment(service_manager):
    directory = service_manager.create_directory()
    port = find_free_port()
    password = secrets.token_hex(16)
    bin_directory = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None) or Path(shutil.which("initdb")).parent
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    (directory / "password").write_text(password)
    if user:
        shutil.chown(directory, user)
    init_options = ["-D", "data", "-U", "mlflow", "--pwfile=password", "-A", "scram-sha-256", "-N", "-EUTF8"]
    subprocess.run([bin_directory / "initdb", *init_options], cwd=directory, user=user, check=True, capture_output=True)

    def is_ready():
        return subprocess.call([bin_directory / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]) == 0

    command = [bin_directory / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-F"]
    service_manager.start_service(command, is_ready, directory, user=user, stop_signal=signal.SIGINT)
    return {
        "PGHOST": "127.0.0.1",
        "PGPORT": str(port),
        "PGUSER": "mlflow",
        "PGPASSWORD": password,
        "PGDATABASE": "postgres",
    }


@pytest.fixture(scope="session")
def mlflow_server(service_manager, s3_server, postgres_environment):
    """Started by the entry point of the server's image, with an administrator and the unprivileged user `retrainer`."""
    port = find_free_port()
    tracking_uri = f"http://127.0.0.1:{port}"
    server_environment = {
        **s3_server.client_environment,
        **postgres_environment,
        "MLFLOW_ARTIFACTS_DESTINATION": "s3://mlflow",
        "MLFLOW_AUTH_ADMIN_PASSWORD": secrets.token_hex(16),
        "MLFLOW_FLASK_SERVER_SECRET_KEY": secrets.token_hex(16),
        "MLFLOW_WORKERS": "1",
    }
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | server_environment | {"PATH": search_path}
    environment.pop("PYTEST_CURRENT_TEST", None)  # MLflow behaves differently when this is set.
    command = [REPOSITORY_ROOT / "mlflow" / "serve.sh", "--host=127.0.0.1", f"--port={port}"]
    health_check = build_health_check(f"{tracking_uri}/health")
    service = service_manager.start_service(command, health_check, service_manager.create_directory(), environment)

    password = secrets.token_hex(16)
    client_environment = {
        "MLFLOW_TRACKING_URI": tracking_uri,
        "MLFLOW_TRACKING_USERNAME": "retrainer",
        "MLFLOW_TRACKING_PASSWORD": password,
    }
    server = MlflowServer(service, server_environment, client_environment)
    server.post_as_admin("2.0/mlflow/users/create", username="retrainer", password=password)
    s3_server.service.wait_until_ready()
    return server


@pytest.fixture
def bucket(home, monkeypatch, mlflow_server, s3_server):
    """Configure this process to use the services, with the feature cache in the S3 bucket `team`."""
    environment = {
        **s3_server.client_environment,
        **mlflow_server.client_environment,
        "DIPTYCH_CACHE": "s3://team/cache",
        "DIPTYCH_GROUP_SECRET": "shared-team-secret",
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    filesystem = fsspec.filesystem("s3", use_listings_cache=False)
    if not filesystem.exists("team"):
        filesystem.mkdir("team")
    return Bucket(filesystem)
