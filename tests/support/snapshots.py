"""Snapshot files as an earlier release wrote them."""

import json

import pyarrow.parquet as pq


def downgrade_snapshot(path):
    """Rewrite the snapshot at `path` in format 1, which has no perceptual hashes."""
    table = pq.read_table(path)
    metadata = json.loads(table.schema.metadata[b"diptych"])
    sketch = metadata["vocabulary_sketch"]
    old_sketch = {"words": sketch["word_hashes"], "unknown_share": sketch["oov_rate"]}
    old_metadata = json.dumps({"format": 1, "digest": metadata["digest"], "wording": old_sketch})
    pq.write_table(table.drop_columns("image_phashes").replace_schema_metadata({"diptych": old_metadata}), path)
