"""Metadata filters: their syntax, and their evaluation on one column of an index."""

import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np

from diptych.data.metadata import format_metadata_value, parse_metadata_value
from diptych.data.records import MetadataValue
from diptych.errors import InputError
from diptych.utils.arrays import factorize

Where = Mapping[str, Any] | str | Sequence[str]
"""`{"site": ["A", "B"], "age": {"gte": 40}}`, or the same as expressions: `["site=A,B", "age>=40"]`."""

_OPERATORS_BY_SYMBOL = {"!=": "ne", ">=": "gte", "<=": "lte", "==": "eq", "=": "eq", ">": "gt", "<": "lt"}
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
}
_OPERATOR_NAMES = ("eq", "ne", *_COMPARISONS)
_EXPRESSION = re.compile(rf"(.+?)({'|'.join(_OPERATORS_BY_SYMBOL)})(.*)", re.DOTALL)
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(T[0-9:.]+)?")
_DATE_PREFIX = re.compile(rf"[0-9]{{4}}(-(0[1-9]|1[0-2]))?|{_DATE.pattern}")
_NUMBER = re.compile(r"[+-]?(0|[1-9][0-9]*)?(\.[0-9]+)?")
_MAX_LISTED_VALUES = 100


class Condition(NamedTuple):
    """One test of a metadata column. Its operands are text until the column's type is known."""

    column: str
    operator: str
    operands: tuple[str, ...]
    """A set for `eq` and `ne`, in which "" is the missing value. One bound for the other operators."""
    splits_on_commas: bool = False
    """Whether an operand is a comma-separated set, unless the column has that exact value."""


class ColumnDescription(TypedDict):
    """The type and the values of a metadata column, without the missing value."""

    type: Literal["number", "date", "text"]
    values: list[MetadataValue] | None
    """The sorted distinct values, or None if there are more than 100."""
    min: MetadataValue
    max: MetadataValue


def parse_conditions(where: Where | None) -> tuple[Condition, ...]:
    """Parse either form of `where`. Raises InputError if it is malformed."""
    if isinstance(where, Mapping):
        return tuple(condition for column, test in where.items() for condition in _parse_column_test(column, test))
    if where is None:
        return ()
    return tuple(map(_parse_expression, where if isinstance(where, list | tuple) else [where]))


