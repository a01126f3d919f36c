"""Validates a dataset, and writes the validation report."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from diptych.config.data import DataConfig
from diptych.data.copies import Clusters
from diptych.data.dataset import Dataset
from diptych.data.readers.loader import build_skip_limit_issue, compute_skip_limit, parse_dataset, select_excluded
from diptych.data.readers.parser import ParsedRecord
from diptych.data.records import SPLITS, Record
from diptych.data.snapshot import Snapshot
from diptych.data.splits import find_leak_sources
from diptych.data.validation import checks
from diptych.data.validation.custom_suite import CustomSuite
from diptych.data.validation.drift import measure_drift
from diptych.data.validation.expectations import ExpectationRunner
from diptych.data.validation.rules import (
    RULES,
    Measurement,
    ValidationIssue,
    build_validation_error,
    describe_issues,
    group_by_rule,
)
from diptych.utils.documents import DocumentFormat
from diptych.utils.files import write_atomically
from diptych.utils.templates import render_template

VALIDATION_FORMAT = DocumentFormat("validation.json")


@dataclass
class ValidationResult:
    dataset: Dataset
    """The usable records."""
    snapshot: Snapshot
    issues: list[ValidationIssue]
    expectations: list[dict[str, Any]]
    """A summary of each evaluated expectation."""
    skipped: list[list[ValidationIssue]]
    """The issues of each record that `data.on_bad_record=skip` omitted."""
    withdrawn: list[str]
    """The ids of the records that `exclude` selected."""

    @property
    def passed(self) -> bool:
        return not any(issue.severity == "error" for issue in self.issues)

    def raise_for_errors(self) -> None:
        """Raise BadDataError if any issue is an error."""
        if not self.passed:
            raise build_validation_error(self.issues)

    def build_summary(self, *, private: bool = True) -> dict[str, Any]:
        """Return the result as JSON data. With `private=False`, as for MLflow, messages quote no paths or cells."""
        error_count = sum(issue.severity == "error" for issue in self.issues)
        return {
            "passed": self.passed,
            "records": len(self.dataset.records),
            "digest": self.dataset.digest,
            "kind": self.dataset.kind,
            "images": sum(len(record.images) for record in self.dataset.records),
            "splits": {split: len(self.dataset.get_split(split)) for split in SPLITS},
            "labels": checks.count_labels(self.dataset),
            "errors": error_count,
            "warnings": len(self.issues) - error_count,
            "problems": [issue.to_dict(private=private) for issue in self.issues],
            "skipped": [
                {
                    "id": issues[0].get_display_id(private=private),
                    "row": issues[0].row,
                    "checks": [issue.check for issue in issues],
                }
                for issues in self.skipped
            ],
            "withdrawn": self.withdrawn,
        }

    def describe(self) -> str:
        """Return the result as text for a terminal. It may quote paths and cells."""
        status = "Passed" if self.passed else "Failed"
        split_sizes = ", ".join(f"{len(self.dataset.get_split(split)):,} {split}" for split in SPLITS)
        summary_line = f"{status}: {len(self.dataset.records):,} usable {self.dataset.kind} records ({split_sizes})"
        if self.skipped:
            summary_line += f", {len(self.skipped):,} skipped"
        if self.withdrawn:
            summary_line += f", {len(self.withdrawn):,} withdrawn"
        lines = [summary_line, f"Digest: {self.dataset.digest}"]
        for severity in "warning", "error":
            if issues := [issue for issue in self.issues if issue.severity == severity]:
                lines += ["", f"{severity.capitalize()}s ({len(issues):,})", describe_issues(issues)]
        return "\n".join(lines)

    def write_artifacts(self, directory: Path) -> None:
        """Write the snapshot and the report, which contain no text, pixels, image paths or plain groups."""
        document = {**self.build_summary(private=False), "expectations": self.expectations}
        self.snapshot.save(directory / "snapshot.parquet")
        VALIDATION_FORMAT.write(directory, document)
        page = render_template(
            "validation.html",
            "diptych.data.validation",
            **document,
            issues_by_rule=group_by_rule(self.issues),
            rules=RULES,
        )
        with write_atomically(directory / "validation.html") as temporary_path:
            temporary_path.write_text(page, encoding="utf-8")


def validate_dataset(
    source: Any,
    config: DataConfig,
    *,
    previous: Snapshot | None = None,
    exclude: Callable[[Record], bool] | None = None,
    measure_embedding_drift: Callable[[Dataset, Snapshot], dict[str, Measurement]] | None = None,
) -> ValidationResult:
    """Read a dataset and report all of its issues at once. Invalid records raise nothing: see `passed`.

    Args:
        source: The path or URL of a manifest or a dataset directory, or a DataFrame.
        config: How to read, split and check it.
        previous: The snapshot of the champion's data, to measure drift against.
        exclude: Selects the withdrawn records, which are omitted.
        measure_embedding_drift: Measures drift with the champion's model, by rule name. It is called only if the data
            differs from `previous`.

    Raises:
        InputError: The source cannot be read, or `config.expectation_suite` cannot be read or evaluated.
    """
    custom_suite = CustomSuite.load(config.expectation_suite, config.metadata) if config.expectation_suite else None
    parsed = parse_dataset(source, config)
    signatures = parsed.scan.signatures
    excluded_indices = select_excluded(parsed.entries, exclude)
    withdrawn_ids = [parsed.entries[index].record.id for index in sorted(excluded_indices)]
    entries = [entry for index, entry in enumerate(parsed.entries) if index not in excluded_indices]

    runner = ExpectationRunner()
    issues_by_index = checks.check_each_record(runner, entries)
    record_issues = [issues_by_index[index] for index in sorted(issues_by_index)]
    issues = [issue for issue_list in record_issues for issue in issue_list]
    usable_entries = [entry for index, entry in enumerate(entries) if index not in issues_by_index]
    skipped = []
    if config.on_bad_record == "skip" and len(record_issues) > compute_skip_limit(len(entries), config):
        issues.append(build_skip_limit_issue(len(record_issues), len(entries), config))
    elif config.on_bad_record == "skip":
        issues = [replace(issue, severity="warning") for issue in issues]
        skipped = record_issues
        entries = usable_entries

    # The remaining checks include invalid records, so that fixing those records reveals no new issue.
    readable_entries = [entry for entry in entries if entry.is_readable]
    index_by_identity = {id(entry): index for index, entry in enumerate(parsed.entries)}
    clusters = parsed.clusters.select([index_by_identity[id(entry)] for entry in readable_entries])
    issues += checks.check_between_records(runner, readable_entries, clusters, signatures, config)
    if not config.keep_given_splits:
        _move_leaked_records(readable_entries, clusters)
    dataset = parsed.build_dataset(usable_entries)
    snapshot = Snapshot.from_dataset(dataset, signatures)
    template_count = sum(map(bool, clusters.templates))
    measurements = {
        "too_many_blank": checks.measure_blank_fraction(dataset, signatures),
        "repeated_text": checks.measure_repeated_text_fraction(dataset),
        "template_image": Measurement(template_count, f"{template_count:,} records"),
    }
    if previous and previous.digest != dataset.digest:
        issues += checks.check_changed_splits(runner, readable_entries, previous)
        measurements |= measure_drift(dataset, snapshot, previous)
        if measure_embedding_drift:
            measurements |= measure_embedding_drift(dataset, snapshot)
    aligned_entries = [entry for entry in readable_entries if not entry.may_be_misaligned]
    issues += checks.check_columns(runner, parsed)
    issues += checks.check_splits(runner, parsed.build_dataset(readable_entries))
    issues += checks.check_labels(runner, parsed.build_dataset(aligned_entries))
    issues += checks.check_measurements(runner, measurements)
    if custom_suite:
        issues += custom_suite.check_records(runner, aligned_entries)
    rule_names = list(RULES)
    issues.sort(key=lambda issue: (issue.severity, rule_names.index(issue.check), issue.file, issue.row or 0))
    return ValidationResult(dataset, snapshot, issues, runner.results, skipped, withdrawn_ids)


def _move_leaked_records(entries: list[ParsedRecord], clusters: Clusters) -> None:
    """Move each record to its cluster's highest-precedence split: train, then val, then test."""
    for index, source_index in find_leak_sources([entry.record for entry in entries], clusters.labels).items():
        entries[index].record = replace(entries[index].record, split=entries[source_index].record.split)
