import torch

from diptych.models.ragged import Ragged, concatenate_batches, concatenate_on_disk, split_into_chunks


def test_chunks_are_limited_by_records_and_by_rows():
    counts = [1] * 5 + [100, 100, 1]
    chunks = split_into_chunks({"words": Ragged(torch.zeros(sum(counts)), counts)}, max_records=4, max_rows=40)
    assert [rows.tolist() for rows in chunks] == [[0, 1, 2, 3], [4, 5], [6], [7]]


def test_concatenation_on_disk_matches_memory_and_leaves_no_file(tmp_path):
    def build_batch(counts):
        steps = Ragged(torch.randn(sum(counts), 4).half()[:, ::2], counts)
        no_edges = Ragged(torch.zeros(0, 2, dtype=torch.long), [0] * len(counts))
        return {"nodes": steps, "siglip": steps, "edges": no_edges}

    batches = [build_batch([2, 1]), build_batch([0]), build_batch([3])]
    actual = concatenate_on_disk(iter(batches), tmp_path)
    for name, expected in concatenate_batches(batches).items():
        torch.testing.assert_close((actual[name].values, actual[name].counts), (expected.values, expected.counts))
    assert actual["nodes"] is actual["siglip"]
    assert not list(tmp_path.iterdir())
