"""The frozen encoders as their model cards use them: transformers and timm, Pillow, and batches of 16."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import timm
import torch
import transformers
from PIL import Image

BATCH_SIZE = 16
transformers.utils.logging.disable_progress_bar()
transformers.utils.logging.set_verbosity_error()


@dataclass
class StockEncoder:
    network: torch.nn.Module
    preprocess: Callable[[Sequence], torch.Tensor]
    """Maps a batch of `AugmentedImage` items or strings to the network's input."""

    def to(self, device, dtype):
        def preprocess(batch):
            inputs = self.preprocess(batch).to(device)
            return inputs.to(dtype) if inputs.is_floating_point() else inputs

        return StockEncoder(self.network.to(device, dtype), preprocess)

    @torch.inference_mode()
    def encode(self, items, batch_size=BATCH_SIZE):
        batches = split_into_batches(items, batch_size)
        return torch.cat([self.network(self.preprocess(batch)).float().cpu() for batch in batches]).numpy()


class _PooledTower(torch.nn.Module):
    def __init__(self, tower):
        super().__init__()
        self.tower = tower

    def forward(self, inputs):
        return self.tower(inputs).pooler_output


def split_into_batches(items, batch_size=BATCH_SIZE):
    return [items[start : start + batch_size] for start in range(0, len(items), batch_size)]


def load_siglip_image_encoder(checkpoint_directory: Path) -> StockEncoder:
    processor = transformers.SiglipImageProcessor.from_pretrained(checkpoint_directory)
    tower = _PooledTower(transformers.SiglipVisionModel.from_pretrained(checkpoint_directory)).eval()
    return StockEncoder(tower, lambda items: processor(images=_open_images(items), return_tensors="pt")["pixel_values"])


def load_siglip_text_encoder(checkpoint_directory: Path) -> StockEncoder:
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(checkpoint_directory / "tokenizer.json"))
    tokenizer.pad_token_id = 0
    options = {"padding": "max_length", "max_length": 64, "truncation": True, "return_tensors": "pt"}
    tower = _PooledTower(transformers.SiglipTextModel.from_pretrained(checkpoint_directory)).eval()
    return StockEncoder(tower, lambda texts: tokenizer([text.lower() for text in texts], **options)["input_ids"])


def load_resnet_trunk(checkpoint_directory: Path, image_size: int, tuned_stages: int = 0) -> StockEncoder:
    """Load the ResNet without its last `tuned_stages` stages. As in Diptych, there is no center crop."""
    network = timm.create_model(f"local-dir:{checkpoint_directory}", pretrained=True).eval()
    network.reset_classifier(0)
    if tuned_stages:
        for name in ("layer1", "layer2", "layer3", "layer4", "global_pool")[4 - tuned_stages :]:
            setattr(network, name, torch.nn.Identity())
    no_crop = {"input_size": (3, image_size, image_size), "crop_pct": 1.0, "crop_mode": "squash"}
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network) | no_crop)
    return StockEncoder(network, lambda items: torch.stack([transform(image) for image in _open_images(items)]))


def load_equivalent(encoder) -> StockEncoder:
    """Load the stock equivalent of a Diptych `Encoder`, from the same checkpoint."""
    directory = encoder.checkpoint.directory
    if encoder.name == "resnet":
        return load_resnet_trunk(directory, encoder.image_size, encoder.tuned_stages)
    loaders = {"siglip-images": load_siglip_image_encoder, "siglip-texts": load_siglip_text_encoder}
    return loaders[encoder.name](directory)


def compute_cosines(actual, expected) -> torch.Tensor:
    """Return each item's cosine similarity. Of features of shape (N, rows, D), row 0 is the model's own output."""
    embeddings = (features[:, 0] if features.ndim == 3 else features for features in (actual, expected))
    return torch.cosine_similarity(*(torch.from_numpy(array).float() for array in embeddings))


def _open_images(items):
    return [Image.open(item.image.location).convert("RGB") for item in items]
