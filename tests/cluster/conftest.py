"""End-to-end tests on a real Kubeflow: `pytest tests/cluster --cluster-config cluster.yaml ...`. See docs/cluster.md.

The shell needs the MLFLOW_TRACKING_* and AWS_* variables, and the pods' DIPTYCH_GROUP_SECRET. Everything that the
tests create has a unique name. Their MLflow models and Kubeflow runs are kept for inspection.
"""

import os
import secrets
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from cluster.harness import (
    ENCODERS_MOUNT_PATH,
    POD_SCRIPTS_SOURCE,
    SAMPLE_WRITERS,
    Cluster,
    Model,
    PipelineRun,
    count_gpus,
    list_files,
)
from cluster.kubectl import Kubectl, build_manifest, wait_until
from support import tiny_models

import diptych
from diptych.config.cluster import STEP_USER, ClusterConfig
from diptych.execution.staging import delete_directory
from diptych.orchestration.kfp_client import connect_to_kubeflow

# The gate requires 50 test records.
RECORD_COUNT = 260
ADDED_RECORD_COUNT = 20
# About a minute of CPU time. Training must outlast the checkpoint interval, or there is nothing to resume from.
TRAIN_EPOCHS = {"report": 600, "procedure": 200}
WEBHOOK_PORT = 8080


def pytest_addoption(parser):
    group = parser.getgroup("cluster")
    group.addoption("--cluster-config", type=Path, required=True, help="A config file with the `cluster` section.")
    group.addoption("--kube-context", required=True, help="The kubectl context of that cluster.")
    group.addoption("--serving-image", required=True, help="The serving image, as NAME:TAG.")


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """Override the parent directory's fixture, which removes the variables that name the cluster's MLflow server."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("DIPTYCH_HOME", str(tmp_path_factory.mktemp("home")))
        patch.delenv("DIPTYCH_WEBHOOK", raising=False)
        yield patch


@pytest.fixture(scope="session")
def cluster_config(pytestconfig):
    return ClusterConfig(**yaml.safe_load(pytestconfig.getoption("cluster_config").read_text())["cluster"])


@pytest.fixture(scope="session")
def cluster(pytestconfig, cluster_config, isolated_environment, tmp_path_factory):
    """Start the suite's pod, which receives webhook calls, and copy tiny encoders to its volume."""
    name = f"diptych-test-{secrets.token_hex(3)}"
    kubectl = Kubectl(pytestconfig.getoption("kube_context"), cluster_config.namespace or "kubeflow")
    encoders_directory = tmp_path_factory.mktemp("encoders")
    tiny_models.write_tiny_encoders(encoders_directory / "tiny")
    cache = f"{cluster_config.cache}/{name}"
    isolated_environment.setenv("DIPTYCH_ENCODERS", str(encoders_directory))
    isolated_environment.setenv("DIPTYCH_CACHE", cache)
    config = cluster_config.model_copy(update={"cache": cache, "pipeline_root": f"{cache}/artifacts"})
    # The block redirects stdout, so only the client's construction is inside it.
    with connect_to_kubeflow(config) as client:
        kubeflow = client
    with kubectl.create_resources(*build_fixture_manifests(name, config)):
        kubectl.run_command("wait", f"pod/{name}", "--for=condition=Ready", "--timeout=10m")
        kubectl.run_command("cp", encoders_directory / "tiny", f"{name}:{ENCODERS_MOUNT_PATH}/tiny")
        (pod,) = kubectl.list_resources("pods", f"diptych-test={name}")
        yield Cluster(config, kubectl, kubeflow, name, pod["spec"]["nodeName"])
    delete_directory(cache)


def build_fixture_manifests(name, config):
    container = {
        "name": "main",
        "image": config.cpu_image or config.image,
        "command": ["python3", "-c", POD_SCRIPTS_SOURCE, "serve_webhook", str(WEBHOOK_PORT)],
        "readinessProbe": {"tcpSocket": {"port": WEBHOOK_PORT}},
        "volumeMounts": [{"name": "encoders", "mountPath": ENCODERS_MOUNT_PATH}],
    }
    pod_spec = {
        "containers": [container],
        "imagePullSecrets": [{"name": secret_name} for secret_name in config.image_pull_secrets],
        "securityContext": {"fsGroup": STEP_USER},
        "terminationGracePeriodSeconds": 0,
        "volumes": [{"name": "encoders", "persistentVolumeClaim": {"claimName": name}}],
    }
    pod = build_manifest("Pod", name, spec=pod_spec)
    pod["metadata"]["labels"]["sidecar.istio.io/inject"] = "false"
    claim_spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "100Mi"}}}
    return [
        pod,
        build_manifest("PersistentVolumeClaim", name, spec=claim_spec),
        build_manifest("Service", name, spec={"selector": {"diptych-test": name}, "ports": [{"port": WEBHOOK_PORT}]}),
        build_manifest("Secret", name, stringData={"webhook": f"http://{name}:{WEBHOOK_PORT}"}),
    ]


