"""The record type that every layer shares."""

from dataclasses import dataclass, field
from typing import Literal

Kind = Literal["report", "procedure"]
Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = "train", "val", "test"
Modality = Literal["images", "texts"]
MODALITIES: tuple[Modality, Modality] = "images", "texts"
OTHER_MODALITY: dict[str, Modality] = {"images": "texts", "texts": "images"}
MetadataValue = str | int | float | None
"""None is a missing value. A date is an ISO 8601 string."""


@dataclass(frozen=True, slots=True)
class ImageRef:
    """An image, identified by the SHA-256 of its file."""

    sha256: str
    location: str = ""
    """An absolute path or a URL in object storage. Empty for an upload."""
    content: bytes | None = field(default=None, repr=False, compare=False)
    """The file's bytes, for an upload."""


@dataclass(frozen=True, slots=True)
class Record:
    """Images with their text. A query is a record with only one modality."""

    id: str
    images: tuple[ImageRef, ...] = ()
    text: str | None = None
    steps: tuple[str, ...] = ()
    title: str | None = None
    labels: tuple[str, ...] = ()
    ingredients: tuple[str, ...] = ()
    image_ingredients: tuple[tuple[str, ...] | None, ...] = ()
    """Empty, or one element per image: None for an unlabeled image, () for one that shows no ingredient."""
    group: str | None = None
    split: Split | None = None
    metadata: dict[str, MetadataValue] = field(default_factory=dict, hash=False)
    """The value of each column that `data.metadata` lists."""

    @property
    def passages(self) -> tuple[str, ...]:
        """The steps, or the text as a single passage. The title is not included."""
        return self.steps or ((self.text,) if self.text else ())

    @property
    def full_text(self) -> str:
        """The title and the passages, one per line."""
        return "\n".join([*filter(None, [self.title]), *self.passages])
