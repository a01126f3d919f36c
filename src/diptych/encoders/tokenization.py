"""Tokenize text of any length for a network with a fixed context length."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from tokenizers import Tokenizer

from diptych.encoders.sources import PretrainedCheckpoint


class TextChunker:
    """Splits a text into near-equal chunks of at most `context_length` tokens, instead of truncating it."""

    def __init__(self, checkpoint: PretrainedCheckpoint, context_length: int) -> None:
        self._tokenizer = Tokenizer.from_file(str(checkpoint.directory / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        # Tokenize a literal "[SEP]" in the text as ordinary characters.
        self._tokenizer.encode_special_tokens = True
        example = self._tokenizer.encode("a")
        content_start = example.special_tokens_mask.index(0)
        content_stop = len(example.ids) - example.special_tokens_mask[::-1].index(0)
        self._prefix_ids = example.ids[:content_start]
        self._suffix_ids = example.ids[content_stop:]
        self._max_content_length = context_length - len(self._prefix_ids) - len(self._suffix_ids)

    def split_text(self, text: str) -> list[list[int]]:
        """Return the token ids of one or more chunks, each with the tokenizer's special tokens."""
        token_ids = self._tokenizer.encode(text, add_special_tokens=False).ids
        chunk_count = max(1, math.ceil(len(token_ids) / self._max_content_length))
        chunks = np.array_split(np.array(token_ids, np.int64), chunk_count)
        return [self._prefix_ids + chunk.tolist() + self._suffix_ids for chunk in chunks]

    def encode_and_average(
        self, texts: Sequence[str], encode_chunks: Callable[[list[list[int]], np.ndarray], np.ndarray], batch_size: int
    ) -> np.ndarray:
        """Return the mean embedding of each text's chunks. Shape: (len(texts), D).

        Args:
            texts: At least one text.
            encode_chunks: Maps B chunks, and the index in `texts` of each, to embeddings of shape (B, D).
            batch_size: The maximum B.
        """
        chunks_per_text = [self.split_text(text) for text in texts]
        chunk_counts = np.array([len(text_chunks) for text_chunks in chunks_per_text])
        chunks = [chunk for text_chunks in chunks_per_text for chunk in text_chunks]
        text_indices = np.repeat(np.arange(len(texts)), chunk_counts)
        batches = [slice(start, start + batch_size) for start in range(0, len(chunks), batch_size)]
        embeddings = np.concatenate([encode_chunks(chunks[batch], text_indices[batch]) for batch in batches])
        return np.add.reduceat(embeddings, chunk_counts.cumsum() - chunk_counts) / chunk_counts[:, None]


def pad_chunks(chunks: list[list[int]], length: int, pad_token_id: int = 0) -> np.ndarray:
    """Pad each chunk on the right. Shape: (len(chunks), length)."""
    return np.array([chunk + [pad_token_id] * (length - len(chunk)) for chunk in chunks], np.int64)


def find_pad_token_id(checkpoint: PretrainedCheckpoint) -> int:
    """Return the id that a SigLIP checkpoint's tokenizer pads with: 1 in SigLIP 1, and 0 in SigLIP 2.

    config.json does not distinguish them: its `pad_token_id` defaults to 1 in both.
    """
    tokenizer = checkpoint.read_config("tokenizer.json")
    token_ids = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    if (checkpoint.directory / "tokenizer_config.json").is_file():
        pad_token = checkpoint.read_config("tokenizer_config.json").get("pad_token")
        pad_token = pad_token["content"] if isinstance(pad_token, dict) else pad_token
        if pad_token in token_ids:
            return token_ids[pad_token]
    if padding := tokenizer["padding"]:
        return padding["pad_id"]
    # SigLIP 1 has a <pad> token too, but was trained with its end-of-text token as padding.
    return token_ids.get("</s>", 0)
