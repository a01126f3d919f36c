"""Word and sentence segmentation of text in any script."""

import functools
import re
import unicodedata
from typing import Any

import regex

from diptych.utils.documents import Document

TOKENIZER_VERSION = 2
"""A vocabulary or lexicon stores the version that built it, and is always applied with that version."""

HAN = "\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U0002ffff"
"""The Unicode ranges of Han characters, for use in a regular expression's character class."""

UNSPACED_SCRIPTS = r"\p{Line_Break=Complex_Context}\p{Script=Hiragana}"
"""Thai and other scripts without spaces. As in Unicode's default word boundaries, each grapheme cluster is a token."""

_LETTER = rf"[\p{{L}}--[{HAN}{UNSPACED_SCRIPTS}]]\p{{M}}*"
_WORD_PATTERNS: dict[int, Any] = {
    1: re.compile(rf"(?P<han>[{HAN}]+)|\d+(?:\.\d+)*|[^\W\d_{HAN}]+(?:'[^\W\d_{HAN}]+)?|[<>%+±]"),
    2: regex.compile(
        rf"""(?P<han>[{HAN}]+)
        | (?:{_LETTER})+ (?:'(?:{_LETTER})+)?
        | (?<![\d/.]) \d\d?/\d\d? (?![\d/]|\.\d)  # A fraction, but no part of a date.
        | (?<=^|[\s(\[=<>≤≥:^]) (?<!\d\s) -\d+(?:\.\d+)*  # A negative number, but no end of a range.
        | (?:(?<![\w.])\.)? \d+(?:\.\d+)*
        | (?=\p{{L}}) \X
        | [[\p{{Sm}}%‰°^]--[|]]""",
        regex.VERBOSE | regex.VERSION1,
    ),
}
# NFKC maps these to digits, which would join an adjacent number: "1½" would become "11⁄2", and "10²" "102".
_NUMERIC_SYMBOL = regex.compile(r"[⁰¹²³⁴-⁹]+[⁄/][₀-₉]+|(?P<exponent>(?<=\d)⁻?[⁰¹²³⁴-⁹]+)|[⁰¹²³⁴-⁹]+|[₀-₉]+|\p{No}")
# Soft hyphens, joiners and variation selectors. A zero-width space stays, because it separates words.
_IGNORABLE = regex.compile(r"[\p{Default_Ignorable_Code_Point}--\u200b]", regex.VERSION1)
_SIGN_SPELLINGS = {"<=": "≤", "≦": "≤", "⩽": "≤", ">=": "≥", "≧": "≥", "⩾": "≥", "+/-": "±", "−": "-", "⁄": "/"}
_HAN_RUN = re.compile(f"[{HAN}]+")
# A period ends a sentence only before whitespace, so that "1.5 cm" is not split.
_SENTENCE_END = re.compile(r"(?<=[。！？；])|(?<=[.!?])\s+(?![a-z]|\d+\s*[a-z])|[\r\n]+")


def add_tokenizer_version(document: Document) -> Document:
    """Migrate a vocabulary or lexicon that was stored before the tokenizer had a version."""
    return document | {"tokenizer_version": 1}


def normalize_text(text: str) -> str:
    """Apply NFKC normalization and case folding, and convert curly apostrophes."""
    return unicodedata.normalize("NFKC", text).casefold().replace("’", "'")


def normalize_for_tokenizer(text: str, version: int = TOKENIZER_VERSION) -> str:
    """Apply `normalize_text`. From version 2, also unify the spellings of numbers, signs and Chinese characters."""
    if version == 1:
        return normalize_text(text)
    if not text.isascii():
        text = _NUMERIC_SYMBOL.sub(lambda match: f" {'^' if match['exponent'] else ''}{match[0]} ", text)
        text = _IGNORABLE.sub("", text)
    text = normalize_text(text)
    for spelling, sign in _SIGN_SPELLINGS.items():
        text = text.replace(spelling, sign)
    # The segmenter's dictionary has simplified characters only.
    return _HAN_RUN.sub(lambda match: _load_simplifier().convert(match[0]), text)


def split_words(text: str, version: int = TOKENIZER_VERSION) -> list[str]:
    """Return the normalized words of `text`. Stop words are kept: negations and numbers carry a report's meaning."""
    words = []
    for match in _WORD_PATTERNS[version].finditer(normalize_for_tokenizer(text, version)):
        if match["han"]:
            import rjieba  # Imported lazily: its dictionary is slow to load, and English text does not need it.

            words += rjieba.cut(match["han"], False)
        else:
            words.append(match[0])
    return words


def split_sentences(text: str) -> list[str]:
    """Return one or more sentences. Segments with no letter, such as a list's "2.", are dropped unless all are so."""
    segments = [segment.strip() for segment in _SENTENCE_END.split(text)]
    return [segment for segment in segments if any(map(str.isalpha, segment))] or [text.strip()]


@functools.cache
def _load_simplifier() -> Any:
    import opencc

    return opencc.OpenCC("t2s")
