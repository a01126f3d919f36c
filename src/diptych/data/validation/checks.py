"""Measures records, labels and splits, and reports the measurements that violate their rules."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from diptych.config.data import DataConfig
from diptych.data.copies import Clusters
from diptych.data.dataset import Dataset, hash_record
from diptych.data.images.scanning import BLANK_SIGNATURE
from diptych.data.pseudonyms import normalize_group
from diptych.data.readers.columns import normalize_header
from diptych.data.readers.loader import ParsedDataset
from diptych.data.readers.parser import ParsedRecord
from diptych.data.records import SPLITS, Record
from diptych.data.snapshot import Snapshot
from diptych.data.splits import find_leak_sources
from diptych.data.validation.expectations import ExpectationRunner
from diptych.data.validation.record_table import Table, build_record_table
from diptych.data.validation.rules import Measurement, ValidationIssue

_READ_ERRORS = "malformed_record", "shifted_cells", "duplicate_id", "over_limit", "missing_image", "unreadable_image"


def check_each_record(runner: ExpectationRunner, entries: list[ParsedRecord]) -> dict[int, list[ValidationIssue]]:
    """Return the issues of each record that is unusable on its own, by its index in `entries`."""
    table: Table = {rule_name: [int(rule_name in entry.errors) for entry in entries] for rule_name in _READ_ERRORS}
    # An unreadable record has missing values, so it is not also reported as empty.
    records = [entry.record if entry.is_readable else None for entry in entries]
    table |= build_record_table(records, ["text_length", "image_count"])
    issues = defaultdict(list)
    for rule_name, index in runner.check_rules("records", table):
        issues[index].append(entries[index].build_issue(rule_name))
    return dict(issues)


def check_between_records(
    runner: ExpectationRunner,
    entries: list[ParsedRecord],
    clusters: Clusters,
    signatures: dict[str, bytes],
    config: DataConfig,
) -> list[ValidationIssue]:
    """Check `entries` against each other, in the splits that they were read with."""
    records = [entry.record for entry in entries]
    # A blank image leaks nothing, so it may be in any number of splits.
    image_hashes = [[image.sha256 for image in record.images if signatures.get(image.sha256)] for record in records]
    get_group_key = str if config.keep_given_splits else normalize_group
    group_keys = [[get_group_key(record.group)] if record.group else [] for record in records]
    group_split_counts, group_conflicts = _count_splits_per_key(records, group_keys)
    non_template_hashes = [
        [digest for digest in digests if digest not in templates]
        for digests, templates in zip(image_hashes, clusters.templates, strict=True)
    ]
    image_split_counts, image_conflicts = _count_splits_per_key(records, non_template_hashes)
    clusters_in_error = {clusters.labels[index] for index in group_conflicts | image_conflicts}
    near_duplicates = {
        index: source_index
        for index, source_index in find_leak_sources(records, clusters.labels).items()
        if clusters.labels[index] not in clusters_in_error
    }
    duplicates = _find_duplicates(records, image_hashes)
    has_labels = any(record.labels for record in records)
    table: Table = {
        "group_in_two_splits": [*group_split_counts],
        "image_in_two_splits": [*image_split_counts],
        "near_duplicate_image": [int(index in near_duplicates) for index in range(len(records))],
        "duplicate_record": [int(index in duplicates) for index in range(len(records))],
        "blank_image": [len(_find_blank_images(record, signatures)) for record in records],
        "unlabelled_record": [int(has_labels and not record.labels) for record in records],
    }
    conflicts = {
        "group_in_two_splits": group_conflicts,
        "image_in_two_splits": image_conflicts,
        "near_duplicate_image": near_duplicates,
        "duplicate_record": duplicates,
    }
    issues = []
    for rule_name, index in runner.check_rules("readable records", table):
        title_suffix = ""
        if rule_name in conflicts:
            title_suffix = _describe_conflict(records[index], entries[conflicts[rule_name][index]])
        elif rule_name == "blank_image":
            image_numbers = ", ".join(map(str, _find_blank_images(records[index], signatures)))
            title_suffix = f": number {image_numbers} of {len(records[index].images)}"
        issues.append(entries[index].build_issue(rule_name, title_suffix))
    return issues


def check_changed_splits(
    runner: ExpectationRunner, entries: list[ParsedRecord], previous: Snapshot
) -> list[ValidationIssue]:
    """Report the test records that are in the train or val split of `previous`, with the same id and content."""
    fitted_hashes = set(previous.frame["record_sha256"][previous.frame["split"] != "test"])
    table: Table = {
        "changed_split": [
            int(entry.record.split == "test" and hash_record(entry.record) in fitted_hashes) for entry in entries
        ]
    }
    return [entries[index].build_issue(rule_name) for rule_name, index in runner.check_rules("records in test", table)]


def check_columns(runner: ExpectationRunner, parsed: ParsedDataset) -> list[ValidationIssue]:
    """Check for unused columns and implicit groups."""
    table: Table = {rule_name: [count] for rule_name, (count, _) in parsed.column_violations.items()}
    return [parsed.build_column_issue(rule_name) for rule_name, _ in runner.check_rules("columns", table)]


def check_labels(runner: ExpectationRunner, dataset: Dataset) -> list[ValidationIssue]:
    """Check for labels that are missing from train, rare in test, or spelled in several ways."""
    label_counts = count_labels(dataset)
    labels = list(label_counts)
    normalized_labels = [re.sub(r"[\s_.-]", "", normalize_header(label)) for label in labels]
    spelling_counts = Counter(normalized_labels)
    table: Table = {
        "unseen_label": [counts["train"] for counts in label_counts.values()],
        "rare_label": [counts["test"] for counts in label_counts.values()],
        "misspelt_label": [spelling_counts[label] for label in normalized_labels],
    }
    violations = runner.check_rules("labels", table)
    unseen_indices = {index for rule_name, index in violations if rule_name == "unseen_label"}
    issues = []
    for rule_name, index in violations:
        if rule_name == "rare_label" and index in unseen_indices:
            continue
        label = labels[index]
        counts = label_counts[label]
        description = f'"{label}" has {counts["train"]} in train, {counts["val"]} in val and {counts["test"]} in test'
        issues.append(ValidationIssue.from_measurement(rule_name, description))
    return issues


def check_splits(runner: ExpectationRunner, dataset: Dataset) -> list[ValidationIssue]:
    """Check for empty and small splits. An empty split is not also reported as small."""
    sizes: list[str | float | None] = [len(dataset.get_split(split)) for split in SPLITS]
    violations = runner.check_rules("splits", {"empty_split": sizes, "small_split": sizes})
    record_count = len(dataset.records)
    return [
        ValidationIssue.from_measurement(
            rule_name, f"{SPLITS[index]} has {sizes[index]} of the {record_count:,} records"
        )
        for rule_name, index in violations
        if rule_name == "empty_split" or ("empty_split", index) not in violations
    ]


def check_measurements(runner: ExpectationRunner, measurements: dict[str, Measurement]) -> list[ValidationIssue]:
    """Check dataset-level measurements, given by rule name."""
    table: Table = {rule_name: [measurement.value] for rule_name, measurement in measurements.items()}
    return [
        ValidationIssue.from_measurement(rule_name, measurements[rule_name].description)
        for rule_name, _ in runner.check_rules("dataset", table)
    ]


def count_labels(dataset: Dataset) -> dict[str, dict[str, int]]:
    """Return the number of records by label, then by split. Labels are sorted."""
    counts = Counter((label, str(record.split)) for record in dataset.records for label in record.labels)
    labels = sorted({label for label, _ in counts})
    return {label: {split: counts[label, split] for split in SPLITS} for label in labels}


def measure_blank_fraction(dataset: Dataset, signatures: dict[str, bytes]) -> Measurement:
    """Measure the fraction of images that are blank."""
    blank_count = sum(len(_find_blank_images(record, signatures)) for record in dataset.records)
    image_count = sum(len(record.images) for record in dataset.records)
    return Measurement(blank_count / max(image_count, 1), f"{blank_count:,} of {image_count:,}")


def measure_repeated_text_fraction(dataset: Dataset) -> Measurement:
    """Measure the fraction of test texts that also occur in train."""
    train_texts = {record.passages for record in dataset.get_split("train")}
    test_records = dataset.get_split("test")
    repeat_count = sum(record.passages in train_texts for record in test_records)
    return Measurement(repeat_count / max(len(test_records), 1), f"{repeat_count:,} of {len(test_records):,}")


def _find_blank_images(record: Record, signatures: dict[str, bytes]) -> list[int]:
    """Return the 1-based numbers of the record's blank images."""
    return [number for number, image in enumerate(record.images, 1) if signatures.get(image.sha256) == BLANK_SIGNATURE]


