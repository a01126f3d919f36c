"""A user-defined Great Expectations suite (`data.expectation_suite`), evaluated on the record-level table."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import pandas as pd
from pydantic import BaseModel, Field, ValidationError

from diptych.data import storage
from diptych.data.limits import MAX_MANIFEST_BYTES
from diptych.data.readers.parser import ParsedRecord
from diptych.data.validation.expectations import Expectation, ExpectationRunner
from diptych.data.validation.record_table import RECORD_COLUMNS, Table, build_record_table
from diptych.data.validation.rules import RULES, ValidationIssue
from diptych.errors import InputError

_SETTING = "data.expectation_suite"
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?P<time>[T ][\d:.]+)?")


class _ExpectationEntry(BaseModel):  # type: ignore[no-redef]
    """An element of the suite's `expectations`. In mypy, the field `kwargs` collides with pydantic's `**kwargs`."""

    type: str
    kwargs: dict[str, Any]
    severity: Literal["critical", "warning", "info"] = "critical"

    @property
    def columns(self) -> list[str]:
        """The columns that the expectation reads."""
        names = [self.kwargs[key] for key in ("column", "column_A", "column_B") if key in self.kwargs]
        if isinstance(self.kwargs.get("column_list"), list):
            names += self.kwargs["column_list"]
        return list(map(str, names))


class _SuiteFile(BaseModel):
    expectations: list[_ExpectationEntry] = Field(min_length=1)


@dataclass(frozen=True)
class CustomSuite:
    expectations: list[_ExpectationEntry]
    sha256: str
    """The hash of the file. The file itself is not logged, because its arguments may quote text."""

    @classmethod
    def load(cls, location: str, metadata_names: Sequence[str] = ()) -> Self:
        """Read a suite in the JSON format of `ExpectationSuite.to_json_dict()` from a path or URL.

        Raises:
            InputError: The file does not exist, is not a suite, or names a column that is in neither `RECORD_COLUMNS`
                nor `metadata_names`.
        """
        try:
            content = storage.read_file(storage.resolve_location(location), MAX_MANIFEST_BYTES)
            expectations = _SuiteFile.model_validate(json.loads(content)).expectations
        except FileNotFoundError:
            raise InputError(f"{_SETTING}: {location} does not exist. Give the path of a JSON file.") from None
        except ValueError as error:
            raise InputError(
                f"{_SETTING}: {location} is not an expectation suite ({_describe_parse_error(error)}). "
                "Save ExpectationSuite.to_json_dict() as JSON."
            ) from None
        columns = [*RECORD_COLUMNS, *metadata_names]
        for number, expectation in enumerate(expectations, 1):
            for column in expectation.columns:
                if column not in columns:
                    raise InputError(
                        f"{_SETTING}, expectation {number}: there is no column {column!r}. "
                        f"The columns are: {', '.join(columns)}. Add others with data.metadata."
                    )
        return cls(expectations, hashlib.sha256(content).hexdigest())

    def check_records(self, runner: ExpectationRunner, entries: list[ParsedRecord]) -> list[ValidationIssue]:
        """Evaluate the suite on `entries`, and add each expectation's summary to `runner.results`.

        Returns:
            For each failed expectation, an issue per offending record, or a single issue if it is an aggregate or its
            column has no values. The severity "critical" gives errors, and any other gives warnings.

        Raises:
            InputError: An expectation is invalid or cannot be evaluated.
        """
        if not entries:
            return []
        records = [entry.record for entry in entries]
        table: Table = {name: [record.metadata[name] for record in records] for name in records[0].metadata}
        table |= build_record_table(records)
        configurations = [_convert_date_bounds(expectation.model_dump(), table) for expectation in self.expectations]
        outcomes = runner.evaluate_table(_SETTING, table, configurations)
        issues = []
        for number, (expectation, outcome) in enumerate(zip(self.expectations, outcomes, strict=True), 1):
            rule_name = "expectation_error" if expectation.severity == "critical" else "expectation_warning"
            description = f"number {number}, {expectation.type}({', '.join(expectation.columns)})"
            if outcome.is_vacuous:
                issues.append(ValidationIssue.from_measurement(rule_name, f"{description}, has only missing values"))
            elif not outcome.success and outcome.unexpected_indices:
                issues += [
                    entries[index].build_issue(rule_name, f": {description}") for index in outcome.unexpected_indices
                ]
            elif not outcome.success:
                issues.append(ValidationIssue.from_measurement(rule_name, description))
            runner.results.append(
                {
                    "check": rule_name,
                    "subject": "records",
                    "expectation": description,
                    "suite_sha256": self.sha256,
                    "minimum": None,
                    "maximum": None,
                    "severity": RULES[rule_name].severity,
                    "success": outcome.success and not outcome.is_vacuous,
                    "checked": len(entries),
                    "unexpected": len(outcome.unexpected_indices),
                }
            )
        return issues


def _convert_date_bounds(expectation: Expectation, table: Table) -> Expectation:
    """Rewrite a range of dates as a range of timestamps, over a column that this adds to `table`.

    Great Expectations parses a bound such as "2024-01-05", and then cannot compare it with the column's strings.
    """
    kwargs = expectation["kwargs"]
    column = str(kwargs.get("column"))
    bounds = {key: match for key in ("min_value", "max_value") if (match := _ISO_DATE.fullmatch(str(kwargs.get(key))))}
    if not bounds or not all(value is None or _ISO_DATE.fullmatch(str(value)) for value in table.get(column, [""])):
        return expectation
    # Bounds without a time compare calendar days, so that the last day is included whole.
    length = None if any(match["time"] for match in bounds.values()) else len("YYYY-MM-DD")
    timestamp_column = f"{column} (timestamp, {length})"
    try:
        timestamps = {key: pd.Timestamp(match[0]).timestamp() for key, match in bounds.items()}
        table[timestamp_column] = [value and pd.Timestamp(str(value)[:length]).timestamp() for value in table[column]]
    except ValueError:
        return expectation
    return expectation | {"kwargs": kwargs | timestamps | {"column": timestamp_column}}


def _describe_parse_error(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first_error = error.errors()[0]
    return f"{'.'.join(map(str, first_error['loc'])) or 'document'}: {first_error['msg']}"
