import numpy as np

from diptych.data.copies import find_clusters
from diptych.data.images.near_duplicates import find_similar_pairs
from diptych.data.records import ImageRef, Record


def encode_signatures(vectors):
    return [vector.tobytes() for vector in vectors.clip(-127, 127).astype(np.int8)]


def test_similar_images_are_not_clustered_but_their_copies_are():
    rng = np.random.default_rng(0)
    vectors = rng.normal(0, 30, 256) + rng.normal(0, 7.5, (300, 256))  # Any two have a cosine near 0.94.
    vectors[-10:] = vectors[:10] + rng.normal(0, 2, (10, 256))
    records = [Record(str(index), (ImageRef(str(index)),)) for index in range(300)]
    signatures = dict(zip((record.id for record in records), encode_signatures(vectors), strict=True))
    labels = find_clusters(records, signatures).labels
    assert labels[-10:] == labels[:10]
    assert len(set(labels)) == 290


def test_lsh_search_finds_every_copy():
    rng = np.random.default_rng(0)
    vectors = rng.normal(0, 20, 256) + rng.normal(0, 15, (20_000, 256))
    vectors[-200:] = vectors[:200] + rng.normal(0, 3, (200, 256))
    pairs, _ = find_similar_pairs(encode_signatures(vectors), 0.92)
    assert {first: second for first, second in pairs.tolist() if first < second} == {n: 19_800 + n for n in range(200)}
