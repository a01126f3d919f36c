"""The result of one gate check, as the event log stores it."""

import math
from collections.abc import Iterable
from typing import Literal, Self

from pydantic import computed_field
from pydantic.dataclasses import dataclass

CheckOutcome = Literal["passed", "inconclusive", "failed"]


@dataclass(frozen=True)
class CheckResult:
    name: str
    outcome: CheckOutcome
    text: str
    required_records: int | None = None
    """For an inconclusive check: the estimated number of test records required for a conclusive result."""

    @classmethod
    def from_condition(cls, name: str, passed: bool, text: str) -> Self:
        return cls(name, "passed" if passed else "failed", text)

    @classmethod
    def from_required_records(cls, name: str, text: str, record_count: float) -> Self:
        """Build an inconclusive result. `record_count` is rounded up to two significant digits."""
        unit = 10 ** max(0, int(math.log10(record_count)) - 1)
        rounded = math.ceil(record_count / unit) * unit
        return cls(name, "inconclusive", f"{text} About {rounded:,} test records would decide.", rounded)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return self.outcome == "passed"


def combine_outcomes(checks: Iterable[CheckResult]) -> CheckOutcome:
    """Return the worst outcome: more test records cannot reverse a failed check."""
    outcomes = {check.outcome for check in checks}
    if "failed" in outcomes:
        return "failed"
    return "inconclusive" if "inconclusive" in outcomes else "passed"
