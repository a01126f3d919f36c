"""The cluster config: where steps run, and with which resources. KFP validates almost none of these values."""

import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from diptych import __version__
from diptych.config.base import Section

LOCAL_IMAGE = f"localhost/diptych:{__version__}"
STEP_USER = 10001
_OPTIONAL_SECRET_VARIABLES = (
    "MLFLOW_TRACKING_USERNAME",
    "MLFLOW_TRACKING_PASSWORD",
    "MLFLOW_TRACKING_TOKEN",
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "HF_TOKEN",
    "DIPTYCH_WEBHOOK",
)


def _build_pattern_validator(pattern: str, expected: str) -> AfterValidator:
    def check_pattern(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"expected {expected}")
        return text

    return AfterValidator(check_pattern)


_DNS_NAME = r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?"
_LABEL_NAME = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_CoercedString = Annotated[str, Field(coerce_numbers_to_str=True)]
Name = Annotated[
    str, _build_pattern_validator(_DNS_NAME, "a Kubernetes name: lower-case letters, digits, dashes and dots")
]
LabelKey = Annotated[
    str, _build_pattern_validator(f"({_DNS_NAME}/)?{_LABEL_NAME}", "a label's key, such as example.com/pool")
]
LabelValue = Annotated[
    _CoercedString,
    _build_pattern_validator(f"({_LABEL_NAME})?", "a label's value: up to 63 letters, digits, dashes and dots"),
]
Cores = Annotated[
    _CoercedString, _build_pattern_validator(r"(?=.*[1-9])(\d+(\.\d+)?|\d+m)", "a number of cores, such as 2 or 500m")
]
Size = Annotated[
    _CoercedString, _build_pattern_validator(r"[1-9]\d*[MGT]i?", "a size with its unit, such as 512Mi or 16Gi")
]
Variable = Annotated[str, _build_pattern_validator(r"[A-Za-z_]\w*", "the name of an environment variable")]
Image = Annotated[
    str, _build_pattern_validator(r"[a-z0-9][\w.:/-]*(:\w[\w.-]*|@sha256:[0-9a-f]{64})", "NAME:TAG or NAME@DIGEST")
]
Address = Annotated[str, _build_pattern_validator(r"https?://[^\s/@]+(/\S*)?", "an http(s) URL without credentials")]


class Toleration(Section):
    key: LabelKey
    """The taint's key."""
    value: LabelValue | None = None
    """The taint's value. Unset, any value is tolerated."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    """The taint's effect. Unset, any effect is tolerated."""

    def to_kubernetes(self) -> dict[str, str]:
        return {"operator": "Exists" if self.value is None else "Equal", **self.model_dump(exclude_none=True)}


class Pod(Section):
    """Overrides of a step's resources. An unset field keeps its inherited value."""

    cpu: Cores | None = None
    """Cores requested: 2, or 4 on a GPU step."""
    memory: Size | None = None
    """Memory, as request and limit: 8Gi, or 16Gi on a GPU step."""
    shm: Size | None = None
    """The size of /dev/shm, which counts against memory: 1Gi."""
    gpus: int | None = Field(None, ge=0, le=64)
    """GPUs: none, or one on a GPU step."""
    gpu_type: (
        Annotated[
            str, _build_pattern_validator(f"{_DNS_NAME}/{_LABEL_NAME}", "a resource name, such as nvidia.com/gpu")
        ]
        | None
    ) = None
    """The GPU's resource name: nvidia.com/gpu. Select a GPU model with node_selector."""
    node_selector: dict[LabelKey, LabelValue] | None = None
    """Labels that the node must have."""
    tolerations: tuple[Toleration, ...] | None = None
    """Taints that the pod tolerates."""
    retries: int | None = Field(None, ge=0, le=100)
    """Retries after a failure or a preemption: 2."""
    timeout_minutes: int | None = Field(None, ge=1)
    """The timeout of one attempt: 1440."""


class Resources(NamedTuple):
    """A pod's resources, with all overrides applied."""

    cpu: str = "2"
    memory: str = "8Gi"
    shm: str = "1Gi"
    gpus: int = 0
    gpu_type: str = "nvidia.com/gpu"
    node_selector: Mapping[str, str] = MappingProxyType({})
    tolerations: tuple[Toleration, ...] = ()
    retries: int = 2
    timeout_minutes: int = 1440

    def apply_overrides(self, overrides: Pod) -> "Resources":
        return self._replace(**{key: value for key, value in overrides if value is not None})


_GPU_DEFAULTS = Resources(cpu="4", memory="16Gi", gpus=1)


class SecretKeyReference(NamedTuple):
    """The fields of a Kubernetes `secretKeyRef`."""

    name: str
    key: str
    optional: bool


