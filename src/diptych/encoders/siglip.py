"""SigLIP's image and text towers, which embed into one shared space."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor

from diptych.encoders.base import Encoder, EncoderOptions
from diptych.encoders.image_encoder import ImageEncoder
from diptych.encoders.preprocessing import AugmentedImage, NormalizeImage, load_pixels
from diptych.encoders.runtimes import quantization
from diptych.encoders.runtimes.base import Inputs, Runner
from diptych.encoders.runtimes.selection import Runtime
from diptych.encoders.sources import PretrainedCheckpoint
from diptych.encoders.specs import WEIGHTS_FILE
from diptych.encoders.tokenization import TextChunker, pad_chunks

_CONTEXT_LENGTH = 64

_TowerName = Literal["vision", "text"]


def _load_tower(checkpoint: PretrainedCheckpoint, tower_name: _TowerName) -> Any:
    """Return one transformers tower. The weights are memory-mapped, so the other tower's are never read."""
    from transformers import SiglipConfig, SiglipTextModel, SiglipVisionModel

    tower_config = getattr(SiglipConfig.from_dict(checkpoint.read_config()), f"{tower_name}_config")
    with torch.device("meta"):
        tower = SiglipVisionModel(tower_config) if tower_name == "vision" else SiglipTextModel(tower_config)
    finetuned_weights = load_file(checkpoint.overlay) if checkpoint.overlay else {}
    stored_keys = {name: f"{tower_name}_model.{name}" for name in tower.state_dict()}
    with safe_open(checkpoint.directory / WEIGHTS_FILE, "pt") as file:
        weights = {name: finetuned_weights.get(key, file.get_tensor(key)) for name, key in stored_keys.items()}
    tower.load_state_dict(weights, assign=True)
    # This buffer is not in the state dict, so it is still on the meta device.
    tower.embeddings.position_ids = torch.arange(tower.embeddings.position_ids.shape[1])[None]
    return tower


class _Tower(torch.nn.Module):
    """The base class of both towers.

    `quantize` rotates the residual stream from the second layer on. The first layer is too sensitive for int8.
    """

    rotation: Tensor | None

    def __init__(self, checkpoint: PretrainedCheckpoint, tower_name: _TowerName) -> None:
        super().__init__()
        self.tower = _load_tower(checkpoint, tower_name)
        self.register_buffer("rotation", None)

    def quantize(self, gelu_peaks: Sequence[Tensor] | None = None) -> None:
        """Convert every layer but the first to int8. `gelu_peaks` is the result of `measure_gelu_peaks`."""
        self.rotation = quantization.build_rotation(self.tower.config.hidden_size)
        for index, layer in enumerate(self.tower.encoder.layers[1:], 1):
            quantization.quantize_layer(layer, self.rotation, gelu_peaks[index] if gelu_peaks else None)

    def _run_first_layer(self, hidden_states: Tensor) -> Tensor:
        hidden_states = self.tower.encoder.layers[0](hidden_states, None)
        return hidden_states if self.rotation is None else hidden_states @ self.rotation

    def _undo_rotation(self, hidden_states: Tensor) -> Tensor:
        return hidden_states if self.rotation is None else hidden_states @ self.rotation.T


