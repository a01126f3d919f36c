"""The search service's manifests, deployed beside the pipeline."""

import itertools
import json
import os
import secrets
import shutil
import subprocess
from types import SimpleNamespace

import pytest
import yaml
from cluster.harness import ENCODERS_MOUNT_PATH
from cluster.kubectl import build_manifest, wait_until

import diptych

CREDENTIAL_VARIABLES = ("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN")
REPLICA_COUNT = 2


def build_overlay(model, serving_image, token):
    """Return a kustomization that gives deploy/search a unique name, the tiny encoders and small requests."""
    cluster = model.cluster
    image_name, _, image_tag = serving_image.rpartition(":")
    variables = {
        "MODEL": model.name,
        "MLFLOW_TRACKING_URI": cluster.config.tracking_uri,
        "DIPTYCH_ENCODERS": ENCODERS_MOUNT_PATH,
    }
    credentials = {name: os.environ[name] for name in CREDENTIAL_VARIABLES if name in os.environ}
    container = {
        "name": "search",
        "resources": {"requests": {"cpu": "100m", "memory": "512Mi"}},
        "volumeMounts": [{"name": "encoders", "mountPath": ENCODERS_MOUNT_PATH}],
    }
    pod_spec = {
        "containers": [container],
        "nodeSelector": {"kubernetes.io/hostname": cluster.node_name},
        "imagePullSecrets": [{"name": name} for name in cluster.config.image_pull_secrets],
        "volumes": [{"name": "encoders", "persistentVolumeClaim": {"claimName": cluster.fixture_name}}],
    }
    deployment_patch = build_manifest("Deployment", "diptych-search", spec={"template": {"spec": pod_spec}})
    # The test's requests would exceed the CPU target of such small pods.
    scaling_patch = [{"op": "replace", "path": "/spec/maxReplicas", "value": REPLICA_COUNT}]

    def build_generator(values):
        return {"name": "diptych-search", "literals": [f"{key}={value}" for key, value in values.items()]}

    return {
        "resources": ["base"],
        "nameSuffix": f"-{model.name}",
        "labels": [{"pairs": {"diptych-test": model.name}, "includeSelectors": True}],
        "images": [{"name": "localhost/diptych-serving", "newName": image_name, "newTag": image_tag}],
        "configMapGenerator": [build_generator(variables) | {"behavior": "merge"}],
        "secretGenerator": [build_generator(credentials | {"DIPTYCH_TOKEN": token})],
        "patches": [
            {"patch": json.dumps(deployment_patch | {"apiVersion": "apps/v1"})},
            {"patch": json.dumps(scaling_patch), "target": {"kind": "HorizontalPodAutoscaler"}},
        ],
    }


@pytest.fixture
def service(model, scheduled_runs, pytestconfig, tmp_path):
    kubectl = model.cluster.kubectl
    token = secrets.token_hex(16)
    shutil.copytree(pytestconfig.rootpath / "deploy" / "search", tmp_path / "base")
    overlay = build_overlay(model, pytestconfig.getoption("serving_image"), token)
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(overlay))
    selector = f"diptych-test={model.name}"

    def count_ready_replicas():
        (deployment,) = kubectl.list_resources("deployments", selector)
        return deployment["status"].get("readyReplicas")

    with kubectl.create_resources(*yaml.safe_load_all(kubectl.run_command("kustomize", tmp_path))):
        wait_until(lambda: count_ready_replicas() == REPLICA_COUNT, f"{REPLICA_COUNT} ready replicas", 600)
        replica_urls = [f"http://{pod['status']['podIP']}:8000" for pod in kubectl.list_resources("pods", selector)]
        yield SimpleNamespace(url=f"http://diptych-search-{model.name}:8000", replica_urls=replica_urls, token=token)


def test_all_replicas_follow_a_promotion_and_a_rollback_without_a_failed_request(model, service):
    cluster = model.cluster

    def wait_for_version(version):
        arguments = cluster.build_script_arguments("print_searches", service.token, *service.replica_urls)
        expected = [{"version": version, "result_count": 3}] * REPLICA_COUNT
        wait_until(
            lambda: json.loads(cluster.kubectl.run_command(*arguments, stdin="")) == expected,
            f"version {version} on every replica",
            300,
        )

    wait_for_version(1)
    arguments = cluster.build_script_arguments("search_until_eof", service.token, service.url)
    command = cluster.kubectl.build_command(*arguments)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as client:
        assert client.stdout.readline() == "started\n"
        diptych.promote(model.name, 2, override=True, reason="end-to-end test")
        wait_for_version(2)
        diptych.rollback(model.name, reason="end-to-end test")
        wait_for_version(1)
        responses = json.loads(client.communicate(timeout=120)[0])

    print(f"{len(responses)} requests")
    assert [response for response in responses if response.get("result_count") != 3] == []
    versions = [version for version, _ in itertools.groupby(response["version"] for response in responses)]
    assert versions[:2] == [1, 2]
    assert versions[-1] == 1
