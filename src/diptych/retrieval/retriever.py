"""Search and matching with one model version and its index."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from diptych.config.data import DataConfig
from diptych.data.records import MODALITIES, Modality, Record
from diptych.data.snapshot import Snapshot
from diptych.monitoring.outliers import OutlierDetector, OutlierScore
from diptych.retrieval.content_store import (
    ContentReader,
    ContentUnavailableError,
    DatasetUnavailableError,
    describe_content,
)
from diptych.retrieval.embedder import Embedder
from diptych.retrieval.encoded_batch import EncodedBatch
from diptych.retrieval.filters import ColumnDescription, Where
from diptych.retrieval.index import Index
from diptych.retrieval.queries import Images, Query, Text, build_image_record, build_text_record
from diptych.retrieval.ranking import encode_queries, rank_queries
from diptych.retrieval.results import MatchResult, ModelIdentity, SearchHit, SearchResult


class IndexSegment(NamedTuple):
    """A segment of an index, and the dataset from which its records' content is read."""

    directory: Path
    dataset_source: str
    data_config: DataConfig


class Retriever:
    """Search across and within modalities. It is thread-safe, and it stores no query.

    Args:
        model_directory: The stored model.
        index_directory: The index that this model built.
        name: The registered model name, reported in each result.
        version: The model version, reported in each result.
        dataset_source: The dataset from which hits' content is read.
        data_config: How to read `dataset_source`.
        encoders: A directory of bundled encoders.
        get_excluded_ids: Returns the ids of the records to omit. It is called on every search.
        get_snapshot: Returns the model's training data. Without it, queries get no out-of-distribution score.
        appended_segments: The segments that follow `index_directory`, oldest first.

    Raises:
        IntegrityError: A different model built the index.
    """

    def __init__(
        self,
        model_directory: Path,
        index_directory: Path,
        *,
        name: str,
        version: int | None,
        dataset_source: str,
        data_config: DataConfig,
        encoders: Path | None = None,
        get_excluded_ids: Callable[[], set[str]] = set,
        get_snapshot: Callable[[], Snapshot] | None = None,
        appended_segments: Sequence[IndexSegment] = (),
    ) -> None:
        self.name = name
        self.version = version
        appended_directories = [segment.directory for segment in appended_segments]
        self.index = Index(index_directory, model_directory, appended_directories=appended_directories)
        self.embedder = Embedder.load(model_directory, encoders=encoders, cached=False)
        appended_datasets = [(segment.dataset_source, segment.data_config) for segment in appended_segments]
        self._content_reader = ContentReader(self.index, [(dataset_source, data_config), *appended_datasets])
        self._get_excluded_ids = get_excluded_ids
        self._get_snapshot = get_snapshot
        self._outlier_detectors: dict[Modality, OutlierDetector | None] = {}

    @property
    def identity(self) -> ModelIdentity:
        """The model's name and version."""
        return {"name": self.name, "version": self.version}

    def warm_up(self) -> None:
        """Load and verify the encoders, the index and the dataset, which are otherwise loaded on first use."""
        self.embedder.warm_up()
        for modality in MODALITIES:
            _ = self.index[modality].metadata_columns
            self._get_outlier_detector(modality)
        self._content_reader.warm_up()

    def search(
        self,
        text: Text | None = None,
        title: str | None = None,
        images: Images | None = None,
        k: int = 10,
        explain: bool = False,
        labels: str | Sequence[str] | None = None,
        max_distance: float | None = None,
        content: bool = True,
        *,
        where: Where | None = None,
        target: Modality | None = None,
        id: str | None = None,
        offset: int = 0,
    ) -> SearchResult:
        """Retrieve the records that are nearest to a text, to images or to an indexed record.

        Args:
            text: One text, or a list of ordered steps.
            title: The title of `text`.
            images: One record's images in order, each a path or a file's bytes. Pass `text`, `images` or `id`.
            k: The maximum number of hits.
            explain: Whether to add an `explanation` to each hit.
            labels: If given, return only records that have at least one of these labels.
            max_distance: If given, return only hits at or below this distance.
            content: Whether to add each hit's text and image paths, from the dataset.
            where: A metadata filter: `{"site": ["A", "B"], "age": {"gte": 40}}` or `["site=A,B", "age>=40"]`.
            target: "images" or "texts": the modality to search. By default the other one, and images for `id`.
            id: An indexed record, which is compared with the others within `target`, and is not returned itself.
            offset: The number of hits to skip. Pass the previous page's `next_offset`.

        Returns:
            The hits under `results`, nearest first.

        Raises:
            InputError: The query is empty or invalid, or the index lacks `id`, a label or a column of `where`.
        """
        query = Query.from_arguments(
            text, title, images, k, explain, labels, max_distance, where=where, target=target, id=id, offset=offset
        )
        (result,) = self.search_queries([query])
        return self.attach_content(result) if content else result

    def search_batch(
        self, queries: Iterable[Mapping[str, Any]], content: bool = True, **shared: Any
    ) -> list[SearchResult]:
        """Run several searches in one batch, and return their results in order.

        Args:
            queries: The keyword arguments of `search` for each query, except `content`.
            content: As in `search`, for all queries.
            shared: Default keyword arguments for all queries.
        """
        results = self.search_queries([Query.from_arguments(**{**shared, **query}) for query in queries])
        return [self.attach_content(result) for result in results] if content else results

    def embed_text(self, text: Text, title: str | None = None) -> np.ndarray:
        """Return the (D,) float32 embedding of one text or list of steps."""
        return self.embedder.embed_texts([build_text_record(text, title)])[0]

    def embed_images(self, images: Images) -> np.ndarray:
        """Return the (D,) float32 embedding of one record's images."""
        return self.embedder.embed_images([build_image_record(images)])[0]

    def match(self, text: Text, images: Images, title: str | None = None, explain: bool = False) -> MatchResult:
        """Decide whether `text` and `images` belong together, by the threshold selected on the validation split.

        The arguments are as in `search`. Raises InputError if one is invalid.
        """
        return self.match_records(build_text_record(text, title), build_image_record(images), explain)

    def explain(self, text: Text, images: Images, title: str | None = None) -> MatchResult:
        """Return the result of `match` with `explain=True`."""
        return self.match(text, images, title, explain=True)

    def match_records(self, text_record: Record, image_record: Record, explain: bool) -> MatchResult:
        """Match the text of `text_record` with the images of `image_record`."""
        text = self.embedder.encode("texts", [text_record])
        images = self.embedder.encode("images", [image_record])
        decision = self.embedder.match(text, images)
        result: MatchResult = {
            **self.identity,
            "match": decision["match"],
            "distance": decision["distance"],
            "threshold": decision["threshold"],
            "score": -decision["distance"],
            "out_of_distribution": {
                "images": self._score_outlier("images", images),
                "texts": self._score_outlier("texts", text),
            },
        }
        if explain:
            result["explanation"] = self.embedder.explain(text, images)
        return result

    def search_queries(self, queries: Sequence[Query]) -> list[SearchResult]:
        """Return each query's result, without content. Queries are encoded and searched in batches."""
        excluded_ids = self._get_excluded_ids()
        encoded_queries = encode_queries(self.embedder, self.index, queries, excluded_ids)
        pages = rank_queries(self.embedder, self.index, encoded_queries, excluded_ids)
        return [
            {
                **self.identity,
                "direction": query.direction,
                "reranked": page.is_reranked,
                "results": page.hits,
                "next_offset": page.next_offset,
                "out_of_distribution": None
                if query.request.indexed_id
                else self._score_outlier(query.modality, query.encoded),
            }
            for query, page in zip(encoded_queries, pages, strict=True)
        ]

    def describe_metadata(self) -> dict[str, ColumnDescription]:
        """Return the type and the values of each column that `where` can filter on, without withdrawn records."""
        index = max((self.index[modality] for modality in MODALITIES), key=lambda index: len(index.ids))
        row_mask = index.select_rows(excluded_ids=self._get_excluded_ids())
        return {name: column.describe(row_mask) for name, column in index.metadata_columns.items()}

    def attach_content(self, result: SearchResult) -> SearchResult:
        """Return `result` with each hit's content. If that is unavailable, `content` is None and `notice` says why."""
        records = self._content_reader.read_records(hit["id"] for hit in result["results"])
        hits: list[SearchHit]
        if records and all(isinstance(record, DatasetUnavailableError) for record in records):
            hits = [{**hit, "content": None} for hit in result["results"]]
            return {**result, "results": hits, "notice": f"No content is shown: {records[0]}."}
        hits = []
        for hit, record in zip(result["results"], records, strict=True):
            if isinstance(record, Record):
                hits.append({**hit, "content": describe_content(record)})
            else:
                hits.append({**hit, "content": None, "notice": f"No content is shown: {record}."})
        return {**result, "results": hits}

    def get_record(self, record_id: str) -> Record:
        """Return an indexed record's content. Raises ContentUnavailableError if a search would not return it."""
        if record_id in self._get_excluded_ids():
            raise ContentUnavailableError("the record is not in the index")
        (record,) = self._content_reader.read_records([record_id])
        if isinstance(record, ContentUnavailableError):
            raise record
        return record

    def _score_outlier(self, modality: Modality, encoded: EncodedBatch) -> OutlierScore | None:
        detector = self._get_outlier_detector(modality)
        return detector.score_queries(encoded.states)[0] if detector else None

    def _get_outlier_detector(self, modality: Modality) -> OutlierDetector | None:
        if self._get_snapshot and modality not in self._outlier_detectors:
            index = self.index[modality]
            detector = OutlierDetector.from_index(
                index.ids, lambda rows: index.read_states(rows).states, self._get_snapshot()
            )
            self._outlier_detectors[modality] = detector
        return self._outlier_detectors.get(modality)