def _find_duplicates(records: Sequence[Record], image_hashes: list[list[str]]) -> dict[int, int]:
    """Map the index of each record that repeats an earlier one's text and images to that record's index."""
    first_indices: dict[object, int] = {}
    duplicates = {}
    for index, (record, digests) in enumerate(zip(records, image_hashes, strict=True)):
        first_index = first_indices.setdefault((record.title, record.passages, *digests), index)
        if digests and first_index != index:
            duplicates[index] = first_index
    return duplicates


def _count_splits_per_key(records: Sequence[Record], record_keys: list[list[str]]) -> tuple[list[int], dict[int, int]]:
    """Find the keys (groups or image hashes) that occur in several splits.

    Returns:
        For each record, the largest number of splits that one of its keys occurs in. Also a map from the index of each
        record where that exceeds 1 to the index of a record that has the key in another split.
    """
    first_indices: dict[str, dict[str | None, int]] = defaultdict(dict)
    for index, (record, keys) in enumerate(zip(records, record_keys, strict=True)):
        for key in keys:
            first_indices[key].setdefault(record.split, index)
    split_counts = []
    conflicts = {}
    for index, (record, keys) in enumerate(zip(records, record_keys, strict=True)):
        index_by_split = max((first_indices[key] for key in keys), key=len, default={})
        split_counts.append(len(index_by_split))
        if len(index_by_split) > 1:
            conflicts[index] = next(other for split, other in index_by_split.items() if split != record.split)
    return split_counts, conflicts


def _describe_conflict(record: Record, other: ParsedRecord) -> str:
    other_name = f"row {other.row}" if other.may_be_misaligned else f'row {other.row} (id "{other.record.id}")'
    return f": this record is in {record.split}, and {other_name} is in {other.record.split}"
