"""Validation of query arguments, and their conversion to records."""

import base64
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os import PathLike

from diptych.data.images.decoding import reference_image_bytes, reference_image_file
from diptych.data.limits import MAX_IMAGES, check_query
from diptych.data.readers.cells import BadCellError, parse_text
from diptych.data.records import MODALITIES, Modality, Record
from diptych.errors import InputError
from diptych.retrieval.filters import Condition, Where, parse_conditions

Text = str | Sequence[str]
"""One text, or ordered steps."""
Image = str | PathLike[str] | bytes
Images = Image | Sequence[Image]
"""One record's images in order, each a path or a file's bytes."""


def build_text_record(text: Text | None, title: str | None = None) -> Record:
    """Build a text-only record. Raises InputError if the text is empty, malformed or over a size limit."""
    is_steps = isinstance(text, list | tuple)
    # Parsed like manifest cells, so that the same text has the same embedding in a query and in the index.
    try:
        passages = [passage for passage in map(parse_text, _to_list(text)) if passage]
        title = parse_text(title) or None
    except BadCellError as error:
        raise InputError(f"The query's text {error}.") from None
    if not passages:
        raise InputError("The text is empty. Pass a report, a caption or a list of steps.")
    if is_steps:
        record = Record("query", steps=tuple(passages), title=title)
    else:
        record = Record("query", text=passages[0], title=title)
    check_query(record)
    return record


def build_image_record(images: Images | None) -> Record:
    """Build an image-only record. Raises InputError if an image is unreadable or a size limit is exceeded."""
    sources = [] if images is None else _to_list(images)
    if len(sources) > MAX_IMAGES:
        raise InputError(f"The query has {len(sources):,} images, and the limit is {MAX_IMAGES:,}. Send fewer.")
    for source in sources:
        if not isinstance(source, str | PathLike | bytes):
            raise InputError(f"An image must be a path or a file's bytes, got {type(source).__name__}.")
    references = tuple(
        reference_image_bytes(source) if isinstance(source, bytes) else reference_image_file(source)
        for source in sources
    )
    record = Record("query", images=references)
    check_query(record)
    return record


def decode_base64_images(images: Iterable[str]) -> list[bytes]:
    """Decode base64 image files, ignoring whitespace. Raises InputError if one is not base64."""
    files = []
    for number, image in enumerate(images, 1):
        try:
            files.append(base64.b64decode("".join(image.split()), validate=True))
        except (ValueError, AttributeError):
            raise InputError(f"Image {number} is not base64. Send the file's bytes, not a path or a URL.") from None
    return files


@dataclass(frozen=True)
class Query:
    """A validated search request. `record` has text or images, or else it is the id of an indexed record."""

    record: Record
    target: Modality
    k: int
    offset: int
    explain: bool
    labels: tuple[str, ...]
    conditions: tuple[Condition, ...]
    max_distance: float | None

    @classmethod
    def from_arguments(
        cls,
        text: Text | None = None,
        title: str | None = None,
        images: Images | None = None,
        k: int = 10,
        explain: bool = False,
        labels: str | Sequence[str] | None = None,
        max_distance: float | None = None,
        *,
        where: Where | None = None,
        target: Modality | None = None,
        id: str | None = None,
        offset: int = 0,
    ) -> "Query":
        """Validate the arguments of `Retriever.search`. Raises InputError if one is invalid."""
        if k < 1:
            raise InputError(f"k is {k}. Request at least one result.")
        if offset < 0:
            raise InputError(f"offset is {offset}. It must not be negative.")
        if max_distance is not None and math.isnan(max_distance):
            raise InputError("max_distance must not be NaN.")
        if target not in (None, *MODALITIES):
            raise InputError(f"target is {target!r}. It must be 'images' or 'texts'.")
        record = _build_query_record(text, title, images, id)
        target = target or ("texts" if record.images else "images")
        label_filter = (labels,) if isinstance(labels, str) else tuple(labels or ())
        query = cls(record, target, k, offset, explain, label_filter, parse_conditions(where), max_distance)
        if explain and query.modality == target:
            raise InputError("explain compares a text with images, so it does not apply within one modality.")
        return query

    @property
    def indexed_id(self) -> str | None:
        """The id of the indexed record whose embedding is the query, or None if the query has content."""
        return None if self.record.images or self.record.passages else self.record.id

    @property
    def modality(self) -> Modality:
        """The modality of the query. An indexed record is compared within `target`, provided that it has it."""
        if self.indexed_id is not None:
            return self.target
        return "images" if self.record.images else "texts"


def _build_query_record(text: Text | None, title: str | None, images: Images | None, record_id: str | None) -> Record:
    if record_id is not None:
        if images or text or title:
            raise InputError("Search with an id, or with text or images, not both.")
        return Record(str(record_id))
    if images and (text or title):
        raise InputError("Search with a text or with images, not both. To compare the two, use match.")
    if not images and text is None:
        raise InputError("The query is empty. Pass text, images or the id of an indexed record.")
    return build_image_record(images) if images else build_text_record(text, title)


def _to_list(value: object) -> list:
    return list(value) if isinstance(value, list | tuple) else [value]
