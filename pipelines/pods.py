"""Each task's name, image, resources, secrets and retries, from the cluster config."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from kfp import dsl

from diptych.config import Config
from diptych.config.cluster import STEP_USER, Resources
from diptych.errors import InputError
from diptych.execution.specs import TASK_SPECS, StepSpec
from diptych.execution.task import get_pod_variable_name
from diptych.tracking.provenance import IMAGE_VARIABLE

_SIGNING_KEY_DIRECTORY = "/etc/diptych/signing"
# Argo counts this from the start of the first attempt, and kills a retry when it expires. KFP's default is 1 h.
_RETRY_WINDOW = f"{365 * 24}h"


@dataclass(frozen=True)
class TaskConfigurator:
    """Applies `config.cluster` to KFP tasks. Pod settings are applied only if `on_cluster` is true.

    Args:
        environment: Per-request environment variables for every pod. They are not part of the config.

    Raises:
        InputError: `cluster.steps` names an unknown step.
    """

    config: Config
    on_cluster: bool
    environment: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if unknown_names := sorted(self.config.cluster.steps.keys() - TASK_SPECS.keys()):
            raise InputError(f"cluster.steps.{unknown_names[0]} is not a step. Use {', '.join(TASK_SPECS)}.")

    def configure_step(self, step_name: str, task: dsl.PipelineTask, title_suffix: str = "") -> dsl.PipelineTask:
        """Configure `task` as the step `step_name`, and return it."""
        spec = TASK_SPECS[step_name]
        return self.configure_task(
            task, spec.title + title_suffix, self.resolve_resources(spec), sign=spec.uses_signing_key
        )

    def configure_reporting_task(self, task: dsl.PipelineTask, title: str, *, retry: bool = True) -> dsl.PipelineTask:
        """Configure a task that only reports, and so must be schedulable even if the steps are not."""
        resources = self.config.cluster.resolve_resources("", gpu=False)._replace(cpu="250m", memory="1Gi", gpus=0)
        return self.configure_task(task, title, resources if retry else resources._replace(retries=0))

    def configure_task(
        self, task: dsl.PipelineTask, title: str, resources: Resources, *, sign: bool = False
    ) -> dsl.PipelineTask:
        """Configure `task`, and return it. If `sign` is true, its pod mounts the signing key."""
        image = self.config.cluster.select_image(resources)
        # KFP's cache does not hash content, so it would return stale results. It is disabled per task because a
        # recurring run can drop the pipeline-level option.
        task.set_caching_options(False)
        task.set_container_image(image)
        if self.on_cluster:
            task.set_display_name(title)
            self._set_resources(task, resources)
            self._set_environment(task, image, sign)
        return task

    def get_distribution_arguments(self, step_name: str) -> dict[str, int]:
        """Return the `process_count` and `node_count` arguments of a distributed step's component.

        Raises:
            InputError: The step's pod has GPUs, but fewer than `cluster.processes`.
        """
        cluster = self.config.cluster
        if not self.on_cluster:
            return {"process_count": cluster.processes or 1, "node_count": cluster.nodes}
        process_count = cluster.count_processes(step_name)
        gpu_count = cluster.resolve_resources(step_name, gpu=True, distributed=True).gpus
        if 0 < gpu_count < process_count:
            raise InputError(
                f"cluster.processes={process_count} needs one GPU per process, and the {step_name} pod has "
                f"{gpu_count}. Set cluster.gpu_pod.gpus={process_count}, or unset cluster.processes."
            )
        return {"process_count": process_count, "node_count": cluster.nodes}

    def resolve_resources(self, spec: StepSpec) -> Resources:
        """Return the resources of the pod that KFP creates for the step."""
        cluster = self.config.cluster
        resources = cluster.resolve_resources(
            spec.name, gpu=spec.uses_gpu(self.config), distributed=spec.is_distributed
        )
        if spec.is_distributed and cluster.nodes > 1:  # This pod only polls the TrainJob, whose pods have the GPUs.
            launcher_resources = cluster.resolve_resources("", gpu=False)
            return launcher_resources._replace(retries=resources.retries, timeout_minutes=resources.timeout_minutes)
        return resources

    def _set_resources(self, task: dsl.PipelineTask, resources: Resources) -> None:
        from kfp import kubernetes

        cluster = self.config.cluster
        task.set_cpu_request(resources.cpu).set_memory_request(resources.memory).set_memory_limit(resources.memory)
        if resources.gpus:
            task.set_accelerator_type(resources.gpu_type).set_accelerator_limit(resources.gpus)
        if resources.retries:
            # Argo's other policies retry either a crash or a deleted pod, but not both.
            task.set_retry(
                resources.retries,
                backoff_duration="30s",
                backoff_factor=1,
                backoff_max_duration=_RETRY_WINDOW,
                policy="Always",
            )
        kubernetes.set_timeout(task, resources.timeout_minutes * 60)
        kubernetes.set_security_context(task, run_as_user=STEP_USER, run_as_non_root=True)
        kubernetes.empty_dir_mount(task, "shm", "/dev/shm", medium="Memory", size_limit=resources.shm)
        for key, value in resources.node_selector.items():
            kubernetes.add_node_selector(task, key, value)
        for toleration in resources.tolerations:
            kubernetes.add_toleration(task, **toleration.to_kubernetes())
        for claim, path in cluster.volumes.items():
            kubernetes.mount_pvc(task, claim, path)
        if cluster.image_pull_secrets:
            kubernetes.set_image_pull_secrets(task, list(cluster.image_pull_secrets))

    def _set_environment(self, task: dsl.PipelineTask, image: str, sign: bool) -> None:
        from kfp import kubernetes

        cluster = self.config.cluster
        for variable, value in {
            **cluster.get_environment_variables(),
            **self.environment,
            IMAGE_VARIABLE: image,
        }.items():
            task.set_env_variable(get_pod_variable_name(variable), value)
        if cluster.signing_secret and sign:
            kubernetes.use_secret_as_volume(task, cluster.signing_secret, _SIGNING_KEY_DIRECTORY)
            task.set_env_variable("DIPTYCH_SIGNING_KEY", f"{_SIGNING_KEY_DIRECTORY}/key.pem")
        variables_by_secret: dict[tuple[str, bool], dict[str, str]] = defaultdict(dict)
        for variable, reference in cluster.get_secret_variables().items():
            variables_by_secret[reference.name, reference.optional][reference.key] = get_pod_variable_name(variable)
        for (secret_name, optional), variables_by_key in variables_by_secret.items():
            kubernetes.use_secret_as_env(task, secret_name, variables_by_key, optional)
