import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer

from diptych.encoders.runtimes.selection import Runtime
from diptych.encoders.siglip import SiglipImageEncoder, SiglipTextEncoder


def test_embeddings_match_transformers(checkpoints, runtime, image_path, image_item):
    checkpoint = checkpoints["siglip"]
    reference_model = transformers.SiglipModel.from_pretrained(checkpoint.directory)
    processor = transformers.SiglipImageProcessor.from_pretrained(checkpoint.directory)
    token_ids = Tokenizer.from_file(str(checkpoint.directory / "tokenizer.json")).encode("no nodule").ids
    input_ids = torch.tensor([token_ids + [0] * (64 - len(token_ids))])
    expected = reference_model(input_ids=input_ids, **processor(Image.open(image_path), return_tensors="pt"))

    image_features = SiglipImageEncoder(checkpoint, runtime).encode([image_item])
    text_features = SiglipTextEncoder(checkpoint, runtime, pad_token_id=0).encode(["No Nodule"])
    np.testing.assert_allclose(image_features[:, 0], expected.image_embeds.detach(), atol=3e-3, rtol=3e-3)
    np.testing.assert_allclose(text_features, expected.text_embeds.detach(), atol=3e-3, rtol=3e-3)


@pytest.mark.skipif(not Runtime.select_fastest().int8, reason="needs OpenVINO and VNNI")
@pytest.mark.parametrize("modality", ["images", "texts"])
def test_int8_is_close_to_fp32(checkpoints, image_item, modality):
    def encode_at(precision):
        runtime = Runtime.select_fastest(precision)
        if modality == "images":
            return SiglipImageEncoder(checkpoints["siglip"], runtime).encode([image_item])
        return SiglipTextEncoder(checkpoints["siglip"], runtime, pad_token_id=0).encode(["no nodule", "an egg"])

    fp32_features = encode_at("fp32")
    int8_features = encode_at("int8")
    assert (fp32_features.astype(np.float32) * int8_features).sum(-1).min() > 0.995
    assert (fp32_features != int8_features).any()
