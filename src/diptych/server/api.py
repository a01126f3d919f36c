"""The search and status routes. A request reads `watcher.retriever` once, so one version produces its response."""

import secrets
import time
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Response
from fastapi import Query as QueryParameter
from fastapi.concurrency import run_in_threadpool
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from diptych.data.limits import MAX_STEPS
from diptych.data.records import MODALITIES, Record
from diptych.errors import InputError
from diptych.retrieval.queries import Query, build_image_record, build_text_record
from diptych.retrieval.results import MatchResult, SearchResult
from diptych.retrieval.retriever import Retriever
from diptych.server import schemas
from diptych.server.batching import Batcher
from diptych.server.content import attach_content, build_image_response, build_jpeg_response
from diptych.server.metrics import ServerMetrics
from diptych.server.model_watcher import ModelWatcher
from diptych.server.settings import MAX_OFFSET
from diptych.server.shadow import ShadowComparator

_THUMBNAIL_SIZE = 512


def build_search_router(
    watcher: ModelWatcher, batcher: Batcher, metrics: ServerMetrics, shadow: ShadowComparator | None
) -> APIRouter:
    """Build the routes that use the model. Each handler's docstring is its description in the API reference."""
    router = APIRouter(tags=["Search"])

    def search_and_observe(retriever: Retriever, queries: Sequence[Query]) -> list[SearchResult]:
        start_time = time.perf_counter()
        results = retriever.search_queries(queries)
        if shadow:
            shadow.submit(queries, results, time.perf_counter() - start_time)
        for query, result in zip(queries, results, strict=True):
            if query.offset == 0:
                metrics.search.observe_result(result)
        return results

    async def run_searches(requests: Sequence[schemas.SearchRequest]) -> list[dict[str, Any]]:
        retriever = watcher.retriever
        results = await batcher.run(retriever, search_and_observe, await _build_queries(requests))
        responses = []
        for request, result in zip(requests, results, strict=True):
            response = await run_in_threadpool(attach_content, retriever, result) if request.content else result
            if (response["next_offset"] or 0) > MAX_OFFSET:
                response["next_offset"] = None
            responses.append(_add_request_id(response))
        return responses

    async def run_match(request: schemas.InputRequest, explain: bool) -> dict[str, Any]:
        text_record, image_record = await run_in_threadpool(_build_pair, request)
        (result,) = await batcher.run(watcher.retriever, _match_pairs, [(text_record, image_record, explain)])
        return _add_request_id(result)

    @router.post("/search", response_model=schemas.SearchResponse, response_model_exclude_unset=True)
    async def search(request: schemas.SearchRequest) -> dict[str, Any]:
        """Find the images or the texts nearest to a text, to images, or to an indexed record."""
        (result,) = await run_searches([request])
        return result

    @router.post("/search/batch", response_model=schemas.BatchSearchResponse, response_model_exclude_unset=True)
    async def search_batch(request: schemas.BatchSearchRequest) -> dict[str, Any]:
        """Run several searches in one request."""
        results = await run_searches(request.queries)
        return {"name": results[0]["name"], "version": results[0]["version"], "answers": results}

    @router.post("/embed", response_model=schemas.EmbeddingResponse)
    async def embed(request: schemas.InputRequest) -> dict[str, Any]:
        """Return the embedding of one text, or of one record's images."""
        retriever = watcher.retriever
        queries = await _build_queries([schemas.SearchRequest(**dict(request))])
        (embedding,) = await batcher.run(retriever, _embed_queries, queries)
        return _add_request_id({**retriever.identity, "embedding": embedding})

    @router.post("/match", response_model=schemas.MatchResponse, response_model_exclude_unset=True)
    async def match(request: schemas.InputRequest) -> dict[str, Any]:
        """Decide whether a text and images belong together."""
        return await run_match(request, explain=False)

    @router.post("/explain", response_model=schemas.MatchResponse)
    async def explain(request: schemas.InputRequest) -> dict[str, Any]:
        """Return the match decision, with the classes or ingredients predicted for each modality."""
        return await run_match(request, explain=True)

    @router.get("/thumbnail", **schemas.build_response_options("image/jpeg"))
    def get_thumbnail(id: str, position: Annotated[int, QueryParameter(ge=0)] = 0) -> Response:
        """Return image number `position` (from 0) of an indexed record, as a JPEG without metadata."""
        return build_image_response(watcher.retriever, id, position, _THUMBNAIL_SIZE)

    @router.post("/preview", **schemas.build_response_options("image/jpeg"))
    def preview_image(request: schemas.InputRequest) -> Response:
        """Return one uploaded image as the model decodes it. Browsers cannot display DICOM, TIFF or HEIC."""
        if len(request.images) != 1:
            raise InputError(f"`images` must contain exactly one image, not {len(request.images)}.")
        (images,) = schemas.decode_uploads([request])
        return build_jpeg_response(images[0], _THUMBNAIL_SIZE)

    return router


