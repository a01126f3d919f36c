from datetime import UTC, datetime

import pytest

from diptych.errors import InputError
from diptych.orchestration.cron import compute_next_times, convert_to_kubeflow_cron

FRIDAY = datetime(2027, 1, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("crontab", "expected_expression", "expected_times"),
    [
        ("0 2 * * *", "0 0 2 * * *", ["01-02T02:00", "01-03T02:00"]),
        ("30 4 * * 7", "0 30 4 * * 0", ["01-03T04:30", "01-10T04:30"]),
        ("0 0 * * 5-7", "0 0 0 * * 0,5,6", ["01-02T00:00", "01-03T00:00"]),
        ("*/20 9-10 * jul mon", "0 0,20,40 9,10 * 7 1", ["07-05T09:00", "07-05T09:20"]),
        ("0 0 2 * 1", "0 0 0 2 * 1", ["01-02T00:00", "01-04T00:00"]),  # Either day field may match.
        ("0 0 */15 * *", "0 0 0 1,16,31 * *", ["01-16T00:00", "01-31T00:00"]),
        ("@weekly", "0 0 0 * * 0", ["01-03T00:00", "01-10T00:00"]),
    ],
)
def test_conversion_preserves_crontab_semantics(crontab, expected_expression, expected_times):
    assert convert_to_kubeflow_cron(crontab) == expected_expression
    assert compute_next_times(crontab, FRIDAY, 2) == [f"2027-{time}:00+00:00" for time in expected_times]


@pytest.mark.parametrize(
    "expression", ["0 0 2 * * *", "0 2 * *", "60 2 * * *", "0 0 30 2 *", "0 0 L * *", "0 0 * * 1#2", "0 0 */2 * 1", ""]
)
def test_invalid_or_ambiguous_expression_is_rejected(expression):
    with pytest.raises(InputError):
        convert_to_kubeflow_cron(expression)
