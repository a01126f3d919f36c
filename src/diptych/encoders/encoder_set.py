"""A model's frozen encoders, with read-through feature caching."""

import copy
import pkgutil
import threading
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from diptych.data.images.decoder_versions import VersionDependence
from diptych.data.images.decoding import DECODER_VERSION
from diptych.data.records import Kind, Modality
from diptych.encoders.base import Encoder, EncoderOptions
from diptych.encoders.cache import CachedFeatures, FeatureCache
from diptych.encoders.preprocessing import AugmentedImage
from diptych.encoders.runtimes.selection import Runtime, get_requested_precision
from diptych.encoders.sources import PretrainedCheckpoint, resolve_pinned_checkpoint
from diptych.encoders.specs import ENCODER_SPECS, EncoderSpec
from diptych.encoders.tokenization import find_pad_token_id
from diptych.utils.progress import track_progress

FINETUNED_LAYERS_FILE = "siglip.safetensors"


class EncoderSet:
    """One encoder for each spec whose role is in `checkpoints`, by name: `encoders["resnet"]`, `"bert" in encoders`.

    Args:
        checkpoints: The checkpoints, by role.
        precision: The lowest acceptable precision, or None for the fastest.
        image_size: See `EncoderOptions`.
        tuned_stages: See `EncoderOptions`.
        cached: If false, the feature cache is neither read nor written, so that queries are not stored.
        pad_token_id: See `EncoderOptions`. By default, the id that SigLIP's tokenizer pads with.
        decoder_version: See `EncoderOptions`.
    """

    def __init__(
        self,
        checkpoints: dict[str, PretrainedCheckpoint],
        precision: str | None,
        image_size: int,
        tuned_stages: int,
        cached: bool = True,
        pad_token_id: int | None = None,
        decoder_version: int = DECODER_VERSION,
    ) -> None:
        if pad_token_id is None:
            pad_token_id = find_pad_token_id(checkpoints["siglip"]) if "siglip" in checkpoints else 0
        self.checkpoints = checkpoints
        self.options = EncoderOptions(image_size, tuned_stages, pad_token_id, decoder_version)
        self.runtime = Runtime.select_fastest(precision)
        self.cached = cached
        self.specs = [spec for spec in ENCODER_SPECS if spec.role in checkpoints]
        self.encoded_counts: Counter[str] = Counter()
        """The number of cache misses, by encoder name."""
        self._encoders = {spec.name: self._build_encoder(spec, checkpoints[spec.role]) for spec in self.specs}
        self._requested_precision = get_requested_precision(precision) or self.runtime.precision
        self._requested_keys: dict[str, set[str]] = defaultdict(set)
        self._caches: dict[tuple[str, str], FeatureCache] = {}
        self._cache_lock = threading.Lock()

    @classmethod
    def from_metadata(
        cls, metadata: dict[str, Any], bundle_directory: Path | None = None, cached: bool = True
    ) -> "EncoderSet":
        """Restore the encoders that `to_metadata` described.

        Args:
            metadata: A document that includes the keys of `to_metadata`.
            bundle_directory: The output of `bundle_encoders`, if the checkpoints were bundled.
            cached: See the class.

        Raises:
            IntegrityError: A checkpoint's files differ from the recorded ones.
        """
        pins = metadata["encoders"]
        checkpoints = {role: resolve_pinned_checkpoint(role, pin, bundle_directory) for role, pin in pins.items()}
        return cls(
            checkpoints,
            metadata["precision"],
            metadata["image_size"],
            metadata["tuned_stages"],
            cached,
            metadata["pad_token_id"],
            metadata["decoder_version"],
        )

    def to_metadata(self) -> dict[str, Any]:
        """Return the JSON document that pins the checkpoints, precision and options."""
        return {
            "encoders": {role: checkpoint.pin for role, checkpoint in self.checkpoints.items()},
            "runtime": self.runtime.name,
            "precision": self.runtime.precision,
            **asdict(self.options),
        }

    def __contains__(self, name: str) -> bool:
        return name in self._encoders

    def __getitem__(self, name: str) -> Encoder[Any]:
        return self._encoders[name]

    @property
    def requested_counts(self) -> Counter[str]:
        """The number of distinct items looked up in the cache, by encoder name."""
        return Counter({name: len(keys) for name, keys in self._requested_keys.items()})

    def with_finetuned_layers(self, model_directory: Path) -> "EncoderSet":
        """Return a copy that uses the fine-tuned SigLIP layers in `model_directory`, or `self` if there are none."""
        layers_path = model_directory / FINETUNED_LAYERS_FILE
        if not layers_path.exists():
            return self
        checkpoint = self.checkpoints["siglip"].with_overlay(layers_path)
        towers = {spec.name: self._build_encoder(spec, checkpoint) for spec in self.specs if spec.role == "siglip"}
        finetuned = copy.copy(self)
        finetuned._encoders = self._encoders | towers
        finetuned._caches = {}
        return finetuned

    def without_cache(self) -> "EncoderSet":
        """Return a copy that shares the loaded networks and bypasses the cache."""
        uncached = copy.copy(self)
        uncached.cached = False
        return uncached

    def get_features(self, name: str, items: Sequence[Any]) -> CachedFeatures | np.ndarray:
        """Return the features of the encoder `name`, encoding only the items that are not cached.

        Args:
            name: An `EncoderSpec.name`.
            items: At least one item, of the type that the encoder takes.

        Returns:
            One float16 row per item. Index the result to read rows: `[:]` reads all.
        """
        encoder = self[name]
        if isinstance(items[0], AugmentedImage):
            items = self._set_decoder_version(items)
        if not self.cached:
            return encoder.encode(items)
        keys = [encoder.get_cache_key(item) for item in items]
        with self._cache_lock:
            self._requested_keys[name].update(keys)
            # A CPU pod without bf16 reads the features of a GPU pod, provided that none is missing.
            cache = self._get_cache(name, self._requested_precision)
            if not cache.find_missing(keys):
                return cache.get_features(keys)
            cache = self._get_cache(name, self.runtime.precision)
            if missing_indices := cache.find_missing(keys):
                with track_progress(f"Encoding with {name}", len(missing_indices)) as advance:
                    for block, features in encoder.encode_blocks([items[index] for index in missing_indices]):
                        cache.add_features([keys[missing_indices[index]] for index in block], features)
                        advance(len(block))
                self.encoded_counts[name] += len(missing_indices)
            return cache.get_features(keys)

    def compute_outputs(self, modality: Modality, kind: Kind, items: Sequence[Any]) -> dict[str, Tensor]:
        """Return every `EncoderOutput` of `modality` that a model of `kind` uses.

        Args:
            modality: Selects the encoders.
            kind: Selects their outputs.
            items: At least one `AugmentedImage` or string.

        Returns:
            A float16 tensor of shape (len(items), D) by output name.
        """
        tensors = {}
        for spec in self.specs:
            outputs = [output for output in spec.outputs if kind in output.kinds]
            if spec.modality != modality or not outputs:
                continue
            features = self.get_features(spec.name, items)[:]
            for output in outputs:
                tensor = torch.from_numpy(features[:, output.start : output.stop])
                tensors[output.name] = tensor.flatten(1).contiguous()
        return tensors

    @cached_property
    def _version_dependence(self) -> VersionDependence:
        return VersionDependence()

    def _set_decoder_version(self, items: Sequence[AugmentedImage]) -> list[AugmentedImage]:
        """Set the version on the items whose pixels depend on it. Version 1 changes no key, so it is set on all."""
        version = self.options.decoder_version
        if version == 1:
            return [item._replace(decoder_version=version) for item in items]
        dependence = self._version_dependence if self.cached else VersionDependence(cached=False)
        hashes = dependence.find_dependent_hashes(item.image for item in items)
        return [item._replace(decoder_version=version) if item.image.sha256 in hashes else item for item in items]

    def _build_encoder(self, spec: EncoderSpec, checkpoint: PretrainedCheckpoint) -> Encoder[Any]:
        return pkgutil.resolve_name(spec.factory).from_options(checkpoint, self.runtime, self.options)

    def _get_cache(self, name: str, precision: str) -> FeatureCache:
        if (name, precision) not in self._caches:
            self._caches[name, precision] = FeatureCache({**self[name].identity, "precision": precision})
        return self._caches[name, precision]
