"""Conversion of five-field crontab expressions to Kubeflow's six-field dialect."""

import re
from datetime import UTC, datetime
from itertools import islice

from cronsim import CronSim, CronSimError

from diptych.errors import InputError

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def convert_to_kubeflow_cron(expression: str) -> str:
    """Return the Kubeflow expression with the same trigger times as the crontab `expression`.

    Kubeflow's first field is the second, so `0 2 * * *` would run hourly there, and it has no weekday 7. Each field is
    expanded to a list of values, which all cron dialects interpret identically.

    Raises:
        InputError: `expression` is invalid, or its meaning depends on the dialect.
    """
    cron = _parse_crontab(expression, datetime.now(UTC))
    fields = cron.parts[1:]
    if cron.day_and and "*" not in (fields[2], fields[4]):
        raise InputError(
            f"cron={expression!r} has a step in one day field and restricts the other, which schedulers interpret "
            "differently. Set one of the two to *."
        )
    weekdays = {day % 7 for day in cron.weekdays}  # type: ignore[operator]
    field_values = [cron.minutes, cron.hours, cron.days, cron.months, weekdays]
    expanded_fields = [
        "*" if field == "*" else ",".join(map(str, sorted(values)))
        for field, values in zip(fields, field_values, strict=True)
    ]
    return " ".join(["0", *expanded_fields])


def compute_next_times(expression: str, after: datetime | None = None, count: int = 3) -> list[str]:
    """Return the next `count` trigger times in ISO format. They are in UTC, the Kubeflow scheduler's default."""
    timestamps = _parse_crontab(expression, after or datetime.now(UTC))
    return [timestamp.isoformat() for timestamp in islice(timestamps, count)]


def _parse_crontab(expression: str, after: datetime) -> CronSim:
    fields = _SHORTHANDS.get(expression.strip().lower(), expression)
    try:
        if len(fields.split()) != 5:
            raise CronSimError("Wrong number of fields")
        if re.search(r"#|(?<!JU)L", fields.upper()):
            raise CronSimError("L and # are not supported")
        return CronSim(fields, after)
    except CronSimError as error:
        raise InputError(
            f"cron={expression!r} is not a valid crontab expression: {error}. Use minute, hour, day of month, month "
            'and day of week, such as "0 2 * * 1" for 02:00 on Mondays.'
        ) from None
