"""Request and response bodies of the search API. No field accepts a path or a URL."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from starlette.exceptions import HTTPException
from starlette.responses import Response

from diptych.config.base import Section
from diptych.data.images.decoding import BadImageError, count_pixels
from diptych.data.limits import MAX_NAME_CHARACTERS, MAX_NAMES
from diptych.data.records import MetadataValue, Modality
from diptych.errors import InputError
from diptych.registry.feedback_store import REQUEST_ID_PATTERN
from diptych.retrieval.queries import Query, Text, decode_base64_images
from diptych.server.settings import MAX_OFFSET, MAX_QUERIES, MAX_REQUEST_IMAGES, MAX_REQUEST_PIXELS, MAX_RESULTS

# The constraint also makes pydantic reject lone surrogates.
_Name = Annotated[str, Field(max_length=MAX_NAME_CHARACTERS)]

_EXAMPLE_TEXT = "A hypoechoic nodule in the right lobe."


def _document_examples(*examples: dict[str, Any]) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": list(examples)})


class InputRequest(Section):
    """A text, one record's images, or both."""

    model_config = _document_examples({"text": _EXAMPLE_TEXT}, {"text": _EXAMPLE_TEXT, "images": ["BASE64"]})

    text: str | None = None
    """A report or caption. The procedure model splits it into steps."""
    steps: list[str] | None = None
    """Steps in order, instead of `text`."""
    title: str | None = None
    """The text's title."""
    images: list[str] = Field(default_factory=list)
    """One record's images in order, each a file's bytes in base64."""

    @property
    def text_or_steps(self) -> Text | None:
        if self.text is not None and self.steps is not None:
            raise InputError("Give `text` or `steps`, not both.")
        return self.text if self.steps is None else self.steps


class SearchRequest(InputRequest):
    """A search by a text, by images, or from an indexed record."""

    model_config = _document_examples(
        {"text": _EXAMPLE_TEXT, "k": 5},
        {"images": ["BASE64"], "filter": {"site": ["A", "B"], "date": {"gte": "2024-01-01"}}},
        {"id": "exam-0212", "target": "images", "offset": 10},
    )

    id: _Name | None = None
    """An indexed record to search from, instead of a text or images. It is omitted from the results."""
    target: Modality | None = None
    """The modality of the results. By default the query's other modality, and images for `id`."""
    filter: dict[str, Any] | None = None
    """By metadata column: a value, a list of values, or an object of `eq`, `ne`, `gt`, `gte`, `lt`, `lte`."""
    offset: int = Field(0, ge=0, le=MAX_OFFSET)
    """The number of results to skip: the previous page's `next_offset`."""
    k: int = Field(10, ge=1, le=MAX_RESULTS)
    """The number of results."""
    explain: bool = False
    """Add the predicted classes or ingredients of the query and of each hit."""
    labels: list[str] = Field(default_factory=list, max_length=MAX_NAMES)
    """Only records with any of these labels."""
    max_distance: float | None = None
    """Drop results with a larger distance."""
    content: bool = True
    """Add each hit's text, read from the dataset."""

    def to_query(self, images: list[bytes]) -> Query:
        """Convert to a Query. `images` is the decoded form of `self.images`, from `decode_uploads`."""
        return Query.from_arguments(
            self.text_or_steps,
            self.title,
            images,
            self.k,
            self.explain,
            self.labels,
            self.max_distance,
            where=self.filter,
            target=self.target,
            id=self.id,
            offset=self.offset,
        )


class BatchSearchRequest(Section):
    model_config = _document_examples({"queries": [{"text": _EXAMPLE_TEXT}, {"id": "exam-0212"}]})

    queries: list[SearchRequest] = Field(min_length=1, max_length=MAX_QUERIES)
    """Each is a body for /search. All are served by the same version."""


class FeedbackQuery(SearchRequest):
    """The body of the search that was judged."""

    group: _Name | None = None
    """The patient or source of the query, so that withdrawing that group also covers this feedback."""


class HitJudgment(Section):
    id: _Name
    """The hit's id."""
    relevant: bool


class FeedbackRequest(Section):
    model_config = _document_examples(
        {
            "request_id": "3-5f0c6d1e8a7b4c2d9e3f1a0b7c6d5e4f",
            "judgments": [{"id": "exam-0212", "relevant": True}],
            "query": {"text": _EXAMPLE_TEXT},
        }
    )

    request_id: str = Field(pattern=f"^{REQUEST_ID_PATTERN}$")
    """From the search's response. Any replica accepts it."""
    judgments: list[HitJudgment] = Field(min_length=1, max_length=MAX_RESULTS)
    """A later judgment of the same request and hit replaces the earlier one."""
    query: FeedbackQuery | None = None
    """If given, it is stored. Only then can the judgments be exported as text-image pairs."""


