"""Evaluates expectations with Great Expectations, and caches the outcomes.

Only counts and row indices are returned. Great Expectations' own results quote cell values, which may be text.
"""

import json
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib.metadata import version
from typing import Any

import pandas as pd

from diptych.data.images.scan_cache import KeyValueCache
from diptych.data.validation.record_table import Table
from diptych.data.validation.rules import RULES
from diptych.errors import BadDataError, InputError
from diptych.utils.files import hash_json

Expectation = dict[str, Any]
"""An element of a suite's `expectations` in Great Expectations' JSON format: `type`, `kwargs` and `severity`."""


@dataclass(frozen=True)
class ExpectationOutcome:
    success: bool
    unexpected_indices: list[int]
    """The rows that violate a row-level expectation. Empty for an aggregate one."""
    is_vacuous: bool
    """Whether the expectation had only missing values to check, which Great Expectations counts as success."""


class ExpectationRunner:
    """Runs the expectations of one validation."""

    def __init__(self) -> None:
        self.results: list[dict[str, Any]] = []
        """A summary of each evaluated expectation, for the validation report."""
        # Importing the library takes longer than the rest of validating unchanged data, so outcomes are cached.
        self._cache = KeyValueCache(f"suite-2-gx-{version('great_expectations')}")

    def check_rules(self, subject: str, table: Table) -> list[tuple[str, int]]:
        """Evaluate each built-in rule whose column is in `table`. Missing values pass.

        Args:
            subject: What the rows of `table` are, for the validation report.
            table: Columns named after a rule, or after a rule's `column`.

        Returns:
            The rule name and row index of each violation.
        """
        row_count = len(next(iter(table.values())))
        if not row_count:
            return []
        rule_name_by_column = {rule.column or rule_name: rule_name for rule_name, rule in RULES.items()}
        rule_names = [rule_name_by_column[column] for column in table]
        expectations: list[Expectation] = [
            {
                "type": "expect_column_values_to_be_between",
                "kwargs": {
                    "column": column,
                    "min_value": RULES[rule_name].minimum,
                    "max_value": RULES[rule_name].maximum,
                },
            }
            for column, rule_name in zip(table, rule_names, strict=True)
        ]
        violations = []
        for rule_name, outcome in zip(rule_names, self.evaluate_table(subject, table, expectations), strict=True):
            rule = RULES[rule_name]
            self.results.append(
                {
                    "check": rule_name,
                    "subject": subject,
                    "expectation": "ExpectColumnValuesToBeBetween",
                    "minimum": rule.minimum,
                    "maximum": rule.maximum,
                    "severity": rule.severity,
                    "success": outcome.success,
                    "checked": row_count,
                    "unexpected": len(outcome.unexpected_indices),
                }
            )
            violations += [(rule_name, index) for index in outcome.unexpected_indices]
        return violations

    def evaluate_table(self, subject: str, table: Table, expectations: list[Expectation]) -> list[ExpectationOutcome]:
        """Return the outcome of each of `expectations` on `table`, in order.

        Raises:
            InputError: An expectation is invalid or cannot be evaluated. The message starts with `subject`.
        """
        key = hash_json([expectations, table])
        if key not in self._cache.values:
            outcomes = self._evaluate_uncached(subject, table, expectations)
            self._cache.add({key: json.dumps(list(map(asdict, outcomes))).encode()})
        return [ExpectationOutcome(**fields) for fields in json.loads(self._cache.values[key])]

    def _evaluate_uncached(
        self, subject: str, table: Table, expectations: list[Expectation]
    ) -> list[ExpectationOutcome]:
        import great_expectations as gx

        definition = self._data_source.add_dataframe_asset(subject).add_batch_definition_whole_dataframe(subject)
        names = [f"{subject}, expectation {number}" for number in range(1, len(expectations) + 1)]
        suite = gx.ExpectationSuite(subject, list(map(_build_expectation, expectations, names)))
        suite_result = definition.get_batch({"dataframe": pd.DataFrame(table)}).validate(
            suite, result_format={"result_format": "COMPLETE", "return_unexpected_index_query": False}
        )
        # Results are not returned in the suite's order.
        results = {result.expectation_config.meta["name"]: result for result in suite_result.results}
        return [_convert_result(results[name], name) for name in names]

    @cached_property
    def _data_source(self) -> Any:
        import great_expectations as gx
        from great_expectations.data_context.types.base import DataContextConfig, InMemoryStoreBackendDefaults

        # No Data Docs: they print values unescaped, and load resources from external hosts.
        config = DataContextConfig(
            store_backend_defaults=InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
            progress_bars={"globally": False},
            analytics_enabled=False,
        )
        return gx.get_context(project_config=config, mode="ephemeral").data_sources.add_pandas("dataset")


def _build_expectation(expectation: Expectation, name: str) -> Any:
    """Build the expectation here, because `gx.ExpectationSuite` logs an invalid dictionary and then drops it."""
    from great_expectations.exceptions import GreatExpectationsError
    from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

    try:
        return ExpectationConfiguration(expectation["type"], expectation["kwargs"], meta={"name": name}).to_domain_obj()
    except (GreatExpectationsError, ValueError, TypeError) as error:
        raise _build_error(f"{name} ({expectation['type']}) is not valid", error) from None


def _convert_result(result: Any, name: str) -> ExpectationOutcome:
    # `exception_info` is one record, or one record per failed metric.
    for exception_info in result.exception_info, *result.exception_info.values():
        if hasattr(exception_info, "get") and exception_info.get("raised_exception"):
            summary = f"{name} ({result.expectation_config.type}) cannot be evaluated"
            raise _build_error(summary, exception_info["exception_message"])
    details = result.result
    return ExpectationOutcome(
        success=bool(result.success),
        # `unexpected_list` is truncated at 200 elements, and `unexpected_index_list` is complete.
        unexpected_indices=list(map(int, details.get("unexpected_index_list") or ())),
        is_vacuous=bool(details.get("missing_count")) and details["missing_count"] == details["element_count"],
    )


def _build_error(summary: str, cause: object) -> InputError:
    # The cause may quote a cell or an argument, so it is not public.
    return BadDataError(f"{summary}: {cause}", f"{summary}.")
