import numpy as np
import torch
import transformers
from tokenizers import Tokenizer

from diptych.encoders.bert import BertEncoder, TypedText


def test_padded_batch_with_type_ids_matches_transformers(checkpoints, runtime):
    checkpoint = checkpoints["bert"]
    reference_model = transformers.BertModel.from_pretrained(checkpoint.directory)
    tokenizer = Tokenizer.from_file(str(checkpoint.directory / "tokenizer.json"))
    items = [TypedText("Beat two eggs well", 0), TypedText("egg", 1), TypedText("egg", 0)]
    for item, actual in zip(items, BertEncoder(checkpoint, runtime).encode(items), strict=True):
        token_ids = torch.tensor([tokenizer.encode(item.text).ids])
        output = reference_model(token_ids, token_type_ids=torch.full_like(token_ids, item.type_id))
        np.testing.assert_allclose(actual, output.last_hidden_state[0].mean(0).detach(), atol=3e-3, rtol=3e-3)
