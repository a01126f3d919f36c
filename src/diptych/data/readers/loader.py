"""Reads a manifest, a standard layout or a DataFrame into a Dataset."""

import hashlib
import math
import posixpath
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Protocol, runtime_checkable

from diptych.config.data import DataConfig
from diptych.data import storage
from diptych.data.copies import Clusters, find_clusters, join_by_blank_images
from diptych.data.dataset import Dataset
from diptych.data.images.scanning import ScanResult, scan_images
from diptych.data.limits import find_exceeded_limit
from diptych.data.readers.cells import is_image_name
from diptych.data.readers.columns import normalize_header
from diptych.data.readers.groups import count_first_row_groups, find_possible_group_columns
from diptych.data.readers.layouts import Manifest, open_manifest
from diptych.data.readers.parser import ParsedRecord, parse_manifest
from diptych.data.records import ImageRef, Kind, Record
from diptych.data.splits import assign_splits
from diptych.data.validation.rules import ValidationIssue, build_validation_error
from diptych.errors import InputError


@runtime_checkable
class DatasetFilter(Protocol):
    """A record predicate whose result also depends on the other records of the dataset."""

    def select(self, records: Sequence[Record]) -> set[int]:
        """Return the indices of the matching records."""


@dataclass
class ParsedDataset:
    """Every record of a source, valid or not, with its image hashes and its split."""

    entries: list[ParsedRecord]
    kind: Kind
    source: str
    scan: ScanResult
    declares_splits: bool
    clusters: Clusters
    """The clusters of `entries`, in their order."""
    column_violations: dict[str, tuple[int, list[str]]]
    """For each rule about columns, the number of violations and the offending columns."""

    def build_column_issue(self, rule_name: str) -> ValidationIssue:
        """Build the issue of a column rule. Names are private: in a headerless table, they are data."""
        count, columns = self.column_violations[rule_name]
        return ValidationIssue.from_measurement(rule_name, f"{count:,}", ", ".join(name[:40] for name in columns[:20]))

    def build_dataset(self, entries: list[ParsedRecord]) -> Dataset:
        """Build a Dataset from a subset of this source's entries."""
        records = (entry.record for entry in entries)
        return Dataset(records, self.kind, self.source, self.scan.versions, self.declares_splits)


def read_dataset(
    source: Any, config: DataConfig, *, hash_images: bool = True, exclude: Callable[[Record], bool] | None = None
) -> Dataset:
    """Read a dataset without running the validation suite. A record may have only one modality.

    Args:
        source: The path or URL of a manifest or a dataset directory, or a DataFrame.
        config: How to read and split it.
        hash_images: If False, no image is opened: hashes are empty, derived splits ignore shared images, and invalid
            records are dropped without an error. Use it only to display content.
        exclude: Selects records to omit. These need not be valid.

    Raises:
        InputError: The source cannot be read, its groups are ambiguous, or it has more invalid records than
            `config.on_bad_record` and `config.max_skipped_fraction` allow.
    """
    parsed = parse_dataset(source, config, hash_images=hash_images, inspect=config.on_bad_record == "skip")
    # Withdrawal and evaluation match records by group, so an ambiguous group is an error for them too.
    column_issues = [
        parsed.build_column_issue(rule_name) for rule_name, (count, _) in parsed.column_violations.items() if count
    ]
    if hash_images and any(issue.severity == "error" for issue in column_issues):
        raise build_validation_error(column_issues)
    excluded_indices = select_excluded(parsed.entries, exclude)
    entries = [entry for index, entry in enumerate(parsed.entries) if index not in excluded_indices]
    for entry in entries:
        if not (entry.errors or entry.record.images or entry.record.passages):
            entry.errors["empty_text"] = "it has neither text nor images."
    if hash_images:
        _check_invalid_count(entries, config)
    dataset = parsed.build_dataset([entry for entry in entries if not entry.errors])
    dataset.excluded_count = len(excluded_indices)
    return dataset


def parse_dataset(source: Any, config: DataConfig, *, hash_images: bool = True, inspect: bool = True) -> ParsedDataset:
    """Parse, hash and split every record. An invalid record is returned with its errors, and raises nothing.

    `inspect` also decodes the images, as in `scan_images`. The other arguments are those of `read_dataset`.
    """
    manifest = open_manifest(source, config)
    entries, unused_columns = parse_manifest(manifest, config)
    if config.blank_group == "fill_down":
        _fill_groups_down(entries)
    column_violations = _inspect_columns(manifest, entries, unused_columns, config)
    manifest.rows.clear()  # Free the cells before the images are read.
    entries.sort(key=lambda entry: entry.record.id)
    kind = config.kind or _infer_kind(entries)
    for entry in entries:
        entry.record = _coerce_to_kind(entry.record, kind)
        if exceeded_limit := find_exceeded_limit(entry.record):
            entry.errors["over_limit"] = f"it has {exceeded_limit}."
            entry.record = replace(entry.record, images=())
    scan = ScanResult()
    if hash_images:
        locations = dict.fromkeys(image.location for entry in entries for image in entry.record.images)
        scan = scan_images(list(locations), inspect=inspect)
        for entry in entries:
            _apply_scan_result(scan, entry)
    declares_splits = not config.resplit and any(entry.record.split for entry in entries)
    # Invalid records are included, so that skipping or repairing one changes no other record's split.
    records = [entry.record for entry in entries]
    clusters = find_clusters(records, scan.signatures)
    splits = assign_splits(records, config, join_by_blank_images(records, clusters.labels, scan.signatures))
    for entry, split in zip(entries, splits, strict=True):
        if entry.record.split != split:
            entry.record = replace(entry.record, split=split)
        # After the split, which is hashed from the original id.
        if config.hash_path_ids:
            _hash_path_id(entry)
    return ParsedDataset(entries, kind, manifest.source, scan, declares_splits, clusters, column_violations)


