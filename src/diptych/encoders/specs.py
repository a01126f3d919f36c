"""The table of pretrained encoders. This module does not import torch, so that a reused step stays fast.

To add an encoder, subclass `Encoder` or `ImageEncoder` in a new module, add its spec to `ENCODER_SPECS`, and add a
field named after its `role` to `EncodersConfig`. It is then pinned, cached and bundled, and the networks take its
outputs as inputs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import get_args

from diptych.config import Config
from diptych.data.records import Kind, Modality
from diptych.errors import InputError
from diptych.utils.documents import Document, DocumentFormat

WEIGHTS_FILE = "model.safetensors"


def add_pad_token_id(document: Document) -> Document:
    """Migrate a document that includes encoder metadata. Format 1 padded with id 0, whatever the tokenizer declared."""
    return {"pad_token_id": 0, **document}


def add_decoder_version(document: Document) -> Document:
    """Migrate a document that includes encoder metadata, from before the image decoder had versions."""
    return {"decoder_version": 1, **document}


FEATURES_FORMAT = DocumentFormat("features.json", [add_decoder_version])
"""The features step's output: `EncoderSet.to_metadata()`."""


@dataclass(frozen=True)
class EncoderOutput:
    """One named feature of an encoder, with one vector per image or sentence.

    Args:
        name: The feature's key in a `FeatureBatch`. An image and a text output may share a name only if their
            dimensions are equal.
        start: The feature is `encoded[:, start:stop]`, flattened to (N, D).
        stop: See `start`.
        kinds: The model kinds that use the feature.
        is_network_input: If false, only score fusion reads the feature.
    """

    name: str
    start: int | None = None
    stop: int | None = None
    kinds: tuple[Kind, ...] = get_args(Kind)
    is_network_input: bool = True


@dataclass(frozen=True)
class EncoderSpec:
    """An encoder's static metadata, available without importing its class.

    Args:
        name: The encoder's key in an `EncoderSet`. It equals the class's `name`.
        role: The field of `EncodersConfig` that names the checkpoint. Several encoders may share one checkpoint.
        modality: An image encoder takes `AugmentedImage` items. A text encoder that has `outputs` takes strings.
        factory: The `Encoder` subclass, as "module:Class".
        required_files: The checkpoint's files that are downloaded, hashed and bundled.
        outputs: The features that `EncoderSet.compute_outputs` returns.
        is_enabled: Whether a model with this config and kind uses the encoder. A null `role` field also disables it.
    """

    name: str
    role: str
    modality: Modality
    factory: str
    required_files: tuple[str, ...]
    outputs: tuple[EncoderOutput, ...] = ()
    is_enabled: Callable[[Config, Kind], bool] = lambda config, kind: True


_SIGLIP_FILES = ("config.json", WEIGHTS_FILE, "tokenizer.json", "preprocessor_config.json")

# A network concatenates its inputs in this order, so append new specs: reordering would break stored models.
ENCODER_SPECS = [
    # No outputs: the classifier turns the trunk's features into `resnet` and `logits`.
    EncoderSpec(
        name="resnet",
        role="resnet",
        modality="images",
        factory="diptych.encoders.resnet:ResNetTrunk",
        required_files=("config.json", WEIGHTS_FILE),
    ),
    EncoderSpec(
        name="siglip-images",
        role="siglip",
        modality="images",
        factory="diptych.encoders.siglip:SiglipImageEncoder",
        required_files=_SIGLIP_FILES,
        outputs=(
            EncoderOutput("siglip", stop=1),
            EncoderOutput("patches", start=1, stop=2, kinds=("report",)),
            # These statistics have more dimensions than all other inputs together, and would dominate the network.
            EncoderOutput("texture", start=2, kinds=("report",), is_network_input=False),
        ),
    ),
    EncoderSpec(
        name="siglip-texts",
        role="siglip",
        modality="texts",
        factory="diptych.encoders.siglip:SiglipTextEncoder",
        required_files=_SIGLIP_FILES,
        outputs=(EncoderOutput("siglip"),),
    ),
    # No outputs: the procedure model reads it as graph nodes.
    EncoderSpec(
        name="bert",
        role="bert",
        modality="texts",
        factory="diptych.encoders.bert:BertEncoder",
        required_files=("config.json", WEIGHTS_FILE, "tokenizer.json"),
        is_enabled=lambda config, kind: kind == "procedure" and config.procedure.nodes == "bert",
    ),
]


def list_roles() -> list[str]:
    """Return the fields of `EncodersConfig` that name a checkpoint."""
    return list(dict.fromkeys(spec.role for spec in ENCODER_SPECS))


def list_required_files(role: str) -> list[str]:
    """Return the checkpoint files that the encoders of `role` read. Raises InputError if no spec has that role."""
    file_names = [name for spec in ENCODER_SPECS if spec.role == role for name in spec.required_files]
    if not file_names:
        raise InputError(f"The model uses the encoder {role!r}, which this release does not have. Upgrade Diptych.")
    return list(dict.fromkeys(file_names))


def list_network_inputs(modality: Modality) -> list[str]:
    """Return the names of all encoder outputs of `modality` that a network may take, in concatenation order."""
    outputs = [output for spec in ENCODER_SPECS if spec.modality == modality for output in spec.outputs]
    return [output.name for output in outputs if output.is_network_input]
