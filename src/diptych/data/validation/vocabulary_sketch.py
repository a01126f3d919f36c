"""Hashes of a dataset's common words, which let later data be compared with it without storing its text."""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from diptych.data.pseudonyms import normalize_group
from diptych.data.records import Record

_MAX_SAMPLED_RECORDS = 2_000
_MAX_SAMPLED_CHARACTERS = 2_000
# A word must occur in this many groups, which excludes personal names. Digits are never part of a word.
_MIN_GROUP_COUNT = 5
_HAN = "\u3400-\u9fff"
_WORD = re.compile(rf"[^\W\d_{_HAN}]+")
# Character bigrams replace Chinese word segmentation: a drift measure must not change with a segmenter's version.
_HAN_BIGRAM = re.compile(rf"(?=([{_HAN}]{{2}}))")


@dataclass(frozen=True)
class VocabularySketch:
    word_hashes: list[int]
    """CRC-32 of each common word of the train split."""
    oov_rate: float
    """The out-of-vocabulary rate of the val split: the baseline for unseen text from the same distribution."""

    @classmethod
    def from_records(cls, train_records: Sequence[Record], val_records: Sequence[Record]) -> Self:
        """Build the vocabulary from `train_records`, and measure its out-of-vocabulary rate on `val_records`."""
        words_by_group: dict[str, set[str]] = defaultdict(set)
        for record in _subsample_records(train_records):
            words_by_group[normalize_group(record.group) if record.group else record.id].update(_extract_words(record))
        group_counts = Counter(word for words in words_by_group.values() for word in words)
        word_hashes = sorted({_hash_word(word) for word, count in group_counts.items() if count >= _MIN_GROUP_COUNT})
        return cls(word_hashes, compute_oov_rate(word_hashes, val_records))


def compute_oov_rate(word_hashes: Sequence[int], records: Sequence[Record]) -> float:
    """Return the fraction of word occurrences, in a sample of `records`, whose hash is not in `word_hashes`."""
    vocabulary = set(word_hashes)
    word_counts = Counter(word for record in _subsample_records(records) for word in _extract_words(record))
    oov_count = sum(count for word, count in word_counts.items() if _hash_word(word) not in vocabulary)
    return oov_count / max(word_counts.total(), 1)


def _subsample_records(records: Sequence[Record]) -> Sequence[Record]:
    return records[:: 1 + len(records) // _MAX_SAMPLED_RECORDS]


def _extract_words(record: Record) -> list[str]:
    text = " ".join(record.passages)[:_MAX_SAMPLED_CHARACTERS].lower()
    return _WORD.findall(text) + ([] if text.isascii() else _HAN_BIGRAM.findall(text))


def _hash_word(word: str) -> int:
    return zlib.crc32(word.encode())
