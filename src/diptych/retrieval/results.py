"""The dictionaries that searches and matches return."""

from typing import Any, Literal, NotRequired, TypedDict

from diptych.data.records import MetadataValue, Modality
from diptych.monitoring.outliers import OutlierScore

Direction = Literal["t2i", "i2t", "i2i", "t2t"]
"""The initials of the query's modality and of the hits'."""


class ModelIdentity(TypedDict):
    """The registered model that produced a result."""

    name: str
    version: int | None


class RecordContent(TypedDict):
    """A record's text and image locations, read from the dataset."""

    title: str | None
    text: str | None
    steps: list[str]
    images: list[str]


class SearchHit(TypedDict):
    """One retrieved record."""

    id: str
    score: float
    """The negated distance, so that higher is better."""
    distance: float
    labels: list[str]
    metadata: dict[str, MetadataValue]
    """The record's value of each column of `data.metadata`."""
    explanation: NotRequired[dict[str, Any]]
    """Present with `explain=True`."""
    content: NotRequired[RecordContent | None]
    """Present with `content=True`. None if the dataset no longer has the indexed content."""
    notice: NotRequired[str]
    """Why `content` is None for this record."""


class SearchResult(ModelIdentity):
    """The response to one query."""

    direction: Direction
    reranked: bool
    results: list[SearchHit]
    """In order of increasing distance."""
    next_offset: int | None
    """The `offset` of the next page, or None if this is the last."""
    out_of_distribution: OutlierScore | None
    """None for a search from an indexed record, or if the index has too few held-out records to calibrate on."""
    notice: NotRequired[str]
    """Why `content` is None for all hits."""


class MatchResult(ModelIdentity):
    """Whether a text and a set of images belong to the same record."""

    match: bool
    """True if `distance` is at most `threshold`."""
    distance: float
    threshold: float
    score: float
    """The negated distance."""
    out_of_distribution: dict[Modality, OutlierScore | None]
    """The score of the images and of the text. The threshold is not calibrated for a flagged input."""
    explanation: NotRequired[dict[str, Any]]
    """Present with `explain=True`."""