class ImageTower(_Tower):
    """The image embedding, then the mean, standard deviation and maximum of the patch tokens at two depths.

    The patch statistics retain texture and small findings that the embedding discards, which matters for scans.

    Shapes: pixels (B, H, W, 3) uint8 -> (B, 7, D).
    """

    def __init__(self, checkpoint: PretrainedCheckpoint, int8: bool = False) -> None:
        super().__init__(checkpoint, "vision")
        preprocessor_config = checkpoint.read_config("preprocessor_config.json")
        self.normalize = NormalizeImage(preprocessor_config["image_mean"], preprocessor_config["image_std"])
        if int8:
            calibration_images = quantization.build_calibration_images(self.tower.config.image_size)
            hidden_states = self.tower.embeddings(self.normalize(calibration_images))
            self.quantize(quantization.measure_gelu_peaks(self.tower.encoder.layers, hidden_states))

    def forward(self, pixels: Tensor) -> Tensor:
        layers = self.tower.encoder.layers
        statistics_layer_indices = {len(layers) * 2 // 3, len(layers) * 5 // 6}
        statistics = []
        hidden_states = self._run_first_layer(self.tower.embeddings(self.normalize(pixels)))
        for index, layer in enumerate(layers[1:], 1):
            if index in statistics_layer_indices:
                statistics += self._compute_patch_statistics(hidden_states)
            hidden_states = layer(hidden_states, None)
        embedding = self._pool_with_attention(self.tower.post_layernorm(self._undo_rotation(hidden_states)))
        return torch.stack([embedding, *statistics], 1)

    def _compute_patch_statistics(self, hidden_states: Tensor) -> list[Tensor]:
        patches = torch.nn.functional.layer_norm(self._undo_rotation(hidden_states), [self.tower.config.hidden_size])
        mean = patches.mean(1)
        std = (patches - mean[:, None]).square().mean(1).sqrt()
        return [mean, std, patches.amax(1)]

    def _pool_with_attention(self, patches: Tensor) -> Tensor:
        """Apply SigLIP's attention pooling head. Shapes: (B, P, D) -> (B, D).

        The head has a single query, so the key projection folds into it and the value projection can follow the
        pooling. Neither is applied to every patch.
        """
        head = self.tower.head
        attention = head.attention
        query_weight, key_weight, value_weight = attention.in_proj_weight.unflatten(0, (3, attention.num_heads, -1))
        query_bias, _, value_bias = attention.in_proj_bias.unflatten(0, (3, attention.num_heads, -1))
        query = ((query_weight * head.probe).sum(2) + query_bias)[..., None] / attention.head_dim**0.5
        attention_weights = (patches @ (query * key_weight).sum(1).T).transpose(1, 2).softmax(2)
        values = (attention_weights @ patches).transpose(0, 1) @ value_weight.transpose(1, 2)
        output = attention.out_proj((values.transpose(0, 1) + value_bias).flatten(1))
        return output + head.mlp(head.layernorm(output))


class TextTower(_Tower):
    """The text tower without its token embedding table, which is most of the weights and stays memory-mapped.

    Shapes: token_embeddings (B, 64, D) -> (B, D).
    """

    def __init__(self, checkpoint: PretrainedCheckpoint, int8: bool = False) -> None:
        super().__init__(checkpoint, "text")
        del self.tower.embeddings.token_embedding
        if int8:
            self.quantize()

    def forward(self, token_embeddings: Tensor) -> Tensor:
        hidden_states = self._run_first_layer(token_embeddings + self.tower.embeddings.position_embedding.weight)
        *middle_layers, last_layer = self.tower.encoder.layers[1:]
        for layer in middle_layers:
            hidden_states = layer(hidden_states, None)
        # SigLIP pools the last token, so the last MLP skips all others.
        hidden_states = (hidden_states + last_layer.self_attn(last_layer.layer_norm1(hidden_states))[0])[:, -1:]
        hidden_states = hidden_states + last_layer.mlp(last_layer.layer_norm2(hidden_states))
        return self.tower.head(self.tower.final_layer_norm(self._undo_rotation(hidden_states[:, 0])))


def _l2_normalize(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


class SiglipImageEncoder(ImageEncoder):
    """Encodes an image as the L2-normalized rows of `ImageTower`'s output. Shape per item: (7, D)."""

    name = "siglip-images"
    batch_size = 4
    version = 3

    @cached_property
    def _input_format(self) -> tuple[int, Image.Resampling]:
        preprocessor_config = self.checkpoint.read_config("preprocessor_config.json")
        return preprocessor_config["size"]["height"], Image.Resampling(preprocessor_config["resample"])

    def load_pixels(self, item: AugmentedImage) -> np.ndarray:
        """Return the tower's input for one image. Shape: (H, W, 3), uint8."""
        return load_pixels(item, *self._input_format)

    def get_input_format(self) -> tuple[int, Image.Resampling]:
        return self._input_format

    def build_network(self) -> torch.nn.Module:
        return ImageTower(self.checkpoint, self.runtime.int8)

    def encode_batch(self, items: Sequence[AugmentedImage], runner: Runner) -> np.ndarray:
        return _l2_normalize(super().encode_batch(items, runner))

    def pool_frames(self, features: np.ndarray) -> np.ndarray:
        return super().pool_frames(_l2_normalize(features))


class SiglipTextEncoder(Encoder[str]):
    """Encodes a text as a (D,) unit vector. As in pretraining, it is lowercased and padded to 64 tokens, unmasked."""

    name = "siglip-texts"
    batch_size = 12

    def __init__(self, checkpoint: PretrainedCheckpoint, runtime: Runtime, pad_token_id: int) -> None:
        # In a cache identity, the absence of this option means id 0.
        identity_options = {"pad_token_id": pad_token_id} if pad_token_id else {}
        super().__init__(checkpoint, runtime, **identity_options)
        self.pad_token_id = pad_token_id

    @classmethod
    def from_options(cls, checkpoint: PretrainedCheckpoint, runtime: Runtime, options: EncoderOptions) -> Self:
        return cls(checkpoint, runtime, options.pad_token_id)

    @cached_property
    def _embedding_table(self) -> Tensor:
        with safe_open(self.checkpoint.directory / WEIGHTS_FILE, "pt") as file:
            return file.get_tensor("text_model.embeddings.token_embedding.weight")

    @cached_property
    def chunker(self) -> TextChunker:
        return TextChunker(self.checkpoint, _CONTEXT_LENGTH)

    def embed_tokens(self, chunks: list[list[int]]) -> np.ndarray:
        """Return the tower's input for chunks of token ids. Shape: (len(chunks), 64, D)."""
        token_ids = torch.from_numpy(pad_chunks(chunks, _CONTEXT_LENGTH, self.pad_token_id))
        return self._embedding_table[token_ids].float().numpy()

    def load_runner(self) -> Runner:
        # Loading the tokenizer takes as long as compiling the network, so the two run concurrently.
        with ThreadPoolExecutor(1) as pool:
            chunker_future = pool.submit(lambda: self.chunker)
            runner = super().load_runner()
            chunker_future.result()
        return runner

    @staticmethod
    def get_cache_key(item: str) -> str:
        return item.lower()

    def build_network(self) -> torch.nn.Module:
        return TextTower(self.checkpoint, self.runtime.int8)

    def build_example_inputs(self) -> Inputs:
        return (np.zeros((2, _CONTEXT_LENGTH, self._embedding_table.shape[1]), np.float32),)

    def encode_batch(self, items: Sequence[str], runner: Runner) -> np.ndarray:
        def encode_chunks(chunks: list[list[int]], _: np.ndarray) -> np.ndarray:
            return _l2_normalize(runner((self.embed_tokens(chunks),)))

        texts = [text.lower() for text in items]
        return _l2_normalize(self.chunker.encode_and_average(texts, encode_chunks, 2 * self.device_batch_size))
