"""The ingredient lexicon, and dictionary matching of its names in text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import regex

from diptych.data import storage
from diptych.data.limits import MAX_MANIFEST_BYTES
from diptych.errors import InputError
from diptych.text.segmentation import (
    HAN,
    TOKENIZER_VERSION,
    UNSPACED_SCRIPTS,
    add_tokenizer_version,
    normalize_for_tokenizer,
)
from diptych.utils.documents import DocumentFormat

LEXICON_FORMAT = DocumentFormat("lexicon.json", [add_tokenizer_version])

# Punctuation is a token, so that a phrase does not match across a comma. A hyphen counts as whitespace.
_TOKEN_PATTERNS: dict[int, Any] = {
    1: re.compile(rf"[{HAN}]|[^\W_{HAN}]+|[^\w\s-]"),
    2: regex.compile(rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{HAN}{UNSPACED_SCRIPTS}]]+|(?![\s_\u200b-])\X", regex.VERSION1),
}
_COMBINING_ACCENTS = re.compile("[\u0300-\u036f]")
_IRREGULAR_PLURALS = {"leaves": "leaf", "loaves": "loaf", "halves": "half", "knives": "knife", "shelves": "shelf"}
_MAX_TOKENS_IN_NAME = 32

_Stems = tuple[str, ...]


def _stem_word(word: str) -> str:
    """Return a stem that an English noun's singular and plural share. It need not be a word."""
    word = _IRREGULAR_PLURALS.get(word, word)
    if len(word) > 3 and word.endswith("s") and not word.endswith("ss"):
        word = word[:-1]
    if len(word) > 3 and word.endswith(("ie", "oe", "che", "she", "xe", "sse")):
        word = word[:-1]
    return word[:-1] + "i" if len(word) > 3 and word.endswith("y") else word


def _stem_text(text: str, tokenizer_version: int = TOKENIZER_VERSION) -> _Stems:
    decomposed_text = unicodedata.normalize("NFD", normalize_for_tokenizer(text, tokenizer_version))
    tokens = _TOKEN_PATTERNS[tokenizer_version].findall(_COMBINING_ACCENTS.sub("", decomposed_text))
    return tuple(map(_stem_word, tokens))


def read_lexicon_file(location: str) -> list[str]:
    """Return the lines of the file that `vocabulary.lexicon` names. Raises InputError if it is missing or not UTF-8."""
    try:
        content = storage.read_file(storage.resolve_location(location), MAX_MANIFEST_BYTES)
        return content.decode("utf-8-sig").splitlines()
    except (FileNotFoundError, UnicodeError) as error:
        cause = "is not UTF-8" if isinstance(error, UnicodeError) else "does not exist"
        raise InputError(
            f"vocabulary.lexicon: {location} {cause}. Set it to a UTF-8 file with one name per line."
        ) from None


class Lexicon:
    """Matches whole words and phrases, longest first, ignoring case, accents and plurals.

    "egg" matches in "Eggs" but not in "eggplant". "油" does not match in "酱油" when both are names.

    Args:
        names: The entries. A name's id is its index.
        tokenizer_version: The version of the tokenizer that the names were selected with.
    """

    def __init__(self, names: list[str], tokenizer_version: int = TOKENIZER_VERSION) -> None:
        self.names = names
        self.tokenizer_version = tokenizer_version
        self._ids = {_stem_text(name, tokenizer_version): index for index, name in enumerate(names)}
        self._prefixes = {stems[:length] for stems in self._ids for length in range(1, len(stems) + 1)}

    @classmethod
    def from_mentions(cls, mentions: Iterable[str], max_size: int) -> "Lexicon":
        """Build a lexicon of the `max_size` most frequent names, each in its most frequent spelling."""
        spelling_counts: dict[_Stems, Counter[str]] = {}
        for name, count in Counter(name.strip() for name in mentions).items():
            stems = _stem_text(name)
            if 0 < len(stems) <= _MAX_TOKENS_IN_NAME:
                spelling_counts.setdefault(stems, Counter())[name] += count
        most_frequent = sorted(spelling_counts.values(), key=lambda counts: -counts.total())[:max_size]
        return cls(sorted(counts.most_common(1)[0][0] for counts in most_frequent))

    def get_ids(self, names: Iterable[str]) -> list[int]:
        """Return the sorted, distinct ids of `names`, omitting names that are not in the lexicon."""
        stemmed_names = (_stem_text(name, self.tokenizer_version) for name in names)
        return sorted({self._ids[stems] for stems in stemmed_names if stems in self._ids})

    def find_mentions(self, text: str) -> list[int]:
        """Return the sorted, distinct ids of the names in `text`, in time linear in its length."""
        stems = _stem_text(text, self.tokenizer_version)
        ids = set()
        start = 0
        while start < len(stems):
            match = self._match_longest_name(stems, start)
            if match:
                ids.add(self._ids[match])
            start += len(match) or 1
        return sorted(ids)

    def save(self, directory: Path) -> None:
        """Write lexicon.json."""
        LEXICON_FORMAT.write(directory, {"names": self.names, "tokenizer_version": self.tokenizer_version})

    @classmethod
    def load(cls, directory: Path) -> "Lexicon":
        """Read the lexicon that `save` wrote."""
        return cls(**LEXICON_FORMAT.read(directory))

    def _match_longest_name(self, stems: _Stems, start: int) -> _Stems:
        match: _Stems = ()
        for stop in range(start + 1, len(stems) + 1):
            candidate = stems[start:stop]
            if candidate not in self._prefixes:
                break
            if candidate in self._ids:
                match = candidate
        return match
