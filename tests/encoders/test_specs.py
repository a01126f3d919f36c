"""The encoder table, and the extension point for a new encoder: one class, one spec and one config field."""

import pkgutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from support import tiny_models

from diptych.config import Config
from diptych.config.model import EncodersConfig
from diptych.data.readers.loader import read_dataset
from diptych.encoders.base import Encoder
from diptych.encoders.preprocessing import load_pixels
from diptych.encoders.specs import ENCODER_SPECS, WEIGHTS_FILE, EncoderOutput, EncoderSpec
from diptych.errors import IntegrityError
from diptych.retrieval.embedder import Embedder

BIN_COUNT = 256
OUTPUT_DIM = 5


class HistogramEncoder(Encoder):
    """A linear projection of the histogram of an item's bytes."""

    batch_size = 64

    def build_network(self):
        network = torch.nn.Linear(BIN_COUNT, OUTPUT_DIM, bias=False)
        network.load_state_dict(load_file(self.checkpoint.directory / WEIGHTS_FILE))
        return network

    def build_example_inputs(self):
        return (np.zeros((2, BIN_COUNT), np.float32),)

    def encode_batch(self, items, runner):
        histograms = [np.histogram(self.read_bytes(item), range(BIN_COUNT + 1), density=True)[0] for item in items]
        return runner((np.array(histograms, np.float32),))


class ImageHistogramEncoder(HistogramEncoder):
    name = "histogram-images"

    def get_cache_key(self, item):
        return item.cache_key

    def read_bytes(self, item):
        return load_pixels(item, 8, Image.Resampling.BILINEAR)


class TextHistogramEncoder(HistogramEncoder):
    name = "histogram-texts"

    def get_cache_key(self, item):
        return item

    def read_bytes(self, item):
        return list(item.encode())


class ExtendedEncodersConfig(EncodersConfig):
    histogram: str | None = None


class ExtendedConfig(Config):
    encoders: ExtendedEncodersConfig


ENCODER_CLASSES = {"images": ImageHistogramEncoder, "texts": TextHistogramEncoder}


@pytest.fixture
def registered_specs():
    builtin_count = len(ENCODER_SPECS)
    for modality, encoder_class in ENCODER_CLASSES.items():
        spec = EncoderSpec(
            name=encoder_class.name,
            role="histogram",
            modality=modality,
            factory=f"{__name__}:{encoder_class.__name__}",
            required_files=(WEIGHTS_FILE,),
            outputs=(EncoderOutput(f"{modality}_histogram"),),
        )
        ENCODER_SPECS.append(spec)
    yield
    del ENCODER_SPECS[builtin_count:]


def write_weights(directory, seed):
    directory.mkdir(exist_ok=True)
    weight = torch.randn(OUTPUT_DIM, BIN_COUNT, generator=torch.Generator().manual_seed(seed))
    save_file({"weight": weight}, directory / WEIGHTS_FILE)


def encode_as_zeros(encoder, items, runner):
    return np.zeros((len(items), OUTPUT_DIM))


@pytest.mark.parametrize("spec", ENCODER_SPECS, ids=lambda spec: spec.name)
def test_spec_matches_its_class_and_config_field(spec):
    assert pkgutil.resolve_name(spec.factory).name == spec.name
    assert spec.role in EncodersConfig.model_fields


def test_resolving_checkpoints_does_not_import_torch():
    program = "import sys, diptych.encoders.specs, diptych.encoders.sources; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"


@pytest.mark.parametrize("data_fixture", ["report_data", "procedure_data"])
def test_model_uses_registered_encoders(registered_specs, data_fixture, tiny_config, tmp_path, monkeypatch, request):
    checkpoint_directory = tmp_path / "histogram"
    write_weights(checkpoint_directory, seed=0)
    config = tiny_models.override_config(
        ExtendedConfig(**tiny_config.model_dump()),
        encoders={"histogram": str(checkpoint_directory)},
        classifier={"epochs": 1, "folds": 1},
        train={"epochs": 1},
    )
    dataset = read_dataset(request.getfixturevalue(data_fixture), config.data)
    trained = tiny_models.train_tiny_model(dataset, config, tmp_path)

    embedder = Embedder.load(trained.model, cached=False)
    records = dataset.get_split("test")[:4]
    for modality, encoder_class in ENCODER_CLASSES.items():
        assert trained.outcomes["features"].metrics[f"encoded_{encoder_class.name}"] > 0
        embeddings = embedder.encode(modality, records).vectors
        np.testing.assert_array_equal(embedder.encode(modality, records).vectors, embeddings)
        monkeypatch.setattr(encoder_class, "encode_batch", encode_as_zeros)
        assert np.abs(embedder.encode(modality, records).vectors - embeddings).max() > 1e-3

    write_weights(checkpoint_directory, seed=1)
    with pytest.raises(IntegrityError, match="histogram"):
        Embedder.load(trained.model)
