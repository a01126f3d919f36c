"""The validation rules, and the issues that report their violations."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

from diptych.data.splits import MIN_SPLIT_SIZE
from diptych.errors import BadDataError
from diptych.utils.terminal import join_escaped_lines

Severity = Literal["error", "warning"]

_SKIP_HINT = ", or set data.on_bad_record=skip to continue without them."
_MAX_LISTED_ISSUES = 5


@dataclass(frozen=True)
class Rule:
    """Bounds on one measurement. By default the measurement is a number of violations, which must be 0."""

    severity: Severity
    title: str
    remedy: str
    minimum: float = 0
    maximum: float | None = 0
    column: str | None = None
    """The column of the record-level table that the bounds apply to. If None, a column named after the rule."""


class Measurement(NamedTuple):
    """A dataset-level statistic, with the description that is reported if it violates its rule."""

    value: float
    description: str


def _build_minimum_rule(minimum: int, severity: Severity, title: str, remedy: str, column: str | None = None) -> Rule:
    return Rule(severity, title, remedy, minimum, None, column)


def _build_drift_rule(maximum: float, title: str) -> Rule:
    return Rule("warning", title, "Check whether the export or its source has changed.", maximum=maximum)


RULES = {
    # Errors that make one record unusable.
    "malformed_record": Rule("error", "The record cannot be read", "Correct these rows" + _SKIP_HINT),
    "shifted_cells": Rule(
        "error",
        "Part of a text seems to be in another column, after an unquoted delimiter or line break",
        "Put the whole text in quotation marks" + _SKIP_HINT,
    ),
    "duplicate_id": Rule("error", "The id is used more than once", "Give each record its own id" + _SKIP_HINT),
    "over_limit": Rule("error", "The record exceeds a limit", "Split or shorten these records" + _SKIP_HINT),
    "missing_image": Rule("error", "An image does not exist", "Fix the paths or data.image_root" + _SKIP_HINT),
    "unreadable_image": Rule("error", "An image is unreadable or too large", "Replace these files" + _SKIP_HINT),
    "empty_text": _build_minimum_rule(
        1, "error", "The record has no text", "Fill in the text or steps" + _SKIP_HINT, "text_length"
    ),
    "no_images": _build_minimum_rule(
        1, "error", "The record has no image", "List their images" + _SKIP_HINT, "image_count"
    ),
    # Relations between records.
    "group_in_two_splits": Rule(
        "error", "The group is in two splits", "Keep each group in one split, or set data.resplit=true.", maximum=1
    ),
    "image_in_two_splits": Rule(
        "error", "The same image is in two splits", "Keep it in one split, or set data.resplit=true.", maximum=1
    ),
    "blank_image": Rule("warning", "An image is one uniform color", "It carries no information. Replace or remove it."),
    "near_duplicate_image": Rule(
        "warning",
        "A near-duplicate of an image links the record to another split",
        "Such a record moves to that split and is not scored, unless data.keep_given_splits is set.",
    ),
    "duplicate_record": Rule("warning", "Another record has the same text and images", "Keep one of each."),
    "unlabelled_record": Rule("warning", "The record has no label, though others do", "Label these records."),
    "changed_split": Rule(
        "warning",
        "The champion was trained or validated on this record, which is now in test",
        "Keep records in their splits, so that versions can be compared on all of test.",
    ),
    # Labels.
    "unseen_label": _build_minimum_rule(
        1, "warning", "The label is not in train", "Add training records that have it."
    ),
    "rare_label": _build_minimum_rule(
        3, "warning", "The label has too few test records to score", "Its per-label scores are unreliable. Add records."
    ),
    "misspelt_label": Rule(
        "warning", "The label differs from another only in case, spaces or punctuation", "Use one spelling.", maximum=1
    ),
    # Splits.
    "empty_split": _build_minimum_rule(
        MIN_SPLIT_SIZE,
        "error",
        "The split is empty or has one record",
        f"Train, val and test each need {MIN_SPLIT_SIZE} records or more, and share no group, image or near-duplicate. "
        "Add records, or set data.resplit=true if the manifest's own splits omit a split or leak.",
    ),
    "small_split": _build_minimum_rule(
        20, "warning", "The split is small", "Expect wide confidence intervals. Add records."
    ),
    # The whole dataset.
    "too_many_skipped": Rule(
        "error", "Too many records were skipped", "Repair the data, or raise data.max_skipped_fraction."
    ),
    "too_many_blank": Rule("error", "Too many images are blank", "Check how they were exported.", maximum=0.25),
    "possible_group_column": Rule(
        "error",
        "No column is the group, and unused columns seem to identify patients",
        "Name the patient's column with data.columns.group, or list these in data.ignore_columns if none is a group.",
    ),
    "group_on_first_row": Rule(
        "error",
        "Some groups seem to be written on their first row only",
        "Set data.blank_group=fill_down if a blank continues the group above, or data.blank_group=none if it does not.",
    ),
    "template_image": Rule(
        "warning",
        "Many records share an image, such as a logo, beside images of their own",
        "It is treated as a template, and may be in any split. Remove it if it is not specific to a record.",
    ),
    "unused_column": Rule("warning", "Some columns are not used", "If one contains a field, name it in data.columns."),
    "repeated_text": Rule(
        "warning",
        "Many test texts are also in train",
        "This is normal for template reports. Test scores may overstate performance on unseen text.",
        maximum=0.05,
    ),
    "records_lost": _build_drift_rule(0.1, "There are fewer records than the champion had"),
    "records_gained": _build_drift_rule(1.0, "There are far more records than the champion had"),
    "label_drift": _build_drift_rule(0.15, "The labels differ from the champion's"),
    "length_drift": _build_drift_rule(0.2, "The texts' lengths differ from the champion's"),
    "image_count_drift": _build_drift_rule(0.2, "The images per record differ from the champion's"),
    "word_drift": _build_drift_rule(0.15, "New texts use words that the champion's data did not"),
    # These two measure 1 - p of a permutation test.
    "image_drift": _build_drift_rule(0.99, "New images differ from the champion's training images"),
    "text_drift": _build_drift_rule(0.99, "New texts differ from the champion's training texts"),
    # data.expectation_suite.
    "expectation_error": Rule(
        "error", "A critical expectation is not met", "Correct the data or data.expectation_suite."
    ),
    "expectation_warning": Rule("warning", "An expectation is not met", "Correct the data or data.expectation_suite."),
}


@dataclass(frozen=True, slots=True)
class ValidationIssue:
    """One violation of the rule `RULES[check]`."""

    check: str
    severity: Severity
    message: str
    """Safe to log to MLflow: it contains only ids, labels and numbers."""
    private_message: str = ""
    """Replaces `message` in the terminal. It may quote a path or a cell, which can identify a patient."""
    file: str = ""
    row: int | None = None
    id: str | None = None
    id_is_private: bool = False
    """Whether `id` may be part of a text, and so must not be logged to MLflow."""

    @classmethod
    def from_measurement(cls, rule_name: str, description: str, private_description: str = "") -> Self:
        """Build an issue of a label, a split or the dataset. The terminal shows `private_description`, if given."""
        rule = RULES[rule_name]
        private_message = f"{rule.title}: {private_description}." if private_description else ""
        return cls(rule_name, rule.severity, f"{rule.title}: {description}.", private_message)

    def get_display_id(self, *, private: bool = False) -> str | None:
        """Return the record's id, or None if it is private and `private` is False."""
        return self.id if private or not self.id_is_private else None

    def get_message(self, *, private: bool) -> str:
        """Return the private message if `private` is True and there is one, otherwise the public message."""
        return self.private_message if private and self.private_message else self.message

    def describe(self, *, private: bool = True) -> str:
        """Return one line with the issue's location and message, with control characters escaped."""
        location = ", ".join(filter(None, [self.file, f"row {self.row}" if self.row else ""]))
        if record_id := self.get_display_id(private=private):
            location += f' (id "{record_id}")'
        message = self.get_message(private=private)
        return join_escaped_lines(f"{location}: {message}" if location else message)

    def to_dict(self, *, private: bool) -> dict[str, Any]:
        """Return the issue as an element of a validation summary's `problems`."""
        return {
            "severity": self.severity,
            "check": self.check,
            "file": self.file or None,
            "row": self.row,
            "id": self.get_display_id(private=private),
            "message": self.get_message(private=private),
        }


def build_validation_error(issues: Iterable[ValidationIssue]) -> BadDataError:
    """Build the exception that reports the issues of severity "error"."""
    errors = [issue for issue in issues if issue.severity == "error"]
    return BadDataError(describe_issues(errors), describe_issues(errors, private=False))


def group_by_rule(issues: Iterable[ValidationIssue]) -> dict[str, list[ValidationIssue]]:
    """Group `issues` by rule name, preserving their order."""
    issues_by_rule = defaultdict(list)
    for issue in issues:
        issues_by_rule[issue.check].append(issue)
    return issues_by_rule


def describe_issues(issues: Iterable[ValidationIssue], *, private: bool = True) -> str:
    """Return text with each rule's first few issues, the number of remaining ones, and the remedy."""
    lines = []
    for rule_name, rule_issues in group_by_rule(issues).items():
        lines += [issue.describe(private=private) for issue in rule_issues[:_MAX_LISTED_ISSUES]]
        remaining_count = len(rule_issues) - _MAX_LISTED_ISSUES
        prefix = f"{remaining_count:,} more like this. " if remaining_count > 0 else ""
        lines.append(f"  {prefix}{RULES[rule_name].remedy}")
    return "\n".join(lines)
