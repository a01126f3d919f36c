import json
import shutil

import numpy as np
import pytest
import torch
import transformers

from diptych.encoders.encoder_set import EncoderSet
from diptych.encoders.runtimes.selection import Runtime
from diptych.encoders.sources import resolve_checkpoint
from diptych.encoders.tokenization import TextChunker, find_pad_token_id
from diptych.models.metadata import MODEL_FORMAT


@pytest.fixture
def siglip1_checkpoint(tiny_config, tmp_path):
    """SigLIP 1 pads with its end-of-text token, whereas SigLIP 2 pads with id 0."""
    directory = shutil.copytree(tiny_config.encoders.siglip, tmp_path / "siglip")
    tokenizer_path = directory / "tokenizer.json"
    tokenizer_path.write_text(tokenizer_path.read_text().replace("[SEP]", "</s>"))
    return resolve_checkpoint("siglip", str(directory))


def test_long_text_is_chunked_without_truncation(checkpoints):
    text = "a b c d e f g h i j " * 3 + "[SEP] z"
    token_ids = TextChunker(checkpoints["bert"], 99).split_text(text)[0]
    assert token_ids.count(token_ids[-1]) == 1, "a literal special token must be tokenized as ordinary text"
    chunks = TextChunker(checkpoints["bert"], 12).split_text(text)
    assert max(map(len, chunks)) <= 12
    assert [token_id for chunk in chunks for token_id in chunk[1:-1]] == token_ids[1:-1]


def test_model_uses_pad_token_of_its_training(siglip1_checkpoint, monkeypatch):
    monkeypatch.setattr(Runtime, "select_fastest", lambda _: Runtime("torch", "fp32"))
    current_metadata = EncoderSet({"siglip": siglip1_checkpoint}, None, 64, 0).to_metadata()
    format_1_metadata = {key: value for key, value in current_metadata.items() if key != "pad_token_id"}
    legacy_metadata = MODEL_FORMAT.parse(json.dumps({"format": 1, **format_1_metadata}))
    reference_model = transformers.SiglipTextModel.from_pretrained(siglip1_checkpoint.directory)
    # The legacy model fills the feature cache first.
    for metadata, pad_token in ((legacy_metadata, "[PAD]"), (current_metadata, "</s>")):
        tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_file=str(siglip1_checkpoint.directory / "tokenizer.json"), pad_token=pad_token
        )
        token_ids = tokenizer(["no nodule"], padding="max_length", max_length=64, return_tensors="pt")["input_ids"]
        expected = torch.nn.functional.normalize(reference_model(token_ids).pooler_output).detach()
        actual = EncoderSet.from_metadata(metadata).get_features("siglip-texts", ["no nodule"])[:]
        np.testing.assert_allclose(actual, expected, atol=2e-3)


@pytest.mark.parametrize("pad_token", ["[UNK]", {"content": "[UNK]"}])
def test_declared_pad_token_takes_precedence(siglip1_checkpoint, pad_token):
    (siglip1_checkpoint.directory / "tokenizer_config.json").write_text(json.dumps({"pad_token": pad_token}))
    assert find_pad_token_id(siglip1_checkpoint) == 1
