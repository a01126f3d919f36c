"""Distinguish the terms that several patients' records share from those that belong to one patient."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from diptych.text.segmentation import normalize_text

# A record number; a date or another number in three parts or more; a Chinese date.
_IDENTIFIER = re.compile(r"\d{5,}|\d+([-/.])\d+(?:\1\d+)+|\d{4}年\d+月\d+")


def find_identifiers(text: str) -> set[str]:
    """Return the long numbers and the dates in `text`."""
    return {match[0] for match in _IDENTIFIER.finditer(normalize_text(text))}


def find_shared_terms(groups: Sequence[Sequence[tuple[str, Iterable[str]]]]) -> set[str]:
    """Return the terms that no single group or identifier accounts for.

    Data often has no group column, so an identifier in the text also acts as a group: a name that co-occurs with
    only one record number is not shared. An identifier in most records, such as a letterhead's, is ignored.

    Args:
        groups: For each group, each of its records' text and terms.
    """
    records = [(index, find_identifiers(text), terms) for index, group in enumerate(groups) for text, terms in group]
    record_counts = Counter(identifier for _, identifiers, _ in records for identifier in identifiers)
    # For each term, the group index and identifiers that all of its records have in common.
    common_keys: dict[str, set[int | str]] = {}
    for group_index, identifiers, terms in records:
        patient_keys: set[int | str] = {key for key in identifiers if record_counts[key] <= len(records) / 2}
        patient_keys.add(group_index)
        for term in set(terms):
            common_keys[term] = common_keys.get(term, patient_keys) & patient_keys
    return {term for term, keys in common_keys.items() if not keys}
