"""One model on the cluster under test: its data, its Kubeflow runs, and their pods and MLflow runs."""

import fnmatch
import json
import subprocess
import sys
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import fsspec
import kfp
from cluster.kubectl import Kubectl, wait_until

from diptych.config.cluster import ClusterConfig
from diptych.data.sample import write_procedure_sample, write_report_sample
from diptych.execution.staging import get_staging_location
from diptych.tracking import pipeline_runs

POD_SCRIPTS_SOURCE = Path(__file__).with_name("pod_scripts.py").read_text()
ENCODERS_MOUNT_PATH = "/encoders"
SAMPLE_WRITERS = {"report": write_report_sample, "procedure": write_procedure_sample}

_TERMINAL_STATES = ("SUCCEEDED", "FAILED", "CANCELED")


@dataclass
class Cluster:
    """The cluster under test. `fixture_name` names the suite's pod, its webhook Service and its encoder volume."""

    config: ClusterConfig
    kubectl: Kubectl
    kubeflow: kfp.Client
    fixture_name: str
    node_name: str

    def build_script_arguments(self, *arguments):
        """Return the kubectl arguments that run a function of pod_scripts.py in the suite's pod."""
        return ["exec", "--stdin", self.fixture_name, "--", "python3", "-c", POD_SCRIPTS_SOURCE, *arguments]


