from pathlib import Path

import pytest
import yaml
from support.fake_servers import check_train_job

import diptych
from diptych.config import Config
from diptych.config.loading import resolve_config
from diptych.errors import InputError
from diptych.execution.specs import STEP_SPECS
from diptych.execution.train_job import build_train_job
from diptych.pipelines.retraining import serialize_settings

PIPELINES_DIRECTORY = Path(__file__).parents[2] / "pipelines"
EXAMPLE_CONFIG = PIPELINES_DIRECTORY / "cluster.example.yaml"


@pytest.fixture
def compile_pipeline(tmp_path):
    def compile_with_overrides(*overrides, config=None):
        diptych.compile(tmp_path / "pipeline.yaml", config=config, overrides=overrides)
        spec, platform = yaml.safe_load_all((tmp_path / "pipeline.yaml").read_text())
        pods = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]
        graphs = [part["dag"] for part in (spec["root"], *spec["components"].values()) if "dag" in part]
        tasks = {name: task for graph in graphs for name, task in graph["tasks"].items()}
        return {
            name.removeprefix("exec-"): executor["container"] | pods[name] | tasks[name.removeprefix("exec-")]
            for name, executor in spec["deploymentSpec"]["executors"].items()
        }

    return compile_with_overrides


def get_gpu_requests(steps):
    accelerators = {name: step["resources"].get("accelerator") for name, step in steps.items()}
    return {
        name: (accelerator["resourceType"], int(accelerator["resourceCount"]))
        for name, accelerator in accelerators.items()
        if accelerator
    }


def get_constant_input(step, name):
    return step["inputs"]["parameters"][name]["runtimeValue"]["constant"]


def test_committed_pipeline_is_up_to_date(tmp_path):
    diptych.compile(tmp_path / "fresh.yaml")
    is_stale = (tmp_path / "fresh.yaml").read_text() != (PIPELINES_DIRECTORY / "compiled.yaml").read_text()
    assert not is_stale, "Run `diptych compile --out pipelines/compiled.yaml`."


def test_no_pod_runs_pip_runs_as_root_or_uses_the_kfp_cache(compile_pipeline):
    steps = compile_pipeline()
    assert steps.keys() == STEP_SPECS.keys() - {"promote"} | {
        "reuse",
        "reject",
        "report-refusal",
        "report-refusal-2",
        "close",
    }
    for step in steps.values():
        assert "pip" not in " ".join(step["command"]).split()
        assert not step["cachingOptions"].get("enableCache")
        assert step["taskInfo"]["name"][0].isupper()
        assert step["securityContext"]["runAsNonRoot"]
        assert [(mount["mountPath"], mount["medium"]) for mount in step["emptyDirMounts"]] == [("/dev/shm", "Memory")]


def test_only_gpu_steps_request_gpus(compile_pipeline):
    one_gpu = ("nvidia.com/gpu", 1)
    assert get_gpu_requests(compile_pipeline()) == dict.fromkeys(["features", "classifier", "train"], one_gpu)
    for override in "classifier.tuned_stages=1", "tuning.layers=1":
        assert get_gpu_requests(compile_pipeline(override)) == dict.fromkeys(
            ["features", "classifier", "train", "export", "gate"], one_gpu
        )
    assert get_gpu_requests(compile_pipeline("cluster.gpu_pod.gpus=0")) == {}
    multi_gpu_steps = compile_pipeline("cluster.gpu_pod={gpus: 4, gpu_type: amd.com/gpu}")
    assert (get_gpu_requests(multi_gpu_steps)["train"], get_gpu_requests(multi_gpu_steps)["features"]) == (
        ("amd.com/gpu", 4),
        ("amd.com/gpu", 1),
    )
    assert get_constant_input(multi_gpu_steps["train"], "process_count") == 4


def test_cluster_config_is_applied_to_the_right_pods(compile_pipeline):
    steps = compile_pipeline(
        "cluster.secrets.AZURE_KEY=azure/key",
        "cluster.signing_secret=signer",
        "cluster.steps.gate={retries: 5, timeout_minutes: 10}",
        config=EXAMPLE_CONFIG,
    )
    train = steps["train"]
    validate = steps["validate"]
    gate = steps["gate"]
    assert (train["image"], gate["image"]) == tuple(
        f"registry.example.com/{name}:0.1.0" for name in ("diptych", "diptych-cpu")
    )
    assert (train["resources"]["resourceMemoryLimit"], validate["resources"]["resourceMemoryLimit"]) == ("32Gi", "8Gi")
    assert train["nodeSelector"]["labels"] == {"nvidia.com/gpu.product": "NVIDIA-L4"}
    assert train["tolerations"] == [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]
    assert "nodeSelector" not in validate
    assert (gate["retryPolicy"]["maxRetryCount"], int(gate["activeDeadlineSeconds"])) == (5, 600)
    assert {"name": "DIPTYCH_CACHE", "value": "s3://imaging/diptych/cache"} in validate["env"]
    assert validate["pvcMount"][0]["mountPath"] == "/encoders"
    required = {
        key["envVar"] for secret in validate["secretAsEnv"] if not secret.get("optional") for key in secret["keyToEnv"]
    }
    assert required == {"AZURE_KEY", "DIPTYCH_GROUP_SECRET"}
    assert "secretAsVolume" in gate and "secretAsVolume" not in train


