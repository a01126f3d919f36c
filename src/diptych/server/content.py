"""Records' text and images in HTTP responses, without server paths or image metadata."""

import io
import threading
from typing import Any

from fastapi import HTTPException, Response

from diptych.data.images.decoding import BadImageError, decode_image, read_image_bytes
from diptych.errors import DiptychError, InputError
from diptych.retrieval.results import SearchResult
from diptych.retrieval.retriever import Retriever

# Bounds memory: one decoded image can take hundreds of megabytes before it is resized.
_DECODE_SEMAPHORE = threading.BoundedSemaphore(4)


def attach_content(retriever: Retriever, result: SearchResult) -> dict[str, Any]:
    """Add each hit's content, with `image_count` instead of `images`, so that no server path reaches the client."""
    response: dict[str, Any] = {**retriever.attach_content(result)}
    for hit in response["results"]:
        if content := hit["content"]:
            content["image_count"] = len(content.pop("images"))
    return response


def build_image_response(retriever: Retriever, record_id: str, position: int, size: int) -> Response:
    """Return image number `position` (from 0) of an indexed record, as a JPEG of at most `size` pixels per side.

    Raises:
        HTTPException: Status 404, if a search would not return the record, or it has no such image.
    """
    try:
        content = read_image_bytes(retriever.get_record(record_id).images[position])
    except (DiptychError, IndexError):
        raise HTTPException(404, "No such image is indexed, or the dataset no longer has it.") from None
    return build_jpeg_response(content, size, {"Diptych-Version": str(retriever.version)})


def build_jpeg_response(content: bytes, size: int, headers: dict[str, str] | None = None) -> Response:
    """Convert an image file to a JPEG of at most `size` pixels per side. Raises InputError if it cannot be decoded."""
    with _DECODE_SEMAPHORE:
        try:
            image = decode_image(content, size)
        except BadImageError as error:
            raise InputError(f"The image {error}.") from None
        image.thumbnail((size, size))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85)
    return Response(buffer.getvalue(), media_type="image/jpeg", headers=headers)
