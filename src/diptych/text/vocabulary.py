"""The words of the training split, stored as short hashes, and their vectors.

A vocabulary is logged to MLflow and must work without a secret, so any reader can test a guessed word. Two
measures limit what that reveals. Words that belong to one patient are excluded. The rest are stored as 16-bit hashes,
each of which matches many names and numbers. The hash is unsalted: with a salt per version, several versions together
would amount to a long hash.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from diptych.text.identifiers import find_shared_terms
from diptych.text.segmentation import TOKENIZER_VERSION, add_tokenizer_version, split_words
from diptych.utils.documents import Document, DocumentFormat

UNKNOWN_ID = 0
_VECTORS_FILE = "word_vectors.safetensors"
# Small corpora need many epochs and large ones few, so the training budget is in tokens.
_TRAINING_TOKEN_BUDGET = 3_000_000


def _migrate_plain_words(document: Document) -> Document:
    """Keep format 1's words as the keys. Hashing them would let unknown words collide with them, changing results."""
    return {"word_hashes": document["words"]}


VOCABULARY_FORMAT = DocumentFormat("vocabulary.json", [_migrate_plain_words, add_tokenizer_version])


def hash_word(word: str) -> int:
    """Return the 16-bit hash that a stored vocabulary holds in place of `word`."""
    return int.from_bytes(hashlib.sha256(word.encode(errors="surrogatepass")).digest()[:2])


class Vocabulary:
    """Maps words to rows of `vectors`. Row 0 represents every out-of-vocabulary word.

    Args:
        keys: The word hash of each row from 1 on. A vocabulary migrated from format 1 has the words instead.
        vectors: Shape (len(keys) + 1, dimensions).
        tokenizer_version: The version of `split_words` that produced the words.
    """

    def __init__(
        self, keys: list[int] | list[str], vectors: np.ndarray, tokenizer_version: int = TOKENIZER_VERSION
    ) -> None:
        self.tokenizer_version = tokenizer_version
        self.keys = keys
        self.vectors = vectors
        self._ids = {key: row for row, key in enumerate(keys, 1)}
        self._is_hashed = not any(isinstance(key, str) for key in keys)

    @classmethod
    def train(cls, groups: Iterable[list[str]], min_count: int, dimensions: int, seed: int) -> "Vocabulary":
        """Train word2vec (CBOW) vectors for the words that several patients' records share.

        Args:
            groups: The texts of each group of records, such as one patient's.
            min_count: The minimum number of occurrences of a word.
            dimensions: The size of each vector.
            seed: The seed of word2vec.
        """
        groups = list(groups)
        tokens = {text: split_words(text) for texts in groups for text in texts}
        corpus = [tokens[text] for texts in groups for text in texts]
        counts = Counter(word for words in corpus for word in words)
        shared_words = find_shared_terms([[(text, tokens[text]) for text in texts] for texts in groups])
        frequent_words = sorted((counts[word], word) for word in shared_words if counts[word] >= min_count)
        # Words with one hash share the most frequent one's vector.
        words_by_hash = {hash_word(word): word for _, word in frequent_words}
        # In alphabetical order, a row's index would help to identify its word.
        hashes = sorted(words_by_hash)
        vectors = np.zeros((len(hashes) + 1, dimensions), np.float32)
        if len(hashes) > 1:
            from gensim.models import Word2Vec

            epochs = int(np.clip(_TRAINING_TOKEN_BUDGET // counts.total(), 5, 50))
            # More than one worker would make the result depend on thread timing.
            cbow = Word2Vec(corpus, vector_size=dimensions, min_count=min_count, epochs=epochs, seed=seed, workers=1)
            trained_vectors = cbow.wv[[words_by_hash[key] for key in hashes]]
            # On a small corpus all vectors share a large component, which would dominate their differences.
            centered = trained_vectors - trained_vectors.mean(0)
            vectors[1:] = centered / centered.std()
        return cls(hashes, vectors)

    def encode_text(self, text: str) -> list[int]:
        """Return each word's row index. A text with no word gives `[UNKNOWN_ID]`."""
        words = split_words(text, self.tokenizer_version)
        keys = map(hash_word, words) if self._is_hashed else words
        return [self._ids.get(key, UNKNOWN_ID) for key in keys] or [UNKNOWN_ID]

    def save(self, directory: Path) -> None:
        """Write vocabulary.json and word_vectors.safetensors."""
        VOCABULARY_FORMAT.write(directory, {"word_hashes": self.keys, "tokenizer_version": self.tokenizer_version})
        save_file({"vectors": self.vectors}, directory / _VECTORS_FILE)

    @classmethod
    def load(cls, directory: Path) -> "Vocabulary":
        """Read a vocabulary of any format."""
        document = VOCABULARY_FORMAT.read(directory)
        vectors = load_file(directory / _VECTORS_FILE)["vectors"]
        return cls(document["word_hashes"], vectors, document["tokenizer_version"])
