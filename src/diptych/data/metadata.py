"""Types the columns that `data.metadata` keeps with each record.

A column is numeric or text as a whole. Dates are ISO 8601 strings, so their lexicographic order is chronological.
"""

import datetime
import re
import unicodedata
from collections.abc import Collection
from contextlib import suppress

from diptych.data.records import MetadataValue
from diptych.errors import BadDataError, InputError

# A value with a leading zero, or with more digits than float precision, stays a string.
_NUMBER = re.compile(r"[+-]?((0|[1-9][0-9]{0,14})(\.[0-9]+)?|\.[0-9]+)([eE][+-][0-9]{1,2})?")
_NUMBER_WITH_COMMA = re.compile(r"[+-]?[0-9][0-9.]*,[0-9][0-9.,]*")
# With three digits after it, a comma may also separate thousands.
_DECIMAL_COMMA = re.compile(r"[+-]?([0-9]+|[0-9]{1,3}(\.[0-9]{3})+),([0-9]{1,2}|[0-9]{4,})")
_MONTH_NAME_FORMATS = "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"
_YEAR_FIRST_DATE = re.compile(r"([0-9]{4})[-/.年]([0-9]{1,2})[-/.月]([0-9]{1,2})日?(?:[ T]([0-9]{1,2}:.+))?")
_YEAR_LAST_DATE = re.compile(r"[0-9]{1,2}([-/.])[0-9]{1,2}\1[0-9]{4}( .+)?|[0-9]{1,2}/[0-9]{1,2}/[0-9]{2}( .+)?")


def format_metadata_value(value: MetadataValue) -> str:
    """Return `value` as text, which is comparable between a numeric and a text column. None gives ""."""
    return "" if value is None else str(value)


def parse_metadata_value(value: object, is_numeric: bool) -> MetadataValue:
    """Convert a filter's operand to the type of its column. Raises InputError if `is_numeric` and it is no number."""
    if value is None:
        return None
    text = str(value).strip()
    if not is_numeric:
        return _normalize_text_value(text)
    if not _NUMBER.fullmatch(text):
        raise InputError(f'"{text[:40]}" is not a number, and the metadata column is numeric.')
    return _parse_number(text)


def convert_metadata_column(name: str, texts: Collection[str], date_format: str | None) -> dict[str, MetadataValue]:
    """Return the typed value of each of `texts`, the distinct non-missing cells of the column `name`.

    Raises:
        BadDataError: The column has dates or numbers in a format that depends on the locale.
    """
    if date_format:
        with suppress(ValueError):
            return {text: _format_datetime(datetime.datetime.strptime(text, date_format)) for text in texts}
    numbers = {text: unicodedata.normalize("NFKC", text) for text in texts}
    if any(map(_DECIMAL_COMMA.fullmatch, texts)) and not any(_NUMBER.fullmatch(text) and "." in text for text in texts):
        numbers = {text: number.replace(".", "").replace(",", ".") for text, number in numbers.items()}
    if all(map(_NUMBER.fullmatch, numbers.values())):
        return {text: _parse_number(number) for text, number in numbers.items()}
    if example := next(filter(_YEAR_LAST_DATE.fullmatch, sorted(texts)), None):
        remedy = "Write YYYY-MM-DD, or set data.date_format to the format of all its values, such as %d/%m/%Y."
        raise _build_locale_error(name, "a date whose day and month can be in either order", example, remedy)
    if all(_NUMBER.fullmatch(text) or _NUMBER_WITH_COMMA.fullmatch(text) for text in texts):
        example = min(text for text in texts if "," in text)
        remedy = "Write numbers with a decimal point and no thousands separator."
        raise _build_locale_error(name, "a number whose comma can separate decimals or thousands", example, remedy)
    return {text: _normalize_text_value(text) for text in texts}


def _parse_number(text: str) -> int | float:
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 1e15 else number


def _normalize_text_value(text: str) -> str:
    """Convert booleans and unambiguous dates to a canonical form that is independent of the file format."""
    if text.lower() in ("true", "false"):
        return text.lower()
    if match := _YEAR_FIRST_DATE.fullmatch(text):
        year, month, day, time = match.groups("00:00")
        padded_time = time if time[2] == ":" else f"0{time}"
        with suppress(ValueError):
            return _format_datetime(datetime.datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{padded_time}"))
    for date_format in _MONTH_NAME_FORMATS if text[-4:].isdigit() else ():
        with suppress(ValueError):
            return _format_datetime(datetime.datetime.strptime(text, date_format))
    return text


def _format_datetime(value: datetime.datetime) -> str:
    if value.tzinfo:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    return value.isoformat().removesuffix("T00:00:00")


def _build_locale_error(name: str, description: str, example: str, remedy: str) -> BadDataError:
    summary = f'The metadata column "{name}" has {description}'
    return BadDataError(f'{summary}: "{example[:40]}". {remedy}', f"{summary}. {remedy}")
