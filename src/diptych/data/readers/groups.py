"""Detects implicit groups: a patient column with a nonstandard header, or a value only on a patient's first row."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from diptych.data.pseudonyms import normalize_group
from diptych.data.readers.cells import is_blank
from diptych.data.records import Record

_SUBJECT = "(patient|pat|pt|subject|subj|participant|person|paciente|patienten)"
_NUMBER = "(id|ids|uid|uuid|no|nr|num|number|nummer|code|key|identifier|hash|#)"
_CHINESE_SUBJECT = "(患者|病人|病患|受试者|受检者)"
# Both patterns apply to a normalized header without its separators.
_GROUP_NAME = re.compile(
    rf"{_SUBJECT}s?({_NUMBER}|name|fullname)|{_NUMBER}{_SUBJECT}|participant|pid|ptid|usubjid|e?mpi"
    rf"|(mrn|medicalrecord|medrec|hospital|chart|nhs)(no|num|number|#)|{_CHINESE_SUBJECT}(id|编号|編號|号|號|姓名)?"
    "|(住院|门诊|門診|病历|病歷|病案|身份证)(号|號|号码|编号|id)|姓名"
)
_POSSIBLE_GROUP_NAME = re.compile(
    rf".*(patient|subject|participant|person).*({_NUMBER}|name|ref|pseudonym)|.*mrn.*|subject"
    rf"|(anon|anonymous|anonymized|pseudo|case|client|member|donor|mother|admission|hadm|encounter|visit|study)"
    rf"(instance)?{_NUMBER}|accession{_NUMBER}?|(full|last|family|sur)name|pseudonym|ssn|uhid"
    rf"|.*{_CHINESE_SUBJECT}.*(id|号|號|码|名)|.*(住院|门诊|就诊|病例|病历|登记|医保).*(id|号|號)|.*姓名"
)
_POSSIBLE_ID_NAME = re.compile(rf".*({_NUMBER}|号|號)|exam|study|case|record|series")
_MIN_GAP_COUNT = 3


def is_group_name(column: str) -> bool:
    """Return whether the normalized header `column` can only mean a patient's identifier or name."""
    return bool(_GROUP_NAME.fullmatch(_strip_separators(column)))


def find_possible_group_columns(columns: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return those of `columns` whose header suggests a patient's identifier, and in which a value repeats."""

    def has_repeats(column: str) -> bool:
        values = [None if is_blank(cell := row.get(column)) else normalize_group(str(cell)) for row in rows]
        # A blank cell counts as a repeat, because it may inherit the previous row's value.
        return any(values) and len(set(values) - {None}) < len(values)

    candidates = (
        name for name in columns if is_group_name(name) or _POSSIBLE_GROUP_NAME.fullmatch(_strip_separators(name))
    )
    return list(filter(has_repeats, candidates))


def find_possible_id_columns(columns: Sequence[str], rows: Sequence[Mapping[str, Any]], text_column: str) -> list[str]:
    """Return those of `columns` whose header suggests an id, and whose repeated values each have a single text."""

    def has_one_text_per_value(column: str) -> bool:
        filled_rows = [row for row in rows if not is_blank(row.get(column))]
        value_count = len({str(row[column]) for row in filled_rows})
        pairs = {(str(row[column]), str(row[text_column])) for row in filled_rows if not is_blank(row.get(text_column))}
        return len(pairs) <= value_count < len(filled_rows)

    candidates = (name for name in columns if _POSSIBLE_ID_NAME.fullmatch(_strip_separators(name)))
    return list(filter(has_one_text_per_value, candidates))


def count_first_row_groups(records: Sequence[Record]) -> int:
    """Count the groups that seem to be written on their first row only, in `records` in the table's order.

    Such a group is on one row, and the next row has none. If most groups before a blank are on several rows, the
    table repeats its groups, a blank means unknown, and the count is 0.
    """
    groups = [normalize_group(record.group) if record.group else None for record in records]
    row_counts = Counter(groups)
    before_blank = [group for group, following in pairwise(groups) if group and not following]
    count = sum(row_counts[group] == 1 for group in before_blank)
    is_never_repeated = not any(group and group == following for group, following in pairwise(groups))
    if is_never_repeated and len(set(before_blank)) >= _MIN_GAP_COUNT:
        # A returning patient's group occurs in several blocks of rows, so `count` would miss it.
        return len(set(before_blank))
    return count if count >= _MIN_GAP_COUNT and 2 * count > len(before_blank) else 0


def _strip_separators(column: str) -> str:
    return re.sub(r"[_.:()/]|'s", "", column[:100])
