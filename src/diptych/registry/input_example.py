"""The input example that MLflow shows for a version. It is synthetic, because a record can be patient data."""

import base64
import io
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from diptych.registry.version_metadata import VersionKind

if TYPE_CHECKING:
    from mlflow.models import Model

_EXAMPLE_FILE = "input_example.json"
_SERVING_EXAMPLE_FILE = "serving_input_example.json"
_IMAGE_SIZE = 64


def write_input_example(model: "Model", directory: Path, kind: VersionKind) -> None:
    """Write the example for `predict` and for the scoring server into `directory`, and name both in `model`."""
    rows = [_build_example_row(kind)]
    (directory / _EXAMPLE_FILE).write_text(json.dumps(rows))
    (directory / _SERVING_EXAMPLE_FILE).write_text(json.dumps({"dataframe_records": rows}))
    model.saved_input_example_info = {
        "type": "json_object",
        "artifact_path": _EXAMPLE_FILE,
        "serving_input_path": _SERVING_EXAMPLE_FILE,
    }


def _build_example_row(kind: VersionKind) -> dict[str, Any]:
    if kind != "classifier":
        return {"query": {"text": "the text to find images for", "k": 5}}
    from PIL import Image

    buffer = io.BytesIO()
    Image.linear_gradient("L").resize((_IMAGE_SIZE, _IMAGE_SIZE)).save(buffer, "PNG")
    return {"image": base64.b64encode(buffer.getvalue()).decode()}
