"""The table of pipeline steps. This module does not import torch, so that a reused step stays fast.

To add a step, write its function in `training/steps`, its spec here, and its KFP component in `components`.
"""

from collections.abc import Callable
from dataclasses import dataclass

from diptych.config import Config
from diptych.data.records import Kind
from diptych.encoders.sources import get_encoder_identity
from diptych.text.lexicon import read_lexicon_file
from diptych.utils.files import hash_json


@dataclass(frozen=True)
class StepSpec:
    """How a pipeline step is called, cached, scheduled and registered.

    Args:
        name: The name of the step's KFP component, MLflow run and `cluster.steps` entry.
        title: The task's name in Kubeflow's web interface.
        entry_point: The function of a cacheable step, as "module:function". It returns a `StepResult`, and receives
            `dataset`, `config`, `output_directory` and the directory of each of `inputs` as keyword arguments.
        inputs: The `output_name` of each earlier step whose output the function reads.
        output_name: The keyword by which later steps receive this step's output directory.
        config_keys: Every config section or dotted key that the output depends on. They are part of the cache key.
        get_external_state: Returns the rest of the cache key: content that can change while the config does not.
        metadata_params: The params of the `StepResult` that are copied to the output artifact's metadata.
        version_directory: Where a registered version keeps a copy of the output. If None, it keeps only the hashes.
        uses_gpu: Whether the step's pod gets the resources of `cluster.gpu_pod`.
        is_distributed: Whether the step can run on several GPUs and nodes.
        is_resumable: Whether the function also receives `checkpoint_location`, a path or URL prefix.
        uses_signing_key: Whether the step's pod mounts `cluster.signing_secret`.
    """

    name: str
    title: str
    entry_point: str | None = None
    inputs: tuple[str, ...] = ()
    output_name: str | None = None
    config_keys: tuple[str, ...] = ()
    get_external_state: Callable[[Config, Kind], object] = lambda config, kind: None
    metadata_params: tuple[str, ...] = ()
    version_directory: str | None = None
    uses_gpu: Callable[[Config], bool] = lambda config: False
    is_distributed: bool = False
    is_resumable: bool = False
    uses_signing_key: bool = False

    @property
    def is_cacheable(self) -> bool:
        return self.entry_point is not None


def _hash_lexicon(config: Config, kind: Kind) -> str | None:
    location = config.vocabulary.lexicon
    return hash_json(read_lexicon_file(location)) if location else None


def _has_finetuned_encoder(config: Config) -> bool:
    """The feature cache holds no outputs of fine-tuned layers, so a step that embeds records must run them."""
    return config.tuned_stages > 0 or config.tuning.layers > 0


_FEATURE_CONFIG_KEYS = ("encoders", "classifier", "procedure.nodes")

_SPECS = (
    StepSpec(
        name="validate",
        title="Validate data",
        output_name="validation",
        version_directory="evidence/validation",
        uses_signing_key=True,
    ),
    StepSpec(
        name="vocabulary",
        title="Build vocabulary",
        entry_point="diptych.training.steps.vocabulary:build_vocabulary",
        output_name="vocabulary",
        config_keys=("seed", "vocabulary"),
        get_external_state=_hash_lexicon,
    ),
    StepSpec(
        name="features",
        title="Extract features",
        entry_point="diptych.training.steps.features:extract_features",
        inputs=("vocabulary",),
        output_name="features",
        config_keys=_FEATURE_CONFIG_KEYS,
        get_external_state=get_encoder_identity,
        uses_gpu=lambda config: True,
    ),
    StepSpec(
        name="classifier",
        title="Train classifier",
        entry_point="diptych.training.steps.classifier:train_classifier",
        inputs=("vocabulary", "features"),
        output_name="classifier",
        config_keys=("seed", *_FEATURE_CONFIG_KEYS),
        metadata_params=("trained",),
        uses_gpu=lambda config: True,
        is_distributed=True,
        is_resumable=True,
    ),
    StepSpec(
        name="train",
        title="Train retrieval model",
        entry_point="diptych.training.steps.train:train_model",
        inputs=("vocabulary", "features", "classifier"),
        output_name="model",
        config_keys=("seed", *_FEATURE_CONFIG_KEYS, "tuning", "report", "procedure", "train"),
        version_directory="model",
        uses_gpu=lambda config: True,
        is_distributed=True,
        is_resumable=True,
    ),
    StepSpec(
        name="export",
        title="Build index",
        entry_point="diptych.training.steps.export:export_index",
        inputs=("model",),
        output_name="export",
        config_keys=("index",),
        version_directory="export",
        uses_gpu=_has_finetuned_encoder,
    ),
    StepSpec(
        name="evaluate",
        title="Evaluate",
        entry_point="diptych.training.steps.evaluate:evaluate_export",
        inputs=("model", "export"),
        output_name="evaluation",
        config_keys=("evaluate",),
        version_directory="evidence/evaluation",
    ),
    StepSpec(name="register", title="Register version", uses_signing_key=True),
    StepSpec(name="gate", title="Gate and promote", uses_gpu=_has_finetuned_encoder, uses_signing_key=True),
    StepSpec(name="promote", title="Promote"),  # It runs in the pod of the gate.
)

STEP_SPECS = {spec.name: spec for spec in _SPECS}
"""All steps by name, in execution order."""

CACHEABLE_SPECS = [spec for spec in _SPECS if spec.is_cacheable]

_AUXILIARY_SPECS = (
    StepSpec(name="reuse", title="Reuse earlier outputs, gate and promote", uses_signing_key=True),
    StepSpec(name="append", title="Append to index, gate and promote", uses_signing_key=True),
)

TASK_SPECS = STEP_SPECS | {spec.name: spec for spec in _AUXILIARY_SPECS}
"""The steps, and the tasks that run several steps in one pod. `cluster.steps` accepts these names."""