def build_status_router(watcher: ModelWatcher, metrics: ServerMetrics, shadow: ShadowComparator | None) -> APIRouter:
    """Build the liveness, readiness, metrics and shadow routes."""
    router = APIRouter(tags=["Status"])

    @router.get("/health")
    async def get_health() -> dict[str, str]:
        """Liveness probe: 200 while the process runs. Needs no token."""
        return {"status": "ok"}

    @router.get("/ready", response_model=schemas.ReadinessResponse)
    async def get_readiness() -> dict[str, Any]:
        """Readiness probe: 200 while a version is loaded, and otherwise 503. Needs no token."""
        return {**watcher.retriever.identity, "problem": watcher.warning}

    @router.get("/metrics", **schemas.build_response_options("text/plain"))
    async def get_metrics() -> Response:
        """Return the Prometheus metrics."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @router.get("/shadow", response_model=schemas.ShadowResponse)
    async def get_shadow_comparison() -> dict[str, Any]:
        """Return the agreement and the latency of the shadow version. Needs `serve --shadow`."""
        if shadow is None:
            raise HTTPException(404, "This server has no shadow version. Start it with --shadow MODEL.")
        return shadow.summarize()

    return router


def _add_request_id(response: Mapping[str, Any]) -> dict[str, Any]:
    # The id contains the version, so that any replica can accept feedback on it without shared state.
    return {**response, "request_id": f"{response['version']}-{secrets.token_hex(16)}"}


def _build_pair(request: schemas.InputRequest) -> tuple[Record, Record]:
    if request.text_or_steps is None or not request.images:
        missing_fields = "`images`" if request.text_or_steps is not None else "`text` or `steps`"
        raise InputError(f"A match compares a text with images, and the request has no {missing_fields}.")
    (images,) = schemas.decode_uploads([request])
    return build_text_record(request.text_or_steps, request.title), build_image_record(images)


async def _build_queries(requests: Sequence[schemas.SearchRequest]) -> list[Query]:
    def convert_requests() -> list[Query]:
        uploads = schemas.decode_uploads(requests)
        return [request.to_query(images) for request, images in zip(requests, uploads, strict=True)]

    # Hashing uploads would block the event loop. For an ordinary text, a thread switch would cost more than the work.
    if any(request.images or len(request.steps or ()) > MAX_STEPS for request in requests):
        return await run_in_threadpool(convert_requests)
    return convert_requests()


def _embed_queries(retriever: Retriever, queries: Sequence[Query]) -> list[list[float]]:
    embeddings = {}
    for modality in MODALITIES:
        records = [query.record for query in queries if query.modality == modality]
        embeddings[modality] = iter(retriever.embedder.encode(modality, records).vectors)
    return [next(embeddings[query.modality]).tolist() for query in queries]


def _match_pairs(retriever: Retriever, pairs: Sequence[tuple[Record, Record, bool]]) -> list[MatchResult]:
    return [retriever.match_records(text_record, image_record, explain) for text_record, image_record, explain in pairs]
