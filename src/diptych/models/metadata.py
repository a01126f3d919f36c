"""The contents of model.json. This module does not import torch."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from diptych.data.records import Kind
from diptych.encoders.specs import add_decoder_version, add_pad_token_id
from diptych.utils.documents import Document, DocumentFormat


def _disable_descriptors(document: Document) -> Document:
    """Migrate a model whose index has no descriptors. Records that are added to that index must have none either."""
    return {"has_descriptors": False, **document}


MODEL_FORMAT = DocumentFormat("model.json", [add_pad_token_id, add_decoder_version, _disable_descriptors])


class ModelMetadata(BaseModel):
    """Everything but the tensors that is needed to load a model. Extra keys are `EncoderSet.to_metadata()`."""

    model_config = ConfigDict(frozen=True, extra="allow")

    kind: Kind
    settings: dict[str, Any]
    """The config section named after `kind`."""
    input_dims: dict[str, int] = Field(alias="widths")
    """The argument of `ModelSpec.build_network`."""
    curves: dict[str, list[float]]
    """The loss terms and the validation score, per epoch."""
    validation: dict[str, int | float]
    """The train step's metrics."""
    dimensions: int
    """The length of an embedding."""
    match_threshold: float
    """The largest distance at which a text and images are reported as a match."""
    has_descriptors: bool = True
    """Whether the model's index states include descriptors."""

    @property
    def encoder_metadata(self) -> dict[str, Any]:
        """The argument of `EncoderSet.from_metadata`."""
        return self.model_extra or {}

    def save(self, model_directory: Path) -> None:
        MODEL_FORMAT.write(model_directory, self.model_dump(by_alias=True))

    @classmethod
    def load(cls, model_directory: Path) -> "ModelMetadata":
        return cls.model_validate(MODEL_FORMAT.read(model_directory))
