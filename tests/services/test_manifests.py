"""The Kubernetes, Compose and Prometheus files.

These tests need conda-forge's kubernetes-server, kubernetes-client, etcd and docker-compose, and Prometheus's promtool.
"""

import json
import os
import secrets
import subprocess
from pathlib import Path

import pytest
from support.fake_servers import find_free_port
from support.service_processes import build_health_check

pytestmark = pytest.mark.services
REPOSITORY_ROOT = Path(__file__).parents[2]
SECRET_VARIABLES = (
    "POSTGRES_PASSWORD",
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "MLFLOW_AUTH_ADMIN_PASSWORD",
    "MLFLOW_FLASK_SERVER_SECRET_KEY",
)


@pytest.fixture(scope="module")
def run_kubectl(service_manager):
    """A real API server without nodes, whose default namespace warns about the restricted Pod Security Standard."""
    directory = service_manager.create_directory()
    token = secrets.token_hex(16)
    etcd_url = f"http://127.0.0.1:{find_free_port()}"
    peer_url = f"http://127.0.0.1:{find_free_port()}"
    port = find_free_port()
    command = ["etcd", f"--listen-client-urls={etcd_url}", f"--advertise-client-urls={etcd_url}"]
    command += [f"--listen-peer-urls={peer_url}"]
    service_manager.start_service(command, build_health_check(f"{etcd_url}/health"), directory)
    subprocess.run(["openssl", "genrsa", "-out", directory / "accounts.key"], check=True, capture_output=True)
    (directory / "tokens.csv").write_text(f"{token},operator,operator,system:masters\n")

    def run_kubectl(*arguments, stdin=None):
        options = [f"--server=https://127.0.0.1:{port}", f"--token={token}", "--kubeconfig=/dev/null"]
        options += [f"--certificate-authority={directory}/apiserver.crt", f"--cache-dir={directory}/kubectl"]
        return subprocess.run(["kubectl", *options, *arguments], input=stdin, capture_output=True, text=True)

    command = ["kube-apiserver", f"--etcd-servers={etcd_url}", "--bind-address=127.0.0.1", f"--secure-port={port}"]
    command += ["--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--cert-dir=."]
    command += ["--token-auth-file=tokens.csv", "--service-account-issuer=tests", "--authorization-mode=RBAC"]
    command += ["--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key"]
    service_manager.start_service(command, lambda: run_kubectl("get", "--raw=/readyz").returncode == 0, directory)
    run_kubectl("label", "namespace", "default", "pod-security.kubernetes.io/warn=restricted").check_returncode()
    return run_kubectl


def test_strict_dry_run_accepts_manifests_and_rejects_invalid_edits(run_kubectl):
    def apply_dry_run(manifests):
        options = ["--dry-run=server", "--validate=strict", "--warnings-as-errors"]
        return run_kubectl("apply", *options, "-f", "-", stdin=manifests)

    mlflow_manifests = run_kubectl("kustomize", REPOSITORY_ROOT / "mlflow" / "kubernetes").stdout
    search_manifests = run_kubectl("kustomize", REPOSITORY_ROOT / "deploy" / "search").stdout
    trainer_role = (REPOSITORY_ROOT / "pipelines" / "trainer-role.yaml").read_text()
    manifests = f"{mlflow_manifests}---\n{search_manifests}---\n{trainer_role}"
    result = apply_dry_run(manifests)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("created (server dry run)") == 13
    assert "unknown field" in apply_dry_run(manifests.replace("readinessProbe", "readynessProbe")).stderr
    assert "restricted" in apply_dry_run(manifests.replace("runAsNonRoot: true", "runAsNonRoot: false")).stderr


def test_alert_rules_pass_their_unit_tests():
    subprocess.run(["promtool", "test", "rules", REPOSITORY_ROOT / "deploy/prometheus/alerts.test.yaml"], check=True)


def run_compose_config(variable_names):
    environment = {"PATH": os.environ["PATH"], **dict.fromkeys(variable_names, "placeholder")}
    command = ["docker-compose", "-f", REPOSITORY_ROOT / "mlflow" / "compose.yaml", "config", "--format=json"]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_compose_file_is_valid_and_binds_only_to_loopback():
    services = json.loads(run_compose_config(SECRET_VARIABLES).stdout)["services"].values()
    assert [port["host_ip"] for service in services for port in service.get("ports", ())] == ["127.0.0.1"] * 2


@pytest.mark.parametrize("missing_variable", SECRET_VARIABLES)
def test_compose_file_has_no_default_secret(missing_variable):
    result = run_compose_config(set(SECRET_VARIABLES) - {missing_variable})
    assert result.returncode != 0
    assert missing_variable in result.stderr