def test_retry_policy_is_always_and_max_duration_covers_all_attempts(compile_pipeline):
    steps = compile_pipeline()
    policy = steps["train"]["retryPolicy"]
    assert policy["policy"] == "POLICY_ALWAYS"
    attempt_seconds = int(steps["train"]["activeDeadlineSeconds"]) + int(policy["backoffDuration"][:-1])
    assert int(policy["backoffMaxDuration"][:-1]) > (policy["maxRetryCount"] + 1) * attempt_seconds
    assert "retryPolicy" not in steps["reject"]


def test_only_pods_with_a_gpu_use_the_cuda_image(compile_pipeline):
    steps = compile_pipeline("cluster.image=example.com/cuda:1", "cluster.cpu_image=example.com/cpu:1")
    assert {name for name, step in steps.items() if step["image"] == "example.com/cuda:1"} == set(
        get_gpu_requests(steps)
    )
    assert steps["reuse"]["image"] == "example.com/cpu:1"
    for step in steps.values():
        assert {"name": "DIPTYCH_IMAGE", "value": step["image"]} in step["env"]


def test_pods_receive_no_variable_that_the_mlflow_plugin_sets(compile_pipeline):
    step = compile_pipeline()["validate"]
    names = [variable["name"] for variable in step["env"]]
    names += [key["envVar"] for secret in step["secretAsEnv"] for key in secret["keyToEnv"]]
    assert {"DIPTYCH_MLFLOW_TRACKING_URI", "DIPTYCH_MLFLOW_TRACKING_PASSWORD"} < set(names)
    assert not [name for name in names if name.startswith("MLFLOW_")]


@pytest.mark.parametrize(
    ("override", "message"),
    [("cluster.processes=2", "one GPU per process"), ("cluster.steps.trian={cpu: 1}", "trian is not a step")],
)
def test_inconsistent_resources_are_rejected(compile_pipeline, override, message):
    with pytest.raises(InputError, match=message):
        compile_pipeline(override)


def test_settings_contain_nothing_that_kubeflow_substitutes():
    config = Config(cluster={"env": {"NOTE": "$(AWS_SECRET_ACCESS_KEY) $$ {{{workflow.name}} [[[Index]] \\$("}})
    settings = serialize_settings(config)
    assert not any(sequence in settings for sequence in ("$(", "$$", "{{", "[[Index"))
    assert Config.model_validate_json(settings) == config


def test_features_step_depends_on_every_shard(compile_pipeline):
    steps = compile_pipeline(config=EXAMPLE_CONFIG)
    shards = {
        name: get_constant_input(step, "shard_index")
        for name, step in steps.items()
        if name.startswith("features-shard")
    }
    assert sorted(shards.values()) == [0, 1, 2, 3]
    assert shards.keys() < set(steps["features"]["dependentTasks"])


def test_multi_node_training_requests_gpus_in_the_train_job(compile_pipeline, monkeypatch):
    monkeypatch.setenv("KFP_POD_NAME", "launcher")
    monkeypatch.setenv("KFP_POD_UID", "uid-1")
    steps = compile_pipeline("cluster.nodes=3", config=EXAMPLE_CONFIG)
    assert not get_gpu_requests(steps).keys() & {"classifier", "train"}
    assert (get_constant_input(steps["train"], "node_count"), get_constant_input(steps["train"], "process_count")) == (
        3,
        2,
    )

    job = build_train_job(
        "name", ["torchrun"], resolve_config(file=EXAMPLE_CONFIG).cluster, "train", process_count=2, node_count=3
    )
    check_train_job(job)
    assert job["spec"]["trainer"]["resourcesPerNode"]["limits"] == {"memory": "32Gi", "nvidia.com/gpu": "2"}
    assert "NVIDIA-L4" in str(job["spec"]["runtimePatches"])
    assert "'labels': {'sidecar.istio.io/inject': 'false'}" in str(job["spec"]["runtimePatches"])
    assert job["metadata"]["ownerReferences"] == [
        {"apiVersion": "v1", "kind": "Pod", "name": "launcher", "uid": "uid-1"}
    ]


def test_kubernetes_format_contains_the_same_pipeline(tmp_path):
    diptych.compile(tmp_path / "spec.yaml", config=EXAMPLE_CONFIG)
    diptych.compile(tmp_path / "native.yaml", config=EXAMPLE_CONFIG, format="kubernetes")
    spec, platform = yaml.safe_load_all((tmp_path / "spec.yaml").read_text())
    pipeline, version = yaml.safe_load_all((tmp_path / "native.yaml").read_text())
    assert (pipeline["kind"], version["kind"]) == ("Pipeline", "PipelineVersion")
    assert (version["spec"]["pipelineSpec"], version["spec"]["platformSpec"]) == (spec, platform)
    assert version["metadata"]["namespace"] == "imaging"