@pytest.fixture(scope="session", params=SAMPLE_WRITERS)
def model(request, cluster, tmp_path_factory):
    name = f"{request.param}-{secrets.token_hex(3)}"
    model = Model(cluster, request.param, name, f"{cluster.config.cache}/data/{name}", tmp_path_factory.mktemp(name))
    values = tiny_models.build_tiny_config({"resnet": "tiny/resnet", "siglip": "tiny/siglip", "image_size": 64})
    values["train"] |= {"epochs": TRAIN_EPOCHS[model.kind], "patience": TRAIN_EPOCHS[model.kind]}
    values["gate"] = {"min_records": 5, "max_interval": 1}
    config = cluster.config
    # The volume is ReadWriteOnce, so all pods run on one node.
    resources = {"cpu": "100m", "memory": "2Gi", "node_selector": {"kubernetes.io/hostname": cluster.node_name}}
    values["cluster"] = config.model_dump(mode="json", exclude_defaults=True) | {
        "env": config.env | {"DIPTYCH_ENCODERS": ENCODERS_MOUNT_PATH, "OMP_NUM_THREADS": "1"},
        "secrets": config.secrets | {"DIPTYCH_WEBHOOK": f"{cluster.fixture_name}/webhook"},
        "volumes": {cluster.fixture_name: ENCODERS_MOUNT_PATH},
        "pod": resources,
        "gpu_pod": {"gpus": 1, "gpu_type": model.gpu_resource},
        "steps": {},
    }
    model.config_file.write_text(yaml.safe_dump(values))
    yield model
    model.terminate_runs()


@pytest.fixture(scope="session")
def data_url(model):
    return model.upload_dataset("current", RECORD_COUNT)


@pytest.fixture(scope="session")
def first_training(model, data_url):
    """`submit --promote`, during which the GPU is advertised late and the training pod is deleted.

    The node keeps the GPU for the model's later runs.
    """
    kubectl = model.cluster.kubectl
    run = model.start_submit(data_url, "--promote")
    with ExitStack() as exit_stack:
        pending_pod = run.wait_for_unschedulable_pod()
        exit_stack.enter_context(kubectl.advertise_resource(model.cluster.node_name, model.gpu_resource))

        run.wait_while_running(lambda: run.list_pods("train"), "the train pod")
        checkpoints_url = f"{os.environ['DIPTYCH_CACHE']}/checkpoints"
        run.wait_while_running(lambda: list_files(checkpoints_url), "a checkpoint")
        (deleted_pod,) = run.list_pods("train")
        kubectl.run_command("delete", "pod", deleted_pod["metadata"]["name"])
        yield SimpleNamespace(run=run.wait_for_end(), pending_pod=pending_pod, deleted_pod=deleted_pod)


@pytest.fixture(scope="session")
def scheduled_runs(model, data_url, first_training):
    """Two runs of one schedule, on unchanged data and then on more. The schedule is replaced during the second."""

    def create_schedule(cron):
        return diptych.schedule("create", data_url, name=model.name, cron=cron, config=model.config_file)

    def wait_for_scheduled_run(index):
        def list_run_ids():
            return [run.run_id for run in model.list_kubeflow_runs() if run.recurring_run_id == schedule["id"]]

        return PipelineRun(model, wait_until(lambda: list_run_ids()[index:], f"scheduled run {index}", 300)[0])

    schedule = create_schedule("* * * * *")
    try:
        unchanged_run = wait_for_scheduled_run(0)
        # Only the first pod reads the manifest, and the next run cannot start before this one ends.
        unchanged_run.wait_while_running(lambda: unchanged_run.list_pods()[1:], "the second pod")
        model.upload_dataset("current", RECORD_COUNT + ADDED_RECORD_COUNT)
        unchanged_run.wait_for_end()

        changed_run = wait_for_scheduled_run(1)
        changed_run.wait_while_running(
            lambda: any(count_gpus(pod, model.gpu_resource) for pod in changed_run.list_pods()), "a GPU pod"
        )
        replacement = create_schedule("0 0 29 2 *")
        assert changed_run.get_state() is None
        changed_run.wait_for_end()
    finally:
        diptych.schedule("remove", name=model.name, config=model.config_file)
    return SimpleNamespace(unchanged=unchanged_run, changed=changed_run, original=schedule, replacement=replacement)