@dataclass
class Model:
    """A registered model's name, with the config file and the storage prefix of its runs."""

    cluster: Cluster
    kind: str
    name: str
    location: str
    directory: Path
    runs: list = field(default_factory=list)

    @property
    def config_file(self):
        return self.directory / "config.yaml"

    @property
    def gpu_resource(self):
        return f"example.com/{self.name}"

    @cached_property
    def experiment_id(self):
        return self.cluster.kubeflow.create_experiment(self.name, namespace=self.cluster.config.namespace).experiment_id

    def upload_dataset(self, dataset_name, record_count):
        """Upload the first `record_count` generated records, and return their URL."""
        directory = SAMPLE_WRITERS[self.kind](self.directory / dataset_name, records=record_count, size=64)
        url = f"{self.location}/{dataset_name}"
        fsspec.url_to_fs(url)[0].put(f"{directory}/", url, recursive=True)
        return url

    def start_submit(self, data_url, *options):
        """Start `diptych submit`, and return the Kubeflow run that it created."""
        known_ids = {run.run_id for run in self.list_kubeflow_runs()}
        command = [Path(sys.executable).with_name("diptych"), "submit", data_url, f"--name={self.name}", "--json"]
        process = subprocess.Popen(
            [*command, f"--config={self.config_file}", *options],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

        def find_new_id():
            has_exited = process.poll() is not None
            new_ids = {run.run_id for run in self.list_kubeflow_runs()} - known_ids
            assert new_ids or not has_exited, process.communicate()
            return next(iter(new_ids), None)

        run = PipelineRun(self, wait_until(find_new_id, "submit to create a run"), process)
        self.runs.append(run)
        return run

    def list_kubeflow_runs(self):
        """Return the model's Kubeflow runs, oldest first."""
        page = self.cluster.kubeflow.list_runs(page_size=100, sort_by="created_at", experiment_id=self.experiment_id)
        return page.runs or []

    def terminate_runs(self):
        """Terminate the runs, and the `submit` processes, that a failed test left behind."""
        for run in self.runs:
            run.process.kill()
        for run in self.list_kubeflow_runs():
            if run.state not in _TERMINAL_STATES:
                self.cluster.kubeflow.terminate_run(run.run_id)


@dataclass
class PipelineRun:
    """A Kubeflow run. `process` is the `diptych submit` that created it, if one did."""

    model: Model
    run_id: str
    process: subprocess.Popen | None = None
    state: str | None = None
    stdout: str = ""
    stderr: str = ""

    @property
    def summary(self):
        return json.loads(self.stdout)

    def get_state(self):
        """Return the run's state if it is terminal, or else None."""
        state = self.model.cluster.kubeflow.get_run(self.run_id).state
        return state if state in _TERMINAL_STATES else None

    def wait_for_end(self):
        """Wait until the run and `process` have ended, and return self."""
        self.state = wait_until(self.get_state, f"the end of run {self.run_id}")
        if self.process:
            self.stdout, self.stderr = self.process.communicate(timeout=300)
        return self

    def wait_while_running(self, get_value, description):
        """Like `wait_until`, but fail as soon as the run has ended."""

        def get_value_or_fail():
            state = self.get_state()
            value = get_value()
            assert value or not state, f"Run {self.run_id} ended as {state} before {description}."
            return value

        return wait_until(get_value_or_fail, description)

    def wait_for_unschedulable_pod(self):
        """Return the first pod that the scheduler rejects for lack of an extended resource."""

        def find_pod():
            pods = self.list_pods()
            return next((pod for pod in pods if "Insufficient example.com/" in get_scheduling_message(pod)), None)

        return self.wait_while_running(find_pod, "an unschedulable pod")

    def list_pods(self, component_name=None):
        """Return the run's task pods, without KFP's driver pods, oldest first."""
        pods = self.model.cluster.kubectl.list_resources("pods", f"pipeline/runid={self.run_id}")
        task_pods = filter(get_component_name, pods)
        return [pod for pod in task_pods if component_name in (None, get_component_name(pod))]

    def read_log(self, pod):
        return self.model.cluster.kubectl.run_command("logs", pod["metadata"]["name"], "--container=main")

    def get_mlflow_run(self):
        (parent,) = pipeline_runs.find_runs(self.model.name, self.run_id)
        return parent

    def list_step_statuses(self):
        """Return (step name, MLflow status) for every attempt at every step."""
        step_runs = pipeline_runs.list_step_runs(self.get_mlflow_run())
        return [(run.data.tags[pipeline_runs.STEP_TAG], run.info.status) for run in step_runs]

    def list_webhook_calls(self):
        cluster = self.model.cluster
        payloads = map(json.loads, cluster.kubectl.run_command("logs", cluster.fixture_name).splitlines())
        mlflow_run_id = self.get_mlflow_run().info.run_id
        # A payload without a run id matches every run of its model.
        return [
            payload
            for payload in payloads
            if payload["name"] == self.model.name and payload.get("run_id") in (None, mlflow_run_id)
        ]

    def assert_finished_without_notification(self):
        assert self.state == "SUCCEEDED", self.stderr
        assert self.get_mlflow_run().info.status == "FINISHED"
        assert self.list_webhook_calls() == []
        assert self.list_staged_files() == []

    def list_artifact_files(self):
        """Return the URLs of the run's files in Kubeflow's pipeline root."""
        return [path for path in list_files(self.model.cluster.config.pipeline_root) if self.run_id in path]

    def read_artifact(self, task_name, artifact_name):
        """Return the text of a task's single-file output, which Kubeflow stores as TASK/UUID/ARTIFACT."""
        (path,) = fnmatch.filter(self.list_artifact_files(), f"*/{self.run_id}/{task_name}/*/{artifact_name}")
        return read_file(path).decode()

    def list_staged_files(self):
        return list_files(get_staging_location(self.run_id))


def list_files(url):
    """Return the URL of each file under `url`."""
    filesystem, path = fsspec.url_to_fs(url, use_listings_cache=False)
    # SeaweedFS lists a directory for a while after its last file is deleted.
    entries = filesystem.find(path, detail=True).values()
    return [filesystem.unstrip_protocol(entry["name"]) for entry in entries if entry["type"] == "file"]


def read_file(url):
    return fsspec.url_to_fs(url)[0].cat_file(url)


def get_main_container(pod):
    return next(container for container in pod["spec"]["containers"] if container["name"] == "main")


def get_component_name(pod):
    """Return the name of the component function that `pod` runs, or None for a driver pod."""
    container = get_main_container(pod)
    arguments = container["command"] + container.get("args", [])
    option = "--function_to_execute"
    return arguments[arguments.index(option) + 1] if option in arguments else None


def count_gpus(pod, resource_name):
    return int(get_main_container(pod)["resources"].get("limits", {}).get(resource_name, 0))


def get_scheduling_message(pod):
    conditions = pod["status"].get("conditions", ())
    return next((condition.get("message", "") for condition in conditions if condition["type"] == "PodScheduled"), "")
