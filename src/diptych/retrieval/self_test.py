"""A model's self-test: a synthetic record is stored with its features and embeddings, which must be reproducible."""

from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.functional import cosine_similarity

from diptych.data.images.decoding import reference_image_file
from diptych.data.records import Modality, Record
from diptych.errors import IntegrityError
from diptych.models.ragged import FeatureBatch
from diptych.utils.documents import DocumentFormat

SELF_TEST_FORMAT = DocumentFormat("probe.json")
"""The `steps` of the self-test's text."""

_IMAGE_FILE = "probe.png"
# The text is logged with the model, so it contains no word from the records. Most vocabularies have some of these.
_COMMON_WORDS = ("The", "and", "with", "of", "in", "is", "not", "2", "的", "和", "可见", "加入")
_MAX_INGREDIENT_NAMES = 8
# bf16 against fp32 stays above 0.99. A wrong normalization, channel order or tokenizer falls far below.
_MIN_COSINE_SIMILARITY = 0.98
# On other hardware, a score close to its threshold can change a detection.
_UNSTABLE_FEATURES = {"images": ("edges", "logits"), "texts": ()}


def write_inputs(model_directory: Path, ingredient_names: list[str]) -> None:
    """Write the image and the text. The text has in-vocabulary words, so a change of tokenization is detected."""
    y, x = np.mgrid[:240, :320]
    rings = np.hypot(x - 190, y - 100) // 18 % 2
    pixels = np.stack([x * 0.79, rings * 200 + 30, (x // 40 + y // 40) % 2 * y], axis=2)
    Image.fromarray(pixels.astype(np.uint8)).save(model_directory / _IMAGE_FILE)
    known_words = ", ".join([*_COMMON_WORDS, *ingredient_names[:_MAX_INGREDIENT_NAMES]])
    steps = ["A Synthetic probe: no nodule, 1.5 cm.", "合成探针：未见结节。", known_words]
    SELF_TEST_FORMAT.write(model_directory, {"steps": steps})


def read_record(model_directory: Path) -> Record:
    """Return the stored inputs as a record."""
    steps = tuple(SELF_TEST_FORMAT.read(model_directory)["steps"])
    return Record("probe", images=(reference_image_file(model_directory / _IMAGE_FILE),), steps=steps, title="Probe")


def write_outputs(model_directory: Path, modality: Modality, outputs: FeatureBatch) -> None:
    """Store `outputs` as the expected result."""
    tensors = {
        name: feature.values.contiguous().clone()
        for name, feature in outputs.items()
        if name not in _UNSTABLE_FEATURES[modality]
    }
    save_file(tensors, _get_outputs_path(model_directory, modality))


def check_outputs(model_directory: Path, modality: Modality, outputs: FeatureBatch) -> None:
    """Raise IntegrityError unless `outputs` match the stored result."""
    for name, expected in load_file(_get_outputs_path(model_directory, modality)).items():
        if not _is_close(outputs[name].values, expected):
            raise IntegrityError(
                f"Self-test failed: the probe {modality} stored with this model no longer give the same {name!r}, so "
                "queries would not match its index. Install the package versions that `diptych audit` lists, or "
                "retrain in this environment."
            )


def _get_outputs_path(model_directory: Path, modality: Modality) -> Path:
    return model_directory / f"probe_{modality}.safetensors"


def _is_close(actual: Tensor, expected: Tensor) -> bool:
    if actual.shape != expected.shape:
        return False
    if actual.equal(expected):
        return True
    if not actual.is_floating_point():
        return False
    return bool(cosine_similarity(actual.flatten().float(), expected.flatten().float(), 0) >= _MIN_COSINE_SIMILARITY)
