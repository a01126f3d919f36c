"""Promotion and lineage on an authenticated tracking server with PostgreSQL and S3."""

import functools
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import requests
from support.fake_servers import find_free_port
from support.service_processes import build_health_check

import diptych
from diptych.data.sample import write_report_sample
from diptych.errors import IntegrityError
from diptych.registry.resolution import get_storage_location
from diptych.tracking.artifact_store import open_artifact_repository
from diptych.tracking.client import get_client

pytestmark = pytest.mark.services
BIN_DIRECTORY = Path(sys.executable).parent
LENIENT_GATE = {"gate.min_records": 5, "gate.max_interval": 1, "gate.margin": 1}


def test_concurrent_promotions_serialize_and_api_tampering_is_detected(bucket, tiny_config_file, tmp_path):
    data_uri = bucket.upload_dataset(write_report_sample(tmp_path / "data", records=120, size=64))
    for resample_count in (100, 101, 102):
        overrides = LENIENT_GATE | {"lineage.archive": "s3://team/archive", "evaluate.resamples": resample_count}
        diptych.run(data_uri, name="raced", config=tiny_config_file, overrides=overrides)
    versions = [1, 2, 3]
    with ThreadPoolExecutor(len(versions)) as pool:
        list(pool.map(functools.partial(diptych.promote, "raced"), versions))
    history = diptych.history("raced")
    promotions = history["promotions"]
    champion = history["champion"]
    promoted_versions = [promotion["to"] for promotion in promotions]
    assert sorted(promoted_versions) == versions
    assert [promotion["from"] for promotion in promotions] == [None, *promoted_versions[:-1]]
    assert {promotion["by"] for promotion in promotions} == {"retrainer"}
    assert int(get_client().get_model_version_by_alias("raced", "champion").version) == champion
    assert diptych.verify("raced", head=history["head"])["problems"] == []

    record_id = diptych.load("raced").search("nodule", k=1)["results"][0]["id"]
    usages = diptych.trace(record_id)["versions"]
    assert [usage["version"] for usage in usages if usage["name"] == "raced"] == versions
    assert diptych.audit("raced", record=record_id)["record"]["images"][0]["object_version"]
    bucket.filesystem.rm(f"{data_uri}/images", recursive=True)
    assert diptych.verify("raced")["ok"]

    repository = open_artifact_repository(get_storage_location("raced", champion))
    for file_name in ("model.json", "extra.py"):
        (tmp_path / file_name).write_text("{}")
        repository.log_artifact(tmp_path / file_name, "model")
    repository.delete_artifacts("requirements.txt")
    messages = {problem["message"].partition(": ")[2] for problem in diptych.verify("raced")["problems"]}
    assert messages == {"model/model.json was changed", "model/extra.py was added", "requirements.txt is missing"}
    diptych.rollback("raced")
    with pytest.raises(IntegrityError):
        diptych.promote("raced", champion)


@pytest.mark.slow
def test_mlflow_models_serve_matches_python_api(bucket, service_manager, procedure_data, tiny_config_file):
    diptych.run(procedure_data, name="served", config=tiny_config_file)
    steps = json.loads((procedure_data / "manifest.jsonl").read_bytes().splitlines()[0])["steps"]
    port = find_free_port()
    url = f"http://127.0.0.1:{port}"
    environment = os.environ | {"PATH": os.pathsep.join([str(BIN_DIRECTORY), os.environ["PATH"]])}
    command = ["mlflow", "models", "serve", "-m", "models:/served/1", "--env-manager", "local", "-p", port]
    health_check = build_health_check(f"{url}/ping")
    server = service_manager.start_service(command, health_check, service_manager.create_directory(), environment)

    def post_query(**query):
        return requests.post(f"{url}/invocations", json={"dataframe_records": [{"query": query}]}, timeout=120)

    (prediction,) = post_query(steps=steps, title="Soup", k=5, explain=True).json()["predictions"]
    assert prediction == diptych.load("served/1").search(steps, "Soup", k=5, explain=True, content=False)
    assert post_query(steps=steps, titel="Soup").status_code == 400
    server.stop()
