"""The commands that use a registered version. They are tested here to share the server tests' trained models."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import httpx2
import numpy as np
import pandas as pd
import pytest
from support.fake_servers import find_free_port
from typer.testing import CliRunner

import diptych
from diptych.cli import app
from diptych.errors import InputError
from diptych.tracking.client import get_client


def run_cli(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


def test_multi_value_options_accept_space_separated_and_repeated_values(models, procedure_data):
    retriever = diptych.load("recipes/1")
    steps = ["Boil the pea.", "- Mix the egg."]
    first, second = (str(procedure_data / path) for path in models.recipe_rows[0]["images"][:2])
    by_images = retriever.search(images=[first, second], k=2)
    by_steps = retriever.search(steps, "Salad", k=2)
    assert by_images != retriever.search(images=[second], k=2)
    for arguments, expected in (
        (["recipes/1", "--image", first, second, "-k", 2], by_images),
        (["-k2", f"--image={first}", "--image", second, "recipes/1"], by_images),
        (["recipes/1", "--text", *steps, "--title", "Salad", "-k", 2], by_steps),
    ):
        assert run_cli("search", *arguments, "--json") == expected
    output = run_cli("match", "recipes/1", "--text", *steps, "--image", first, second, "--explain")
    assert f"distance {retriever.match(steps, [first, second])['distance']:.3f}" in output
    assert "step 2 names egg" in output and re.search("photo 2 shows .* goes with step [12]", output)


def test_embed_writes_a_row_for_each_modality_that_a_record_has(models, tmp_path):
    first, second, third = ({key: row[key] for key in ("id", "text", "images")} for row in models.rows[:3])
    manifest = models.write_manifest(
        "unpaired.jsonl", [{**first, "id": "007"}, {**second, "text": None}, {**third, "images": []}]
    )
    assert "2 rows to images.parquet" in run_cli("embed", "scans/1", manifest, "--out", tmp_path / "new" / "directory")
    index = diptych.load("scans/1").index
    for modality, other in (("images", second), ("texts", third)):
        frame = pd.read_parquet(tmp_path / "new" / "directory" / f"{modality}.parquet")
        assert list(frame) == ["id", "embedding"] and list(frame["id"]) == ["007", other["id"]]
        exported = index[modality].vectors[[index[modality].rows[row["id"]] for row in (first, other)]]
        np.testing.assert_allclose(np.stack(frame["embedding"]), exported, atol=1e-4)


def test_evaluate_reproduces_the_run_metrics(models):
    result = run_cli("evaluate", "scans/1", models.data, "--json")
    assert result["metrics"] == pytest.approx(models.run_summary["metrics"], abs=1e-3)
    assert f"{result['metrics']['map_t2i']:.3f} (" in run_cli("evaluate", "scans/1", models.data)


def test_evaluate_excludes_the_records_that_the_model_was_fitted_on(models):
    test_count = sum(row["split"] == "test" for row in models.rows)
    renamed_rows = [{"id": f"new-{row['id']}", "text": row["text"], "images": row["images"]} for row in models.rows]
    result = diptych.evaluate("scans/1", models.write_manifest("renamed.jsonl", renamed_rows))
    assert (result["records"], result["left_out"]["fitted_on"]) == (test_count, len(models.rows) - test_count)
    assert not result["slices"]
    with pytest.raises(InputError, match='no column "site"'):
        diptych.evaluate("scans/1", models.data / "renamed.jsonl", reading={"metadata": ["site"]})
    trained_on = [{**row, "split": "test"} for row in models.rows if row["split"] != "test"]
    with pytest.raises(InputError, match=f"was fitted on {len(trained_on)}"):
        diptych.evaluate("scans/1", models.write_manifest("relabelled.jsonl", trained_on))


def test_reindex_creates_one_traceable_version_with_the_same_model(models):
    half_count = len(models.rows) // 2
    expected = {"version": 2, "created": True, "derived_from": 1, "added": 1, "removed": half_count, "changed": 0}
    assert expected.items() <= models.reindex_result.items()
    assert "scans/2 already had" in run_cli("reindex", "scans/1", models.data / "half.jsonl")
    old_index = diptych.load("scans/1").index
    new_index = diptych.load("scans/2").index
    assert old_index.metadata["model_sha256"] == new_index.metadata["model_sha256"]
    assert set(new_index["texts"].ids) == {models.markup, *(row["id"] for row in models.rows[:half_count])}
    uses = diptych.trace(models.markup)["versions"]
    assert [use["version"] for use in uses if models.markup in [record["id"] for record in use["records"]]] == [2]


def test_a_reindexed_champion_passes_the_gate_after_its_manifest_was_edited(models, promote_with_override):
    promote_with_override(1)
    manifest = models.data / "manifest.jsonl"
    original = manifest.read_bytes()
    try:
        version = diptych.reindex("scans", models.write_manifest(manifest.name, models.rows[1:]))["version"]
        assert diptych.gate("scans", version)["passed"]
    finally:
        manifest.write_bytes(original)


def test_terminal_control_sequences_in_a_record_are_escaped(models):
    manifest = models.write_manifest("escapes.jsonl", [{**models.rows[0], "text": "A cyst \x1b]0;title\x07 here"}])
    version = diptych.reindex("scans/1", manifest)["version"]
    assert r"A cyst \x1b]0;title\x07 here" in run_cli("search", f"scans/{version}", "--text", "cyst")


def test_serve_and_plain_mlflow_serving_give_the_same_results(models, encode_images):
    queries = [{"text": "Two large cysts.", "k": 3}, {"images": encode_images(models.rows[0]), "k": 3}]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "MLFLOW_TRACKING_URI": get_client().tracking_uri}
    commands = {
        find_free_port(): ["diptych", "serve", "scans/1"],
        find_free_port(): ["mlflow", "models", "serve", "-m", "models:/scans/1", "--env-manager", "local"],
    }
    servers = [
        subprocess.Popen(
            [shutil.which(name, path=path), *arguments, f"--port={port}"], env=environment, start_new_session=True
        )
        for port, (name, *arguments) in commands.items()
    ]
    try:
        with httpx2.Client(transport=httpx2.HTTPTransport(retries=9), timeout=120, trust_env=False) as http:
            diptych_url, mlflow_url = (f"http://127.0.0.1:{port}" for port in commands)
            expected = http.post(f"{diptych_url}/search/batch", json={"queries": queries}).json()["answers"]
            rows = [{"query": query} for query in queries]
            actual = http.post(f"{mlflow_url}/invocations", json={"dataframe_records": rows}).json()["predictions"]
            misspelled_response = http.post(
                f"{mlflow_url}/invocations", json={"dataframe_records": [{"qeury": queries[0]}]}
            )
    finally:
        for server in servers:
            os.killpg(server.pid, signal.SIGTERM)
            server.wait()
    assert misspelled_response.status_code == 400
    for actual_result, expected_result in zip(actual, expected, strict=True):
        assert [hit["id"] for hit in actual_result["results"]] == [hit["id"] for hit in expected_result["results"]]
        assert [hit["score"] for hit in actual_result["results"]] == pytest.approx(
            [hit["score"] for hit in expected_result["results"]]
        )
