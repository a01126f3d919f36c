from diptych.data.images.scan_cache import KeyValueCache, prune_scan_cache


def test_cache_handles_corruption_compaction_and_pruning(tmp_path):
    def list_segments():
        return list((tmp_path / "cache/data/test").iterdir())

    KeyValueCache("test").add({"damaged": b"value"})
    list_segments()[0].write_bytes(list_segments()[0].read_bytes().replace(b"value", b"wrong"))
    for number in range(40):
        KeyValueCache("test").add({str(number): bytes([number])})
    assert KeyValueCache("test").values == {str(number): bytes([number]) for number in range(40)}
    assert len(list_segments()) <= 16 and prune_scan_cache(1) == 0
    size = sum(segment.stat().st_size for segment in list_segments())
    assert prune_scan_cache(0) == size and KeyValueCache("test").values == {}
