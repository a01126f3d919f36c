import numpy as np
import pytest

from diptych.retrieval.nearest_neighbors import ExactIndex, IvfPqIndex


def sample_clustered_vectors(count, seed):
    centers = np.random.default_rng(0).normal(size=(40, 18))
    rng = np.random.default_rng(seed)
    return (centers[rng.integers(40, size=count)] + 0.6 * rng.normal(size=(count, 18))).astype(np.float32)


def search_brute_force(vectors, query, k, row_mask=None):
    distances = np.linalg.norm(vectors.astype(float) - query, axis=1)
    order = np.argsort(distances, kind="stable")
    return (order if row_mask is None else order[row_mask[order]])[:k]


def build_approximate_index(exact):
    return IvfPqIndex.build(exact, sample_clustered_vectors(600, seed=2), target_recall=0.99)


@pytest.fixture(scope="module")
def exact():
    return ExactIndex(sample_clustered_vectors(4000, seed=1))


@pytest.fixture(scope="module")
def approximate(exact):
    index, recall = build_approximate_index(exact)
    assert recall >= 0.99
    return index


@pytest.mark.parametrize("offset", [0, 300])
def test_exact_search_matches_brute_force(offset):
    vectors = sample_clustered_vectors(500, seed=1) + offset
    queries = sample_clustered_vectors(20, seed=2) + offset
    for query, (rows, distances) in zip(queries, ExactIndex(vectors).search(queries, 7), strict=True):
        assert rows.tolist() == search_brute_force(vectors, query, 7).tolist()
        assert distances == pytest.approx(np.linalg.norm(vectors[rows] - query, axis=1))


def test_duplicate_vectors_are_in_row_order_for_any_batch_size():
    vectors = np.repeat(sample_clustered_vectors(1, seed=1), 203, axis=0)
    queries = sample_clustered_vectors(9, seed=2)
    for batch in (queries, queries[:1]):
        assert [rows.tolist() for rows, _ in ExactIndex(vectors).search(batch, 3)] == [[0, 1, 2]] * len(batch)


@pytest.mark.parametrize("unmasked_count", [0, 3])
def test_row_mask_can_leave_fewer_than_k_neighbors(exact, approximate, unmasked_count):
    row_mask = np.arange(4000) < unmasked_count
    for index in (exact, approximate):
        ((rows, _),) = index.search(sample_clustered_vectors(1, seed=3), 10, row_mask)
        assert sorted(rows) == list(range(unmasked_count))


@pytest.mark.parametrize(("k", "unmasked_fraction"), [(10, 1), (100, 1), (10, 0.98), (10, 0.1)])
def test_recall_holds_for_new_queries_larger_k_and_row_masks(exact, approximate, k, unmasked_fraction):
    queries = sample_clustered_vectors(100, seed=3)
    row_mask = np.random.default_rng(0).random(4000) < unmasked_fraction
    actual_rows = [rows for rows, _ in approximate.search(queries, k, row_mask)]
    expected_rows = [search_brute_force(exact.vectors, query, k, row_mask) for query in queries]
    assert approximate.nprobe < 30
    assert all(row_mask[rows].all() for rows in actual_rows)
    assert np.mean(list(map(np.isin, expected_rows, actual_rows))) >= 0.985


def test_approximate_index_is_deterministic_and_round_trips(exact, approximate, tmp_path):
    queries = sample_clustered_vectors(5, seed=4)
    approximate.save(tmp_path / "first")
    build_approximate_index(exact)[0].save(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    loaded = IvfPqIndex.load(tmp_path / "first", exact, approximate.nprobe, approximate.shortlist_size)
    np.testing.assert_array_equal(loaded.search(queries, 10), approximate.search(queries, 10))


def test_build_returns_none_if_the_target_recall_is_unreachable():
    # The vectors differ mainly in the dimensions that the PCA keeps, and the queries only in the one that it drops.
    rng = np.random.default_rng(0)
    vectors = np.float32(rng.normal(size=(4000, 5)) * [1, 1, 1, 1, 0.5])
    queries = np.float32(rng.normal(size=(20, 5)) * [0, 0, 0, 0, 1000])
    assert IvfPqIndex.build(ExactIndex(vectors), queries, target_recall=0.99) is None


def test_build_returns_none_if_only_the_tuning_queries_reach_the_target_recall():
    rng = np.random.default_rng(0)
    exact = ExactIndex(np.float32(rng.normal(size=(1500, 16))))
    queries = np.float32(rng.normal(size=(400, 16)))
    # A perfect recall on 200 tuning queries overfits them.
    assert IvfPqIndex.build(exact, queries, target_recall=1) is None
    assert IvfPqIndex.build(exact, queries, target_recall=0.99) is not None
