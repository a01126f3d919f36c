"""Clusters records that share a group or an image, distinguishing copies from templates and similar images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from diptych.data.images.near_duplicates import (
    MAX_NEIGHBORS,
    NEAR_DUPLICATE_THRESHOLD,
    STRICT_NEAR_DUPLICATE_THRESHOLD,
    find_similar_pairs,
)
from diptych.data.images.scanning import BLANK_SIGNATURE
from diptych.data.pseudonyms import normalize_group
from diptych.data.records import Record
from diptych.utils.arrays import factorize

_MIN_SHARING_LIMIT = 10
_MAX_SHARING_LIMIT = 50
_THRESHOLDS = NEAR_DUPLICATE_THRESHOLD, 0.95, STRICT_NEAR_DUPLICATE_THRESHOLD


@dataclass(frozen=True)
class Clusters:
    """Sets of records that must be in one split, since they share a group, an image or its near-duplicates."""

    labels: list[int]
    """Each record's cluster."""
    templates: list[set[str]]
    """Each record's images, by SHA-256, that are templates, such as a logo, and are ignored in clustering."""

    def select(self, indices: Sequence[int]) -> "Clusters":
        """Return the clusters of the records at `indices`."""
        return Clusters([self.labels[index] for index in indices], [self.templates[index] for index in indices])


def compute_sharing_limit(record_count: int) -> int:
    """Return the number of groups above which a shared image may be a template, or merely similar to the others."""
    return min(max(record_count // 10, _MIN_SHARING_LIMIT), _MAX_SHARING_LIMIT)


def find_clusters(records: Sequence[Record], signatures: Mapping[str, bytes]) -> Clusters:
    """Cluster `records`. An image that has no entry in `signatures` links only to identical images.

    An image is a template if it co-occurs with a rarer image in more groups than the sharing limit. A record is thus
    always linked by its rarest image, however many copies of the record there are.
    """
    sharing_limit = compute_sharing_limit(len(records))
    group_indices = factorize(
        [normalize_group(record.group) if record.group else index for index, record in enumerate(records)], np.int64
    )
    # One element for each occurrence of an image in a record.
    occurrences = [
        (index, image.sha256)
        for index, record in enumerate(records)
        for image in record.images
        if image.sha256 and signatures.get(image.sha256) != BLANK_SIGNATURE
    ]
    occurrence_records = np.array([index for index, _ in occurrences], np.int64)
    occurrence_images = factorize((digest for _, digest in occurrences), np.int64)
    occurrence_groups = group_indices[occurrence_records]
    image_signatures = [
        signatures.get(digest, BLANK_SIGNATURE) for digest in dict.fromkeys(digest for _, digest in occurrences)
    ]
    pairs, cosines = find_similar_pairs(image_signatures, NEAR_DUPLICATE_THRESHOLD)

    image_count = len(image_signatures)
    group_counts = _count_groups(pairs, occurrence_images, occurrence_groups, image_count)
    is_frequent = group_counts[occurrence_images] > sharing_limit
    is_candidate = is_frequent & np.isin(occurrence_records, occurrence_records[~is_frequent])
    candidate_counts = _count_groups(
        pairs, occurrence_images[is_candidate], occurrence_groups[is_candidate], image_count
    )
    is_template = is_candidate & (candidate_counts[occurrence_images] > sharing_limit)

    # The graph's nodes are the images, then the groups.
    node_count = image_count + len(records)
    occurrence_edges = np.column_stack([occurrence_images, image_count + occurrence_groups])[~is_template]
    is_linking = np.isin(pairs, occurrence_edges[:, 0]).all(axis=1)
    base_labels = _label_components(occurrence_edges, node_count)
    copy_pairs = _drop_similarity_chains(
        pairs[is_linking], cosines[is_linking], image_signatures, base_labels, sharing_limit
    )
    labels = _label_components(np.concatenate([occurrence_edges, copy_pairs]), node_count)
    templates: list[set[str]] = [set() for _ in records]
    for index, digest in compress(occurrences, is_template):
        templates[index].add(digest)
    return Clusters(labels[image_count + group_indices].tolist(), templates)


def join_by_blank_images(records: Sequence[Record], labels: list[int], signatures: Mapping[str, bytes]) -> list[int]:
    """Return `labels` with the clusters merged that contain the same blank image, unless it is too common.

    A blank image leaks nothing, but derived splits have always joined it, and records must not move into test.
    """
    labels_by_image: dict[str, list[int]] = {}
    for record, label in zip(records, labels, strict=True):
        for image in record.images:
            if signatures.get(image.sha256) == BLANK_SIGNATURE:
                labels_by_image.setdefault(image.sha256, []).append(label)
    sharing_limit = max(compute_sharing_limit(len(records)), len(records) // 4)
    edges = [
        (image_labels[0], label)
        for image_labels in labels_by_image.values()
        if len(image_labels) <= sharing_limit
        for label in image_labels
    ]
    return _label_components(np.array(edges), max(labels) + 1)[labels].tolist() if edges else labels


def _drop_similarity_chains(
    pairs: np.ndarray, cosines: np.ndarray, signatures: list[bytes], base_labels: np.ndarray, sharing_limit: int
) -> np.ndarray:
    """Return the rows of the (P, 2) image index `pairs` that are near-duplicates.

    Copies of one image are nearly all very similar. Distinct but similar images form long chains of weaker pairs,
    which would join a whole dataset. A chain of more than `sharing_limit` components of `base_labels` is searched
    again at a higher threshold.
    """
    accepted = []
    for threshold in _THRESHOLDS[1:]:
        base_pairs = base_labels[pairs]
        is_crossing = base_pairs[:, 0] != base_pairs[:, 1]
        pairs = pairs[is_crossing]
        labels = _label_components(base_pairs, len(base_labels))
        pair_labels = labels[base_labels[pairs[:, 0]]]
        votes = np.where(cosines[is_crossing] > STRICT_NEAR_DUPLICATE_THRESHOLD, 1, -1)
        is_weak = np.bincount(pair_labels, votes, len(labels)) < 0
        is_chain = (np.bincount(labels)[pair_labels] > sharing_limit) & is_weak[pair_labels]
        accepted.append(pairs[~is_chain])
        images = np.unique(pairs[is_chain])
        pairs, cosines = find_similar_pairs([signatures[image] for image in images], threshold)
        pairs = images[pairs]
    return np.concatenate([*accepted, pairs])


def _count_groups(pairs: np.ndarray, images: np.ndarray, groups: np.ndarray, image_count: int) -> np.ndarray:
    """Count, for each image, the groups that use it or a similar image. Counts above `MAX_NEIGHBORS` may be low."""
    if not len(images):
        return np.zeros(image_count, np.int64)
    occurrences = np.unique(np.column_stack([images, groups]), axis=0)
    ranks = np.arange(len(occurrences)) - np.searchsorted(occurrences[:, 0], occurrences[:, 0])
    incidence = _build_matrix(occurrences[ranks < MAX_NEIGHBORS], (image_count, int(groups.max()) + 1))
    return np.diff((_build_matrix(pairs, (image_count, image_count)) @ incidence + incidence).indptr)


def _label_components(edges: np.ndarray, node_count: int) -> np.ndarray:
    return connected_components(_build_matrix(edges, (node_count, node_count)), directed=False)[1]


def _build_matrix(edges: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(edges), bool), (edges[:, 0], edges[:, 1])), shape)