class _ResponseModel(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class _VersionedResponse(_ResponseModel):
    name: str
    """The registered model that produced the response."""
    version: int
    """Its version."""


class _InferenceResponse(_VersionedResponse):
    request_id: str
    """Identifies this response. /feedback takes that of a search."""


class OutlierScore(_ResponseModel):
    score: float
    """The fraction of held-out records that lie nearer to the model's data than the query."""
    flagged: bool
    """Whether the query is unlike the model's data, so that its results should not be trusted."""


class RecordContent(_ResponseModel):
    title: str | None
    text: str | None
    steps: list[str]
    image_count: int
    """Fetch each from /thumbnail."""


class SearchHit(_ResponseModel):
    id: str
    score: float
    """The negated distance, so that higher is better."""
    distance: float
    labels: list[str]
    metadata: dict[str, MetadataValue]
    """The record's value in each column of `data.metadata`."""
    explanation: dict[str, Any] | None = None
    """Reports: `image_classes` and `text_classes`. Procedures: the ingredients of each photo and step."""
    content: RecordContent | None = None
    notice: str | None = None
    """Why `content` is null for this record."""


class SearchResponse(_InferenceResponse):
    direction: Literal["t2i", "i2t", "i2i", "t2t"]
    """The modality of the query, then that of the results: t for text, i for images."""
    reranked: bool
    """Whether the re-ranker ordered the results."""
    results: list[SearchHit]
    """In order of increasing distance."""
    next_offset: int | None
    """The `offset` of the next page, or null on the last one."""
    out_of_distribution: OutlierScore | None
    """Null for a search by `id`, and if the index has too few held-out records."""
    notice: str | None = None
    """Why `content` is null for all hits."""


class BatchSearchResponse(_VersionedResponse):
    answers: list[SearchResponse]


class EmbeddingResponse(_InferenceResponse):
    embedding: list[float]
    """Euclidean distance to the other modality's embeddings gives the ranking before re-ranking."""


class MatchResponse(_InferenceResponse):
    match: bool
    score: float
    distance: float
    threshold: float
    """The maximum distance of a match, calibrated on the validation split."""
    out_of_distribution: dict[Modality, OutlierScore | None]
    """The scores of `texts` and of `images`."""
    explanation: dict[str, Any] | None = None
    """As in a search hit."""


class FeedbackResponse(_ResponseModel):
    request_id: str
    judgments: int
    """The number of judgments that were stored."""


class ServedVersion(_ResponseModel):
    name: str
    version: int | None


class ShadowResponse(ServedVersion):
    """This replica's comparison, since either version last changed."""

    shadow: ServedVersion
    problem: str | None
    """Why the shadow version may be out of date, or null."""
    compared: int
    """Queries that both versions answered."""
    dropped: int
    """Queries that were skipped because the shadow's queue was full."""
    failed: int
    """Queries that the shadow version could not answer."""
    top_1_agreement: float | None
    """The fraction of compared queries with the same first hit."""
    overlap: float | None
    """The mean fraction of hits that both versions return."""
    latency_seconds: dict[str, dict[str, float]]
    """`p50` and `p95` of the inference time of `primary` and of `shadow`, on the same recent batches."""


class ReadinessResponse(_VersionedResponse):
    problem: str | None
    """Why the served version may be out of date, or null."""


class ErrorResponse(_ResponseModel):
    detail: str
    """The cause and the remedy."""


def build_response_options(media_type: str) -> dict[str, Any]:
    """Return the keyword arguments for a route that responds with `media_type`. Its errors are still JSON."""
    return {"response_class": Response, "responses": {200: {"content": {media_type: {}}}}}


def decode_uploads(requests: Sequence[InputRequest]) -> list[list[bytes]]:
    """Return each request's image files, decoded from base64. Pixel counts are read from the headers alone.

    Raises:
        HTTPException: Status 413, if the requests together exceed the image or the pixel limit.
        InputError: An image is not valid base64, has an unsupported format or is too large.
    """
    image_count = sum(len(request.images) for request in requests)
    if image_count > MAX_REQUEST_IMAGES:
        raise HTTPException(413, f"The request has {image_count:,} images, and the limit is {MAX_REQUEST_IMAGES}.")
    uploads = []
    pixel_count = 0
    for request in requests:
        images = decode_base64_images(request.images)
        for position, content in enumerate(images, 1):
            try:
                pixel_count += count_pixels(content)
            except BadImageError as error:
                raise InputError(f"Image {position} {error}.") from None
        uploads.append(images)
    if pixel_count > MAX_REQUEST_PIXELS:
        raise HTTPException(
            413, f"The images have {pixel_count:,} pixels in total, and the limit is {MAX_REQUEST_PIXELS:,}."
        )
    return uploads
