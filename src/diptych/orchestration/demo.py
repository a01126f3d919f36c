"""The demo: train, promote and search both model kinds on synthetic data."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from diptych.config.data import DataConfig
from diptych.config.loading import ConfigSource, Overrides
from diptych.data.readers.loader import read_dataset
from diptych.data.sample import write_procedure_sample, write_report_sample
from diptych.orchestration.local import run
from diptych.registry.loading import load
from diptych.utils.paths import get_home_directory

logger = logging.getLogger(__name__)

# Large enough that the test split meets the gate's minimum record count.
_RECORD_COUNT = 260
_SAMPLE_WRITERS: dict[str, Callable[..., Path]] = {
    "demo-reports": write_report_sample,
    "demo-recipes": write_procedure_sample,
}


def run_demo(*, config: ConfigSource = None, overrides: Overrides = None) -> dict[str, Any]:
    """Return `models`: each model's `RunSummary`, with its data directory in `folder` and one `search` result."""
    models = []
    for name, write_sample in _SAMPLE_WRITERS.items():
        logger.info("%s: generating %d synthetic records", name, _RECORD_COUNT)
        data_directory = write_sample(get_home_directory() / "demo" / name, records=_RECORD_COUNT)
        summary = run(data_directory, name=name, preset="small", config=config, overrides=overrides, promote=True)
        query = read_dataset(str(data_directory), DataConfig(), hash_images=False).get_split("test")[0]
        retriever = load(f"{name}/{summary['version']}")
        response = retriever.search(text=query.text or list(query.steps), title=query.title, k=3)
        search = {"id": query.id, "text": " ".join(query.passages), "results": response["results"]}
        models.append({**summary, "folder": str(data_directory), "search": search})
    return {"models": models}
