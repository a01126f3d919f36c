import os
import shutil

import numpy as np
import pytest

from diptych.encoders.cache import FeatureCache, prune_cache
from diptych.utils.paths import get_local_cache_directory

IDENTITY = {"name": "test"}
FEATURES = np.arange(12, dtype=np.float16).reshape(3, 2, 2)
CORRUPTIONS = {
    "last byte changed": lambda content: content[:-1] + b"\x07",
    "truncated": lambda content: content[:-3],
    "emptied": lambda content: b"",
    "reversed": lambda content: content[::-1],
    "deleted": None,
}


@pytest.fixture
def populated_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DIPTYCH_CACHE", str(tmp_path / "cache [1]"))
    FeatureCache(IDENTITY).add_features(["a", "b"], FEATURES[:2])
    FeatureCache(IDENTITY).add_features(["c"], FEATURES[2:])


def test_rows_are_returned_in_requested_order(populated_cache):
    cache = FeatureCache(IDENTITY)
    assert cache.find_missing(["c", "new", "a", "new", "b"]) == [1]
    features = cache.get_features(["c", "a", "c", "b"])
    np.testing.assert_array_equal(features[np.array([3, 0, 1, 2])], FEATURES[[1, 2, 0, 2]])


@pytest.mark.parametrize("suffix", ["rows", "keys"])
@pytest.mark.parametrize("corrupt", CORRUPTIONS.values(), ids=CORRUPTIONS)
def test_corrupt_shard_is_cache_miss(populated_cache, suffix, corrupt):
    for path in get_local_cache_directory().glob(f"features/*/*.{suffix}.npy"):
        if corrupt:
            path.write_bytes(corrupt(path.read_bytes()))
        else:
            path.unlink()
    assert FeatureCache(IDENTITY).find_missing(["b", "c"]) == [0, 1]


def test_features_are_restored_from_object_storage(tmp_path, monkeypatch):
    monkeypatch.setenv("DIPTYCH_CACHE", f"memory://{tmp_path.name}")
    monkeypatch.setenv("DIPTYCH_HOME", str(tmp_path))
    FeatureCache(IDENTITY).add_features(["a", "b", "c"], FEATURES)
    shutil.rmtree(get_local_cache_directory())
    cache = FeatureCache(IDENTITY)
    assert cache.find_missing(["b"]) == []
    np.testing.assert_array_equal(cache.get_features(["b"])[:], FEATURES[1:2])


def test_pruning_keeps_recently_used_shards(populated_cache):
    for path in get_local_cache_directory().glob("features/*/*"):
        os.utime(path, (0, 0))
    FeatureCache(IDENTITY).find_missing(["c"])
    assert prune_cache(older_than_days=1) > 0
    assert FeatureCache(IDENTITY).find_missing(["a", "b", "c"]) == [0, 1]
