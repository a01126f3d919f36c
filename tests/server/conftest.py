"""One registry shared by the tests of this directory, and real servers on loopback.

scans/1 is a report model with the metadata column `site`. scans/2 is the same model reindexed with half of the records,
plus one record whose id, text and label are HTML markup. recipes/1 is a procedure model.
"""

import base64
import json
import shutil
import socket
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import httpx2
import pytest
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

import diptych
from diptych.server import model_watcher
from diptych.server.app import create_app
from diptych.server.settings import ServerSettings

MARKUP = '<img src=x onerror="document.title=1">&amp;'


def read_rows(manifest):
    return [json.loads(line) for line in manifest.read_bytes().splitlines()]


@pytest.fixture(scope="session")
def trained_models(tmp_path_factory, tiny_config_file, report_data, procedure_data):
    directory = tmp_path_factory.mktemp("served")
    data = shutil.copytree(report_data, directory / "data")
    rows = [{**row, "site": "A" if index % 4 else "B"} for index, row in enumerate(read_rows(data / "manifest.jsonl"))]

    def write_manifest(file_name, manifest_rows):
        (data / file_name).write_text("".join(json.dumps(row) + "\n" for row in manifest_rows))
        return data / file_name

    write_manifest("manifest.jsonl", rows)
    markup_row = {**rows[1], "id": MARKUP, "text": MARKUP, "labels": [MARKUP]}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DIPTYCH_HOME", str(directory / "home"))
        run_summary = diptych.run(data, name="scans", config=tiny_config_file, overrides={"data.metadata": ["site"]})
        reindex_result = diptych.reindex("scans/1", write_manifest("half.jsonl", [*rows[: len(rows) // 2], markup_row]))
        diptych.run(procedure_data, name="recipes", config=tiny_config_file)
    return SimpleNamespace(
        home=directory / "home",
        data=data,
        rows=rows,
        write_manifest=write_manifest,
        run_summary=run_summary,
        reindex_result=reindex_result,
        markup=MARKUP,
        recipe_rows=read_rows(procedure_data / "manifest.jsonl"),
    )


@pytest.fixture(scope="module")
def models(trained_models):
    """`trained_models`, with DIPTYCH_HOME set to their home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DIPTYCH_HOME", str(trained_models.home))
        patch.setattr(model_watcher, "POLL_INTERVAL_SECONDS", 0.2)
        yield trained_models


@pytest.fixture(scope="module")
def start_server(models):
    """Use as `with start_server(model, **settings) as client`. `client.watcher` is the server's ModelWatcher."""

    @contextmanager
    def start(model, port=0, **settings):
        watcher = model_watcher.ModelWatcher(model)
        config = uvicorn.Config(create_app(watcher, ServerSettings(**settings)), log_level="error")
        server = uvicorn.Server(config)
        with socket.create_server(("127.0.0.1", port)) as listener:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            thread = threading.Thread(target=server.run, args=[[listener]])
            thread.start()
            try:
                with httpx2.Client(base_url=url, timeout=60, trust_env=False) as client:
                    client.watcher = watcher
                    yield client
            finally:
                server.should_exit = True
                thread.join()

    return start


@pytest.fixture(scope="session")
def encode_images(trained_models):
    """A function from a manifest row to its images in base64."""
    return lambda row: [base64.b64encode((trained_models.data / path).read_bytes()).decode() for path in row["images"]]


@pytest.fixture(scope="session")
def read_metrics():
    """A function from a client to its server's samples, keyed by the metric's name and then its label values."""

    def read(client):
        families = text_string_to_metric_families(client.get("/metrics").text)
        return {
            (sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples
        }

    return read


@pytest.fixture
def promote_with_override(models):
    return lambda version: diptych.promote("scans", version, override=True, reason=f"For a test {MARKUP}")