class ClusterConfig(Section):
    endpoint: Address | None = None
    """The Kubeflow Pipelines API. Unset, KF_PIPELINES_ENDPOINT is used."""
    namespace: Name | None = None
    """The namespace of runs and schedules, on a multi-user Kubeflow."""
    service_account: Name | None = None
    """The service account of every pod. Unset, Kubeflow chooses."""
    pipeline_root: (
        Annotated[str, _build_pattern_validator(r"(s3|gs|minio)://\S+", "an s3://, gs:// or minio:// address")] | None
    ) = None
    """Where Kubeflow stores the steps' artifacts. Unset, Kubeflow's default."""
    image: Image = LOCAL_IMAGE
    """The step image."""
    cpu_image: Image | None = None
    """The image of pods without a GPU, built from the same commit without CUDA. Unset, `image` is used."""
    image_pull_secrets: tuple[Name, ...] = ()
    """Secrets with credentials for the image's registry."""
    tracking_uri: Address = "http://mlflow:5000"
    """The MLflow server's URL, as seen from the pods."""
    cache: (
        Annotated[str, _build_pattern_validator(r"(\w+://|/)\S+", "an object-store URL, or a path on a volume")] | None
    ) = None
    """The feature cache and the checkpoints, shared by all pods. `submit` and `schedule` require it."""
    env: dict[Variable, _CoercedString] = Field(default_factory=dict)
    """Non-secret environment variables for every pod, such as AWS_ENDPOINT_URL or HF_ENDPOINT. They are logged."""
    secret: Name = "diptych"
    """The Secret that gives pods DIPTYCH_GROUP_SECRET, and any MLflow, AWS, Hugging Face and webhook variables."""
    signing_secret: Name | None = None
    """A Secret whose `key.pem` signs versions and the promotion log."""
    secrets: dict[Variable, Annotated[str, _build_pattern_validator(rf"{_DNS_NAME}/[\w.-]+", "SECRET/KEY")]] = Field(
        default_factory=dict
    )
    """Additional environment variables, each from a SECRET/KEY that must exist."""
    volumes: dict[Name, Annotated[str, _build_pattern_validator(r"/[^\s:]+", "an absolute path")]] = Field(
        default_factory=dict
    )
    """Persistent volume claims, each with the path to mount it at: for encoders or data."""
    pod: Pod = Pod()
    """Resources for every step."""
    gpu_pod: Pod = Pod()
    """Resources for features, classifier and train, and for export and gate when they run a tuned backbone."""
    steps: dict[str, Pod] = Field(default_factory=dict)
    """Resources for individual steps, by name."""
    feature_shards: int = Field(1, ge=1, le=64)
    """Pods that fill the feature cache in parallel."""
    processes: int | None = Field(None, ge=1, le=64)
    """Training processes on each node. Unset, one per GPU on a cluster and one on this machine."""
    nodes: int = Field(1, ge=1, le=64)
    """Training nodes. With more than one, classifier and train run as Kubeflow Trainer jobs."""
    trainer_runtime: Name = "torch-distributed"
    """The ClusterTrainingRuntime of those jobs."""

    @field_validator("env")
    @classmethod
    def _reject_secrets(cls, env: dict[str, str]) -> dict[str, str]:
        for name, value in env.items():
            if re.search("(PASSWORD|SECRET|TOKEN|KEY|WEBHOOK)$", name.upper()) or re.search("://[^/]*@", value):
                raise ValueError(f"{name} looks like a secret, and the config is logged. Use cluster.secrets")
        return env

    @model_validator(mode="after")
    def _require_shared_cache(self) -> Self:
        if self.nodes > 1 and not self.cache:
            raise ValueError("cluster.nodes > 1 requires cluster.cache, through which the nodes exchange files")
        return self

    def resolve_resources(self, step_name: str, *, gpu: bool, distributed: bool = False) -> Resources:
        """Return the defaults, overridden in order by `pod`, by `gpu_pod` if `gpu` is true, and by `steps[step_name]`.

        A step that is not `distributed` gets at most one GPU, unless `steps` sets more.
        """
        if gpu:
            resources = _GPU_DEFAULTS.apply_overrides(self.pod).apply_overrides(self.gpu_pod)
        else:
            resources = Resources().apply_overrides(self.pod)
        if not distributed:
            resources = resources._replace(gpus=min(resources.gpus, 1))
        return resources.apply_overrides(self.steps.get(step_name, Pod()))

    def select_image(self, resources: Resources) -> str:
        """Return the image of a pod with `resources`."""
        return self.image if resources.gpus else self.cpu_image or self.image

    def count_processes(self, step_name: str) -> int:
        """Return the number of processes on each cluster node of the distributed step `step_name`."""
        return self.processes or self.resolve_resources(step_name, gpu=True, distributed=True).gpus or 1

    def get_environment_variables(self) -> dict[str, str]:
        """Return the non-secret environment variables of every pod."""
        cache = {"DIPTYCH_CACHE": self.cache} if self.cache else {}
        return {**self.env, **cache, "MLFLOW_TRACKING_URI": self.tracking_uri}

    def get_secret_variables(self) -> dict[str, SecretKeyReference]:
        """Return the source of each environment variable that pods read from a Kubernetes Secret."""
        references = {
            variable: SecretKeyReference(self.secret, variable, optional=True)
            for variable in _OPTIONAL_SECRET_VARIABLES
            if variable not in self.env
        }
        # Without it, each pod would generate its own secret, and no group could be traced or withdrawn.
        references["DIPTYCH_GROUP_SECRET"] = SecretKeyReference(self.secret, "DIPTYCH_GROUP_SECRET", optional=False)
        for variable, source in self.secrets.items():
            secret_name, _, key = source.partition("/")
            references[variable] = SecretKeyReference(secret_name, key, optional=False)
        return references
