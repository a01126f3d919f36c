"""Fine-tuning of the last layers of both SigLIP towers. No features are cached, so it is slow without a GPU."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar, cast

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.functional import normalize

from diptych.config import Config
from diptych.data.dataset import Dataset
from diptych.data.records import Kind, Record
from diptych.encoders.encoder_set import FINETUNED_LAYERS_FILE, EncoderSet
from diptych.encoders.preprocessing import AugmentedImage
from diptych.encoders.runtimes.selection import get_device
from diptych.encoders.siglip import ImageTower, SiglipImageEncoder, SiglipTextEncoder, TextTower
from diptych.errors import InputError
from diptych.evaluation.metrics import compute_primary_score
from diptych.evaluation.relevance import Relevance
from diptych.models import losses
from diptych.models.base import build_pair_mask
from diptych.models.fusion.map_estimation import subsample_indices
from diptych.models.fusion.pooling import pool_segments
from diptych.models.inputs import get_steps
from diptych.models.ragged import Ragged
from diptych.models.specs import get_model_spec
from diptych.training import distributed
from diptych.training.targets import build_content_ids, build_label_matrix
from diptych.training.trainer import train_module

T = TypeVar("T")

# Per record and training step, subsampled at even intervals. They bound the memory of a step.
_MAX_IMAGES = 4
_MAX_TEXT_CHUNKS = 8
_MAX_VALIDATION_RECORDS = 500
_TEMPERATURE = 0.02


class _SiglipTowers(nn.Module):
    """Both SigLIP towers. Only the trainable layers are submodules, so a checkpoint contains no frozen weights."""

    def __init__(self, encoders: EncoderSet, kind: Kind, layer_count: int) -> None:
        super().__init__()
        if "siglip" not in encoders.checkpoints:
            raise InputError(
                f"tuning.layers={layer_count} fine-tunes SigLIP, but encoders.siglip is null. Set tuning.layers=0."
            )
        self.model_spec = get_model_spec(kind)
        self.runtime = encoders.runtime
        self.image_encoder = cast(SiglipImageEncoder, encoders["siglip-images"])
        self.text_encoder = cast(SiglipTextEncoder, encoders["siglip-texts"])
        self.towers = {
            "vision": ImageTower(self.image_encoder.checkpoint),
            "text": TextTower(self.text_encoder.checkpoint),
        }
        self.tuned = nn.ModuleDict()
        for tower_name, tower in self.towers.items():
            tower.requires_grad_(False).to(get_device())
            last_layers = list(enumerate(tower.tower.encoder.layers))[-layer_count:]
            self.tuned[tower_name] = nn.ModuleDict({str(index): layer.requires_grad_() for index, layer in last_layers})

    def encode_images(self, records: Sequence[Record], augmentation_index: int) -> Tensor:
        """Return (N, D) unit vectors. `augmentation_index` 0 means no augmentation."""
        images_by_record = [_subsample_items(record.images, _MAX_IMAGES) for record in records]
        augmented_images = [
            AugmentedImage(image, augmentation_index, flips=self.model_spec.allows_flips)
            for images in images_by_record
            for image in images
        ]
        with ThreadPoolExecutor() as pool:
            pixels = np.stack(list(pool.map(self.image_encoder.load_pixels, augmented_images)))
        features = self._run_tower("vision", pixels)[:, 0]
        return self._pool_features(Ragged(features, [len(images) for images in images_by_record]))

    def encode_texts(self, records: Sequence[Record]) -> Tensor:
        """Return (N, D) unit vectors."""
        chunks_by_record = []
        for record in records:
            texts = [record.title, *get_steps(record)] if record.title else get_steps(record)
            chunks = [chunk for text in texts for chunk in self.text_encoder.chunker.split_text(text.lower())]
            chunks_by_record.append(_subsample_items(chunks, _MAX_TEXT_CHUNKS))
        token_embeddings = self.text_encoder.embed_tokens([chunk for chunks in chunks_by_record for chunk in chunks])
        features = self._run_tower("text", token_embeddings)
        return self._pool_features(Ragged(features, [len(chunks) for chunks in chunks_by_record]))

    def save(self, directory: Path) -> None:
        """Write the trainable layers under their keys in the pretrained checkpoint."""
        tensors = {
            name.replace(".", "_model.encoder.layers.", 1): tensor.cpu()
            for name, tensor in self.tuned.state_dict().items()
        }
        save_file(tensors, directory / FINETUNED_LAYERS_FILE)

    def _run_tower(self, tower_name: str, inputs: np.ndarray) -> Tensor:
        with self.runtime.autocast():
            return normalize(self.towers[tower_name](torch.from_numpy(inputs).to(get_device())).float(), dim=-1)

    def _pool_features(self, features: Ragged) -> Tensor:
        return normalize(pool_segments(features).flatten(1) if self.model_spec.is_sequential else features.mean())


def finetune_siglip(
    dataset: Dataset,
    class_names: list[str],
    encoders: EncoderSet,
    config: Config,
    output_directory: Path,
    checkpoint: str,
) -> float:
    """Fine-tune the last `config.tuning.layers` layers with a contrastive loss, and save them if validation improves.

    Args:
        dataset: Supplies the train and validation splits.
        class_names: The labels of the supervised contrastive term. If empty, the term is omitted.
        encoders: The pretrained encoders.
        config: Supplies `seed` and the `tuning` section.
        output_directory: Where the layers are written.
        checkpoint: The path or URL of the training checkpoint.

    Returns:
        The gain in the primary validation metric over pretrained SigLIP. Nothing is written unless it is positive.

    Raises:
        InputError: `encoders` has no SigLIP.
    """
    train_records = dataset.get_split("train")
    val_records = _subsample_items(dataset.get_split("val"), _MAX_VALIDATION_RECORDS)
    towers = _SiglipTowers(encoders, dataset.kind, config.tuning.layers)
    content_ids = build_content_ids(train_records)
    labels = build_label_matrix(train_records, class_names).float()

    def get_records(rows: Tensor) -> list[Record]:
        return [train_records[row] for row in rows]

    def compute_losses(rows: Tensor, epoch: int) -> dict[str, Tensor]:
        images = distributed.compute_sharded(lambda shard: towers.encode_images(get_records(shard), epoch + 1), rows)
        texts = distributed.compute_sharded(lambda shard: towers.encode_texts(get_records(shard)), rows)
        pair_mask = build_pair_mask(content_ids[rows]).to(get_device())
        terms = {"pairing": losses.compute_contrastive_loss(images, texts, pair_mask, _TEMPERATURE)}
        if class_names:
            batch_labels = labels[rows].to(get_device())
            terms["classes"] = losses.compute_class_contrastive_loss(images, texts, batch_labels, _TEMPERATURE)
        return terms

    @torch.no_grad()
    def validate() -> float:
        batch_size = config.tuning.batch_size
        batches = [val_records[start : start + batch_size] for start in range(0, len(val_records), batch_size)]
        images = torch.cat([towers.encode_images(batch, augmentation_index=0).cpu() for batch in batches])
        texts = torch.cat([towers.encode_texts(batch).cpu() for batch in batches])
        return compute_primary_score(images.numpy(), texts.numpy(), Relevance.from_records(val_records), dataset.kind)

    pretrained_score = torch.tensor(validate(), dtype=torch.float64)
    distributed.broadcast_from_rank_zero([pretrained_score])
    curves = train_module(
        towers,
        compute_losses,
        len(train_records),
        validate,
        config.tuning,
        seed=config.seed,
        checkpoint=checkpoint,
        description="Tuning",
    )
    gain = max(curves["val_score"]) - float(pretrained_score)
    if gain > 0:
        towers.save(output_directory)
    return gain


def _subsample_items(items: Sequence[T], max_count: int) -> list[T]:
    return [items[index] for index in subsample_indices(len(items), max_count)]
