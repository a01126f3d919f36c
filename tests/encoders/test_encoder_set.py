import json
import shutil

import numpy as np
import pytest
from support.dicom_files import RAMP, encode_dicom

from diptych.data.images.decoding import reference_image_bytes
from diptych.encoders.bert import TypedText
from diptych.encoders.cache import retain_keys
from diptych.encoders.cache_keys import generate_cache_keys
from diptych.encoders.encoder_set import EncoderSet
from diptych.encoders.preprocessing import AugmentedImage
from diptych.encoders.runtimes.selection import Runtime
from diptych.encoders.sources import resolve_checkpoint
from diptych.models.metadata import MODEL_FORMAT


@pytest.fixture(autouse=True)
def torch_runtime(monkeypatch):
    monkeypatch.setattr(Runtime, "select_fastest", lambda precision: Runtime("torch", precision))


def test_cache_identity_covers_weights_preprocessing_and_precision(tiny_config, image_item, tmp_path, monkeypatch):
    monkeypatch.setenv("DIPTYCH_CACHE", str(tmp_path / "cache"))
    directory = shutil.copytree(tiny_config.encoders.resnet, tmp_path / "resnet")

    def count_misses(precision="fp32", image_size=64, tuned_stages=1):
        checkpoints = {"resnet": resolve_checkpoint("resnet", str(directory))}
        encoders = EncoderSet(checkpoints, precision, image_size, tuned_stages)
        encoders.get_features("resnet", [image_item, image_item])
        return encoders.encoded_counts.total()

    assert count_misses() == 1
    assert count_misses() == 0
    assert count_misses(precision="bf16") == 1
    assert count_misses(image_size=48) == 1
    assert count_misses(tuned_stages=2) == 1
    weights = (directory / "model.safetensors").read_bytes()
    (directory / "model.safetensors").write_bytes(weights[:-4] + b"\1" + weights[-3:])
    assert count_misses() == 1


@pytest.mark.parametrize(
    ("name", "role", "expected"),
    [
        ("resnet", "resnet", {"version": 1, "side": 64, "tuned_stages": 1}),
        ("siglip-images", "siglip", {"version": 3}),
        ("siglip-texts", "siglip", {"version": 1}),
        ("bert", "bert", {"version": 1}),
    ],
)
def test_identities_match_existing_caches(checkpoints, name, role, expected):
    identity = EncoderSet(checkpoints, "fp32", 64, 1)[name].identity
    assert identity == {"name": name, "files": checkpoints[role].files, **expected}


def test_item_keys_match_existing_caches(checkpoints, image_item):
    encoders = EncoderSet(checkpoints, "fp32", 64, 1)
    image = image_item.image
    assert encoders["resnet"].get_cache_key(AugmentedImage(image, 2, flips=True)) == f"{image.sha256}/2/True"
    assert encoders["siglip-images"].get_cache_key(AugmentedImage(image, 0, flips=True)) == image.sha256
    assert encoders["siglip-texts"].get_cache_key("An Egg") == "an egg"
    assert encoders["bert"].get_cache_key(TypedText("An Egg", 1)) == "1An Egg"


def test_outputs_are_declared_slices_of_features(checkpoints, image_item):
    encoders = EncoderSet(checkpoints, "fp32", 64, 0)
    items = [image_item, image_item._replace(augmentation_index=1)]
    features = encoders.get_features("siglip-images", items)[:]
    outputs = encoders.compute_outputs("images", "report", items)
    assert list(outputs) == ["siglip", "patches", "texture"]
    np.testing.assert_array_equal(outputs["siglip"], features[:, 0])
    np.testing.assert_array_equal(outputs["patches"], features[:, 1])
    np.testing.assert_array_equal(outputs["texture"], features[:, 2:].reshape(2, -1))
    assert list(encoders.compute_outputs("images", "procedure", items)) == ["siglip"]


@pytest.mark.parametrize("name", ["resnet", "siglip-images"])
def test_a_cine_loop_is_the_mean_of_its_frames(checkpoints, image_item, name):
    frames = np.random.default_rng(0).integers(256, size=(3, 40, 40), dtype=np.uint8) // np.uint8([[[1]], [[3]], [[9]]])
    items = [AugmentedImage(reference_image_bytes(encode_dicom(pixels))) for pixels in (frames, *frames)]
    encoders = EncoderSet(checkpoints, "fp32", 64, 0, cached=False)
    features = encoders.get_features(name, [*items, image_item]).astype(np.float32)
    cine_features, *frame_features, photo_features = features
    expected = np.mean(frame_features, axis=0)
    if name == "siglip-images":
        expected /= np.linalg.norm(expected, axis=-1, keepdims=True)
    np.testing.assert_allclose(cine_features, expected, rtol=0.01, atol=0.003)
    assert not np.allclose(cine_features, frame_features[1], rtol=0.01, atol=0.003)
    np.testing.assert_allclose(photo_features, encoders.get_features(name, [image_item])[0], rtol=0.01, atol=0.003)


def test_a_stored_model_keeps_its_decoder_and_shares_unaffected_features(
    checkpoints, image_item, tmp_path, monkeypatch
):
    monkeypatch.setenv("DIPTYCH_CACHE", str(tmp_path / "cache"))
    current = EncoderSet({"resnet": checkpoints["resnet"]}, "fp32", 64, 0)
    metadata = {key: value for key, value in current.to_metadata().items() if key != "decoder_version"}
    stored = EncoderSet.from_metadata(MODEL_FORMAT.parse(json.dumps({"format": 1, **metadata})))
    contents = encode_dicom(RAMP), encode_dicom(RAMP, PresentationLUTShape="INVERSE"), encode_dicom(255 - RAMP)
    items = [image_item, *(AugmentedImage(reference_image_bytes(content)) for content in contents)]
    # Version 1 ignores the presentation LUT shape.
    _, ramp, marked_inverse, _ = stored.get_features("resnet", items)[:]
    np.testing.assert_array_equal(marked_inverse, ramp)
    _, _, marked_inverse, inverse = current.get_features("resnet", items)[:]
    np.testing.assert_allclose(marked_inverse, inverse, rtol=0.01, atol=0.003)
    assert current.encoded_counts["resnet"] == len(contents)

    retain_keys(str(tmp_path / "cache"), generate_cache_keys([item.image.sha256 for item in items[:2]], [], 0))
    for encoders in map(EncoderSet.from_metadata, (stored.to_metadata(), current.to_metadata())):
        encoders.get_features("resnet", items)
        assert encoders.encoded_counts["resnet"] == 2