class MetadataColumn:
    """A dictionary-encoded column, so that a condition is evaluated once per distinct value.

    Args:
        values: The value of each row. The column is numeric only if every value is, in every appended batch.
    """

    def __init__(self, values: Sequence[MetadataValue]) -> None:
        value_types = set(map(type, values))
        self.is_numeric = str not in value_types and not value_types.isdisjoint({int, float})
        if not self.is_numeric:
            values = [format_metadata_value(value) or None for value in values]
        self._codes = factorize(values)
        self._values: list[Any] = list(dict.fromkeys(values))
        texts = [] if self.is_numeric else list(filter(None, self._values))
        self.is_date = bool(texts) and all(map(_DATE.fullmatch, texts))

    def select_rows(self, conditions: Iterable[Condition]) -> np.ndarray:
        """Return the (N,) mask of the rows that satisfy any `eq` condition, if there is one, and all the others.

        Raises:
            InputError: An operand does not have the column's type.
        """
        equalities: list[np.ndarray] = []
        restrictions = [np.ones(len(self._values), bool)]
        for condition in conditions:
            masks = equalities if condition.operator == "eq" else restrictions
            try:
                masks.append(self._match_values(condition))
            except InputError as error:
                raise InputError(f"Invalid filter on {condition.column!r}: {error}") from None
        if equalities:
            restrictions.append(np.any(equalities, axis=0))
        return np.all(restrictions, axis=0)[self._codes]

    def describe(self, row_mask: np.ndarray) -> ColumnDescription:
        """Summarize the rows at which the (N,) mask is true."""
        present_values = (self._values[code] for code in np.unique(self._codes[row_mask]))
        values = sorted(value for value in present_values if value is not None)
        return {
            "type": "number" if self.is_numeric else "date" if self.is_date else "text",
            "values": values if len(values) <= _MAX_LISTED_VALUES else None,
            "min": min(values, default=None),
            "max": max(values, default=None),
        }

    def _match_values(self, condition: Condition) -> np.ndarray:
        texts: Sequence[str] = condition.operands
        if condition.splits_on_commas and texts[0] not in self._values:
            texts = texts[0].split(",")
        operands = set(map(self._parse_operand, texts))
        if comparison := _COMPARISONS.get(condition.operator):
            (bound,) = operands
            self._check_text_bound(bound)
            values = self._truncate_dates(len(str(bound)))
            return np.array([value is not None and comparison(value, bound) for value in values], bool)
        is_member = np.zeros(len(self._values), bool)
        for length in {len(str(operand)) if self.is_date else 0 for operand in operands}:
            is_member |= np.array([value in operands for value in self._truncate_dates(length)], bool)
        return is_member if condition.operator == "eq" else ~is_member

    def _check_text_bound(self, bound: MetadataValue) -> None:
        """Reject a number as the bound of a text column, in which "9" would sort after "10"."""
        if self.is_numeric or self.is_date or not _NUMBER.fullmatch(str(bound)):
            return
        example = next((value for value in self._values if value and not _NUMBER.fullmatch(value)), None)
        if example:
            raise InputError(f"the column is text, because {example[:40]!r} is not a number. Correct it and reindex.")

    def _parse_operand(self, text: str) -> MetadataValue:
        if not text.strip():
            return None
        operand = parse_metadata_value(text, self.is_numeric)
        if self.is_date and not _DATE_PREFIX.fullmatch(str(operand)):
            raise InputError(f"{text[:40]!r} is not a date. Write YYYY-MM-DD, YYYY-MM or YYYY.")
        if self.is_date and ":" in text and "T" not in str(operand):
            return f"{operand}T00:00:00"  # An explicit midnight is an instant, and not the whole day.
        return operand

    def _truncate_dates(self, length: int) -> list[Any]:
        """Return the distinct values, with dates at the operand's precision: `<=2024-01` includes all of January."""
        if not self.is_date:
            return self._values
        return [value and (value if "T" in value else f"{value}T00:00:00")[:length] for value in self._values]


def _parse_expression(expression: object) -> Condition:
    match = _EXPRESSION.fullmatch(expression) if isinstance(expression, str) else None
    if not match:
        raise InputError(
            f"The filter {str(expression)[:80]!r} is not COLUMN=VALUE[,VALUE...], or a comparison with !=, <, <=, > "
            "or >=. In a shell, quote a filter that has < or >."
        )
    column, symbol, operand = match.groups()
    condition = _build_condition(column.strip(), _OPERATORS_BY_SYMBOL[symbol], operand.strip())
    return condition._replace(splits_on_commas="," in operand and condition.operator not in _COMPARISONS)


def _parse_column_test(column: str, test: object) -> Iterator[Condition]:
    operands_by_operator = test if isinstance(test, Mapping) else {"eq": test}
    if not operands_by_operator or not set(operands_by_operator) <= set(_OPERATOR_NAMES):
        raise InputError(f"The filter on {column!r} must have operators out of: {', '.join(_OPERATOR_NAMES)}.")
    for operator_name, operand in operands_by_operator.items():
        yield _build_condition(column, operator_name, operand)


def _build_condition(column: str, operator_name: str, operand: object) -> Condition:
    is_set = isinstance(operand, list | tuple | set | frozenset)
    operands: list[Any] = list(operand) if is_set else [operand]  # type: ignore[call-overload]
    if any(isinstance(value, Mapping | list | tuple | set) for value in operands):
        raise InputError(f"The filter on {column!r} has a nested value. Pass text, numbers or dates.")
    texts = tuple(map(format_metadata_value, operands))
    if operator_name in _COMPARISONS and (is_set or not texts[0].strip()):
        raise InputError(f"The filter on {column!r} needs exactly one value for {operator_name}.")
    return Condition(column, operator_name, texts)
