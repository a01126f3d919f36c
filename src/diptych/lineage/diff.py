"""The differences between two versions: records, config, encoders, code and metrics."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from diptych.evaluation.metrics import average_directions
from diptych.registry.model_version import ModelVersion
from diptych.registry.withdrawals import WithdrawalLog

if TYPE_CHECKING:
    from pandas import DataFrame

_MIN_SHARED_RECORDS = 10
# The snapshot column that each reported field of a record is compared by.
_FIELD_COLUMNS = {"text": "text_sha256", "images": "image_sha256s", "labels": "labels"}


def compare_versions(old: ModelVersion, new: ModelVersion) -> dict[str, Any]:
    """Return the differences between two retrieval versions.

    Returns:
        `records` and `indexed` list the added, removed and changed ids of the training data and of the index.
        `settings`, `encoders`, `code`, `metrics` and `served_metrics` have the format of `diff_dicts`.
        `metrics_basis` describes the records that the metrics were computed on.
    """
    old_metadata = old.retrieval_metadata
    new_metadata = new.retrieval_metadata
    return {
        "against": str(old),
        "records": _diff_snapshots(old.snapshot.frame, new.snapshot.frame),
        "indexed": _diff_snapshots(old.index_snapshot.frame, new.index_snapshot.frame),
        "settings": diff_dicts(old_metadata.config, new_metadata.config),
        "encoders": diff_dicts(old_metadata.encoders, new_metadata.encoders),
        "code": diff_dicts(old_metadata.code, new_metadata.code),
        **_compare_metrics(old, new),
    }


def diff_dicts(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Return {dotted key: [old value, new value]} for each leaf that differs. A missing leaf counts as None."""
    old_leaves = dict(flatten_dict(old))
    new_leaves = dict(flatten_dict(new))
    return {
        key: [old_leaves.get(key), new_leaves.get(key)]
        for key in sorted(old_leaves.keys() | new_leaves.keys())
        if old_leaves.get(key) != new_leaves.get(key)
    }


def flatten_dict(mapping: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each leaf of nested dictionaries. An empty dictionary is a leaf."""
    for key, value in mapping.items():
        if isinstance(value, dict) and value:
            yield from flatten_dict(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _compare_metrics(old: ModelVersion, new: ModelVersion) -> dict[str, Any]:
    """Compare the stored metrics if the test sets are identical. Otherwise rescore both versions on shared records."""
    old_rows = _get_test_rows(old)
    if _list_content_keys(old_rows, "labels") == _list_content_keys(_get_test_rows(new), "labels"):
        description = f"Metrics are on the {len(old_rows):,} test records of both versions."
        return {
            "metrics_basis": {"records": len(old_rows), "rescored": False, "text": description},
            "metrics": diff_dicts(old.metadata.metrics, new.metadata.metrics),
            "served_metrics": diff_dicts(old.served_metrics, new.served_metrics),
        }

    shared_rows = _select_shared_test_rows(old, new)
    if not (old.has_weights and new.has_weights):
        metric_changes = {}
        description = "Metrics are not compared: the test sets differ, and a purge erased one version's weights."
    elif len(shared_rows) >= _MIN_SHARED_RECORDS:
        metric_names = list(old.served_metrics)
        old_metrics = _compute_metrics(old, shared_rows, metric_names)
        new_metrics = _compute_metrics(new, shared_rows, metric_names)
        metric_changes = diff_dicts(old_metrics, new_metrics)
        description = (
            f"The test sets differ. Metrics are on the {len(shared_rows):,} test records that both share, under the "
            f"labels of {old}, without re-ranking."
        )
    else:
        metric_changes = {}
        description = (
            "Metrics are not compared: the versions share too few test records. "
            "Use `diptych evaluate` to score both on another dataset."
        )
    return {
        "metrics_basis": {"records": len(shared_rows), "rescored": True, "text": description},
        "metrics": metric_changes,
        "served_metrics": metric_changes,
    }


def _select_shared_test_rows(old: ModelVersion, new: ModelVersion) -> "DataFrame":
    """Return the test rows of `old` that are not withdrawn, and unchanged in both indexes and the new test split."""
    frames = (_get_test_rows(new), old.index_snapshot.frame, new.index_snapshot.frame)
    shared_keys = set.intersection(*(set(_list_content_keys(frame)) for frame in frames))
    withdrawals = WithdrawalLog.read()
    withdrawn_ids = withdrawals.find_withdrawn_ids(old.name, old.snapshot)
    withdrawn_ids |= withdrawals.find_withdrawn_ids(new.name, new.snapshot)
    old_rows = _get_test_rows(old)
    shared_rows = old_rows.loc[[key in shared_keys for key in _list_content_keys(old_rows)]]
    return shared_rows[~shared_rows["id"].isin(withdrawn_ids)]


def _compute_metrics(version: ModelVersion, rows: "DataFrame", metric_names: list[str]) -> dict[str, float]:
    from diptych.promotion.version_scorer import VersionScorer

    scores = VersionScorer(version).score_indexed_rows(rows)
    return {name: float(average_directions(scores, name).mean()) for name in metric_names}


def _get_test_rows(version: ModelVersion) -> "DataFrame":
    frame = version.snapshot.frame
    return frame[frame["split"] == "test"]


def _list_content_keys(rows: "DataFrame", *list_columns: str) -> list[tuple[Any, ...]]:
    """Return a hashable key for each row: its id, text hash and image hashes, followed by `list_columns`."""
    tuple_columns = (map(tuple, rows[column]) for column in ("image_sha256s", *list_columns))
    return list(zip(rows["id"], rows["text_sha256"], *tuple_columns, strict=True))


def _diff_snapshots(old_frame: "DataFrame", new_frame: "DataFrame") -> dict[str, Any]:
    old_rows = {row.id: row for row in old_frame.itertuples()}
    new_rows = {row.id: row for row in new_frame.itertuples()}
    changed_fields = {
        record_id: _list_changed_fields(old_rows[record_id], new_rows[record_id])
        for record_id in sorted(old_rows.keys() & new_rows.keys())
    }
    return {
        "added": sorted(new_rows.keys() - old_rows.keys()),
        "removed": sorted(old_rows.keys() - new_rows.keys()),
        "changed": {record_id: fields for record_id, fields in changed_fields.items() if fields},
    }


def _list_changed_fields(old_row: Any, new_row: Any) -> list[str]:
    fields = [field for field, column in _FIELD_COLUMNS.items() if getattr(old_row, column) != getattr(new_row, column)]
    if not fields and old_row.record_sha256 != new_row.record_sha256:
        fields.append("ingredients")
    if old_row.split != new_row.split:
        fields.append("split")
    # A group key starts with its secret's fingerprint. Keys under different secrets are not comparable.
    fingerprints = {key.partition("-")[0] for key in (old_row.group_key, new_row.group_key) if key}
    if old_row.group_key != new_row.group_key and len(fingerprints) == 1:
        fields.append("group")
    return fields
