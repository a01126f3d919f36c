"""The stages of a search: encoding, filtering, nearest neighbor search, re-ranking and paging."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar, cast

import numpy as np

from diptych.data.records import MODALITIES, OTHER_MODALITY, Modality
from diptych.errors import InputError
from diptych.retrieval.embedder import Embedder
from diptych.retrieval.encoded_batch import EncodedBatch
from diptych.retrieval.index import Index, ModalityIndex
from diptych.retrieval.nearest_neighbors import Neighbors, merge_neighbors
from diptych.retrieval.queries import Query
from diptych.retrieval.results import Direction, SearchHit

Value = TypeVar("Value")


class EncodedQuery(NamedTuple):
    """A request with its embedding. `encoded` has one record, of `modality`."""

    request: Query
    modality: Modality
    encoded: EncodedBatch

    @property
    def direction(self) -> Direction:
        return cast(Direction, f"{self.modality[0]}2{self.request.target[0]}")


class Page(NamedTuple):
    """The hits of one query, from its offset."""

    hits: list[SearchHit]
    is_reranked: bool
    next_offset: int | None


def encode_queries(
    embedder: Embedder, index: Index, queries: Sequence[Query], excluded_ids: Collection[str]
) -> list[EncodedQuery]:
    """Encode the queries that have content, in one batch per modality, and read the others from `index`.

    Raises:
        InputError: A query's id is not in the index, or is in `excluded_ids`.
    """
    encoded_queries = {
        query_index: _read_indexed_query(index, query, excluded_ids)
        for query_index, query in enumerate(queries)
        if query.indexed_id is not None
    }
    for modality in MODALITIES:
        query_indices = [
            query_index
            for query_index, query in enumerate(queries)
            if query.indexed_id is None and query.modality == modality
        ]
        batch = embedder.encode(modality, [queries[query_index].record for query_index in query_indices])
        for row, query_index in enumerate(query_indices):
            encoded_queries[query_index] = EncodedQuery(queries[query_index], modality, batch.select_rows([row]))
    return [encoded_queries[query_index] for query_index in range(len(queries))]


def rank_queries(
    embedder: Embedder, index: Index, queries: Sequence[EncodedQuery], excluded_ids: set[str]
) -> list[Page]:
    """Return each query's page. Queries with the same filters and shortlist size are searched together.

    Raises:
        InputError: A label or a metadata filter is invalid for `index`.
    """
    rankers = [_Ranker(embedder, index[query.request.target], query) for query in queries]
    batches = defaultdict(list)
    for query_index, ranker in enumerate(rankers):
        request = ranker.query.request
        key = (request.target, request.labels, request.conditions, request.indexed_id, ranker.shortlist_size)
        batches[key].append(query_index)
    pages = {}
    for (target, labels, conditions, indexed_id, shortlist_size), query_indices in batches.items():
        omitted_ids = excluded_ids if indexed_id is None else excluded_ids | {indexed_id}
        row_mask = index[target].select_rows(labels, conditions, omitted_ids)
        vectors = np.concatenate([queries[query_index].encoded.vectors for query_index in query_indices])
        shortlists = index[target].search(vectors, shortlist_size, row_mask, exact=bool(conditions))
        for query_index, shortlist in zip(query_indices, shortlists, strict=True):
            pages[query_index] = rankers[query_index].build_page(shortlist, row_mask)
    return [pages[query_index] for query_index in range(len(queries))]


@dataclass(frozen=True)
class _Ranker:
    """Ranks the candidates of one query in `index`.

    The ranking is the first page's shortlist, re-ranked, followed by all other candidates in exact first-stage order.
    It does not depend on the offset, so pages of one size never repeat or skip a record.
    """

    embedder: Embedder
    index: ModalityIndex
    query: EncodedQuery

    @property
    def is_reranked(self) -> bool:
        return self.embedder.has_reranker and self.query.modality != self.query.request.target

    @property
    def shortlist_size(self) -> int:
        # All k hits are re-ranked, even if k exceeds rerank_depth, so that their distances are on one scale.
        return max(self.query.request.k, self.embedder.rerank_depth if self.is_reranked else 0)

    def build_page(self, shortlist: Neighbors, row_mask: np.ndarray) -> Page:
        """Return the requested page of the candidates in `row_mask`, whose nearest are `shortlist`."""
        request = self.query.request
        end = request.offset + request.k
        rows, distances = self._rerank(shortlist)
        neighbors = rows[request.offset : end], distances[request.offset : end]
        if end > len(rows) == self.shortlist_size:
            remaining_mask = row_mask.copy()
            remaining_mask[rows] = False
            start = max(0, request.offset - len(rows))
            ((rows, distances),) = self.index.search(
                self.query.encoded.vectors, end - len(rows), remaining_mask, exact=True
            )
            neighbors = merge_neighbors(neighbors, self._rerank((rows[start:], distances[start:])), request.k)
        hits = [
            self._build_hit(row, distance)
            for row, distance in zip(neighbors[0].tolist(), neighbors[1].tolist(), strict=True)
            if request.max_distance is None or distance <= request.max_distance
        ]
        has_next_page = len(hits) == request.k and end < row_mask.sum()
        return Page(hits, self.is_reranked, end if has_next_page else None)

    def _rerank(self, neighbors: Neighbors) -> Neighbors:
        rows, _ = neighbors
        if not self.is_reranked or not len(rows):
            return neighbors
        query_rows = np.zeros(len(rows), int)
        candidate_rows = np.arange(len(rows))
        pairs = np.stack(self._order_by_modality(query_rows, candidate_rows), 1)
        texts, images = self._order_by_modality(self.query.encoded, self.index.read_states(rows))
        distances = self.embedder.compute_pair_distances(texts, images, pairs)
        order = np.argsort(distances, kind="stable")
        return rows[order], distances[order]

    def _build_hit(self, row: int, distance: float) -> SearchHit:
        hit: SearchHit = {
            "id": self.index.ids[row],
            "score": -distance,
            "distance": distance,
            "labels": self.index.get_value(row, "labels"),
            "metadata": self.index.get_metadata(row),
        }
        if self.query.request.explain:
            pair = self._order_by_modality(self.query.encoded, self.index.read_states([row]))
            hit["explanation"] = self.embedder.explain(*pair)
        return hit

    def _order_by_modality(self, query_value: Value, candidate_value: Value) -> tuple[Value, Value]:
        """Return the text's value first and the images' second."""
        return (query_value, candidate_value) if self.query.modality == "texts" else (candidate_value, query_value)


def _read_indexed_query(index: Index, query: Query, excluded_ids: Collection[str]) -> EncodedQuery:
    record_id = query.record.id
    for modality in (query.target, OTHER_MODALITY[query.target]):
        row = index[modality].rows.get(record_id)
        if row is not None and record_id not in excluded_ids:
            return EncodedQuery(query, modality, index[modality].read_states([row]))
    raise InputError(f"No indexed record has the id {record_id[:100]!r}.")
