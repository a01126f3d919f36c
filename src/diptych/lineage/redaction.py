"""Redaction of a withdrawn id from the free text that is logged with it."""

import re

from diptych.data.pseudonyms import normalize_group

_PLACEHOLDER = "[withheld]"
# Another spelling of the id may be this many characters longer, through zero padding or a decimal point.
_MAX_EXTRA_LENGTH = 32
# These scripts have no spaces, so each of their characters is a token: Thai, kana, Han and Hangul.
_UNSPACED_SCRIPTS = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\b"
_DAY = r"(?:[0-2]?\d|3[01])(?:st|nd|rd|th)?(?!\d)"
_YEAR = r"(?:19|20)\d\d(?!\d)"
_TIME = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:\d\d)?"
# Dates, times and decimal numbers are single tokens, so their parts are never replaced.
_TOKEN = re.compile(
    rf"""
    {_YEAR}[-/.]\d\d?[-/.]{_DAY}(?:T{_TIME})? | {_DAY}[-/.]{_DAY}[-/.](?:{_YEAR}|\d\d(?!\d)) | {_YEAR}-[01]\d(?!\d)
    | {_DAY}\.?[ -]{_MONTH}(?:,?[ -]{_YEAR})? | {_MONTH}\.?[ ](?:{_DAY}(?:,?[ ]{_YEAR})?|{_YEAR})
    | (?:{_YEAR}年)?\d\d?月(?:{_DAY}日)? | {_TIME}(?!\d) | \d+\.\d\d?(?!\d)
    | [^\W_{_UNSPACED_SCRIPTS}]+ | \S
    """,
    re.VERBOSE,
)


def redact_subject(text: str, subject: str) -> str:
    """Replace each run of whole tokens in `text` that normalizes to the same group as `subject`."""
    normalized_subject = normalize_group(subject)
    token_spans = [match.span() for match in _TOKEN.finditer(text)]
    parts = []
    position = 0
    for start, _ in token_spans:
        if start < position:
            continue
        max_end = start + len(subject) + _MAX_EXTRA_LENGTH
        candidate_ends = (end for _, end in token_spans if start < end <= max_end)
        matching_ends = [end for end in candidate_ends if normalize_group(text[start:end]) == normalized_subject]
        if matching_ends:
            parts += [text[position:start], _PLACEHOLDER]
            position = matching_ends[-1]
    return "".join(parts) + text[position:]