def select_excluded(entries: list[ParsedRecord], exclude: Callable[[Record], bool] | None) -> set[int]:
    """Return the indices of the entries that `exclude` selects, under their id or the path that it replaced."""
    indices = _select_records([entry.record for entry in entries], exclude)
    if exclude and any(entry.original_id for entry in entries):
        original_records = [replace(entry.record, id=entry.original_id or entry.record.id) for entry in entries]
        indices = indices | _select_records(original_records, exclude)
    return indices


def compute_skip_limit(record_count: int, config: DataConfig) -> int:
    """Return the number of records that `data.max_skipped_fraction` allows to be skipped."""
    return math.ceil(round(config.max_skipped_fraction * record_count, 6))


def build_skip_limit_issue(skipped_count: int, record_count: int, config: DataConfig) -> ValidationIssue:
    """Build the issue that reports more skipped records than the limit allows."""
    description = (
        f"{skipped_count:,} of {record_count:,}, and the limit is {compute_skip_limit(record_count, config):,}"
    )
    return ValidationIssue.from_measurement("too_many_skipped", description)


def _select_records(records: list[Record], exclude: Callable[[Record], bool] | None) -> set[int]:
    if isinstance(exclude, DatasetFilter):
        return exclude.select(records)
    return {index for index, record in enumerate(records) if exclude and exclude(record)}


def _check_invalid_count(entries: list[ParsedRecord], config: DataConfig) -> None:
    invalid_entries = [entry for entry in entries if entry.errors]
    can_skip = config.on_bad_record == "skip"
    if len(invalid_entries) <= (compute_skip_limit(len(entries), config) if can_skip else 0):
        return
    issues = [entry.build_issue(rule_name) for entry in invalid_entries for rule_name in entry.errors]
    if can_skip:
        issues.append(build_skip_limit_issue(len(invalid_entries), len(entries), config))
    raise build_validation_error(issues)


def _inspect_columns(
    manifest: Manifest, entries: list[ParsedRecord], unused_columns: list[str], config: DataConfig
) -> dict[str, tuple[int, list[str]]]:
    """Build `ParsedDataset.column_violations` from `entries` in the table's order."""
    group_columns = []
    first_row_group_count = 0
    if not any(entry.record.group for entry in entries):
        first_rows = {(entry.file, entry.row) for entry in entries if entry.is_readable}
        cells = [row.cells for row in manifest.rows if (row.file, row.number) in first_rows]
        group_columns = find_possible_group_columns(unused_columns, cells)
    elif config.blank_group == "auto":
        first_row_group_count = count_first_row_groups([entry.record for entry in entries if entry.is_readable])
    metadata_columns = set(map(normalize_header, config.metadata))
    unused_columns = [name for name in unused_columns if name not in metadata_columns]
    return {
        "unused_column": (len(unused_columns), unused_columns),
        "possible_group_column": (len(group_columns), group_columns),
        "group_on_first_row": (first_row_group_count, []),
    }


def _fill_groups_down(entries: list[ParsedRecord]) -> None:
    for previous, entry in pairwise(entries):
        if not entry.record.group and entry.file == previous.file:
            entry.record = replace(entry.record, group=previous.record.group)


def _hash_path_id(entry: ParsedRecord) -> None:
    record = entry.record
    path = record.id.replace("\\", "/")
    # A DICOM file often has no extension.
    suffix = path if storage.is_remote(path) else "/" + posixpath.normpath(path).lstrip("./")
    is_image_path = any(unicodedata.normalize("NFC", image.location).endswith(suffix) for image in record.images)
    if is_image_path or is_image_name(path):
        entry.original_id = record.id
        entry.record = replace(record, id=f"image-{hashlib.sha256(record.id.encode()).hexdigest()[:16]}")


def _infer_kind(entries: list[ParsedRecord]) -> Kind:
    text_entry = next((entry for entry in entries if entry.record.text), None)
    steps_entry = next((entry for entry in entries if entry.record.steps), None)
    if text_entry and steps_entry:
        raise InputError(
            f"{text_entry.file} has text (row {text_entry.row}) and steps (row {steps_entry.row}), so the model is "
            "ambiguous. Set data.kind to report or procedure."
        )
    return "procedure" if steps_entry else "report"


def _coerce_to_kind(record: Record, kind: Kind) -> Record:
    if kind == "report" and record.steps:
        return replace(record, text=record.text or "\n".join(record.steps), steps=())
    return replace(record, text=None) if record.steps and record.text else record


def _apply_scan_result(scan: ScanResult, entry: ParsedRecord) -> None:
    locations = [image.location for image in entry.record.images]
    for location in locations:
        if location in scan.errors:
            rule_name, detail = scan.errors[location]
            entry.errors[rule_name] = f"{entry.errors[rule_name]} {detail}" if rule_name in entry.errors else detail
    images = tuple(ImageRef(scan.hashes.get(location, ""), location) for location in locations)
    entry.record = replace(entry.record, images=images)
