"""The pipeline of `diptych preflight`: one pod like the validate step's, then one like the train step's."""

from kfp import dsl

from diptych import __version__
from diptych.components.preflight import preflight
from diptych.config import Config
from diptych.config.cluster import Resources
from diptych.pipelines.pods import TaskConfigurator

GPU_TASK_NAME = "preflight-2"
"""The name that KFP's compiler gives to the second task."""


def resolve_gpu_resources(config: Config) -> Resources:
    """Return the resources of the pod that checks the GPUs. It is omitted if `gpus` is 0."""
    return config.cluster.resolve_resources("train", gpu=True, distributed=True)._replace(retries=0)


def build_preflight_pipeline(config: Config) -> dsl.base_component.BaseComponent:
    """Build the KFP pipeline."""
    configurator = TaskConfigurator(config, on_cluster=True)
    configurator.get_distribution_arguments("train")  # Raises InputError if the processes outnumber the GPUs.
    cpu_resources = config.cluster.resolve_resources("validate", gpu=False)._replace(retries=0)
    gpu_resources = resolve_gpu_resources(config)

    @dsl.pipeline(name="diptych-preflight", description="Check that this cluster can run Diptych.")
    def checks(settings: str, data: str = "") -> None:
        arguments = {
            "job_id": dsl.PIPELINE_JOB_ID_PLACEHOLDER,
            "settings": settings,
            "client_version": __version__,
            "data": data,
        }
        cpu_task = preflight(**arguments, gpu_count=0)
        configurator.configure_task(cpu_task, "Check a CPU pod", cpu_resources, sign=True)
        if gpu_resources.gpus:
            gpu_task = preflight(**arguments, gpu_count=gpu_resources.gpus, code_digest=cpu_task.outputs["Output"])
            configurator.configure_task(gpu_task, "Check a GPU pod", gpu_resources)

    return checks
