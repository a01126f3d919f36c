"""The routes that return records of any version: searches and images."""

import threading
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from diptych.data.records import MODALITIES
from diptych.server import schemas
from diptych.server.console.routing import ModelAccess, VersionNumber, create_router
from diptych.server.content import attach_content, build_image_response

_THUMBNAIL_SIZE = 384
_FULL_SIZE = 4096


def build_records_router(model: ModelAccess) -> APIRouter:
    """Build the route /api/filters, and the routes that use a version's retriever."""
    router = create_router()
    # These searches bypass the batcher, so that loading a version's encoders cannot delay the served version's.
    search_lock = threading.Lock()

    @router.get("/filters")
    def get_filters() -> dict[str, Any]:
        """Return the served version's kind, and the labels and metadata columns by which a search can filter."""
        retriever = model.watcher.retriever
        labels = sorted({label for modality in MODALITIES for label in retriever.index[modality].label_rows})
        return {"kind": retriever.embedder.kind, "labels": labels, "metadata": retriever.describe_metadata()}

    @router.post("/versions/{number}/search")
    def search_version(number: VersionNumber, request: schemas.SearchRequest) -> dict[str, Any]:
        """Search with any version that is not retired. The server keeps two in memory besides the served one."""
        (images,) = schemas.decode_uploads([request])
        query = request.to_query(images)
        retriever = model.get_retriever(number)
        with search_lock:
            (result,) = retriever.search_queries([query])
        return attach_content(retriever, result) if request.content else {**result}

    @router.get("/versions/{number}/image", **schemas.build_response_options("image/jpeg"))
    def get_image(
        number: VersionNumber, id: str, position: Annotated[int, Query(ge=0)] = 0, full: bool = False
    ) -> Response:
        """Return an indexed image as a JPEG without metadata: a thumbnail, or with `full` up to 4,096 pixels a side."""
        return build_image_response(model.get_retriever(number), id, position, _FULL_SIZE if full else _THUMBNAIL_SIZE)

    return router
