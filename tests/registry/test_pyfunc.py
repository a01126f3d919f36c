import base64
import json
import shutil

import mlflow
import pandas as pd
import pytest
from mlflow.pyfunc import scoring_server

import diptych
from diptych.errors import IntegrityError
from diptych.registry.model_version import CHECKSUMS_PATH, write_checksums
from diptych.registry.resolution import resolve_version
from diptych.tracking.client import get_client


@pytest.fixture
def load_model(registry, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", get_client().tracking_uri)
    return mlflow.pyfunc.load_model


def invoke_server(model, body):
    """Call the request handler of `mlflow models serve`."""
    response = scoring_server.invocations(
        json.dumps(body), "application/json", model, model.metadata.get_input_schema()
    )
    return json.loads(response.response)["predictions"]


def test_plain_mlflow_returns_the_same_results(registry, load_model):
    row = registry.get_first_row("test")
    retriever = diptych.load("scans/1")
    model = load_model("models:/scans@challenger")
    image = (registry.data / row["images"][0]).read_bytes()
    queries = [
        {"text": row["text"], "k": 3},
        {"images": [base64.b64encode(image).decode()], "labels": row["labels"], "max_distance": 1000.0},
    ]
    expected = [
        retriever.search(row["text"], k=3, content=False),
        retriever.search(images=[image], labels=row["labels"], max_distance=1000, content=False),
    ]
    assert all(response["results"] and response["version"] == 1 for response in expected)
    rows = [{"query": query} for query in queries]
    assert invoke_server(model, {"dataframe_records": rows}) == invoke_server(model, {"inputs": rows}) == expected
    assert (
        invoke_server(model, {"dataframe_split": {"columns": ["query"], "data": [[query] for query in queries]}})
        == expected
    )
    assert model.predict(rows) == model.predict(pd.DataFrame(rows)) == expected


def test_a_misspelled_or_invalid_query_is_an_error(load_model):
    model = load_model("models:/scans/1")
    for row, message in (
        ({"qeury": {"text": "nodule"}}, "missing inputs"),
        ({"query": {"text": "nodule", "titel": "scan"}}, "titel"),
        ({"query": {"k": 3}}, "text"),
        ({"query": {"images": ["scans/1.png"]}}, "not base64"),
        ({"query": {"text": "a", "steps": ["b"]}}, "both"),
    ):
        with pytest.raises(mlflow.MlflowException, match=message):
            invoke_server(model, {"dataframe_records": [row]})


def test_the_classifier_loads_as_a_separate_model(registry, load_model):
    image = base64.b64encode((registry.data / registry.rows[0]["images"][0]).read_bytes()).decode()
    (prediction,) = invoke_server(load_model("models:/scans-classifier/1"), {"dataframe_records": [{"image": image}]})
    assert set(prediction["probabilities"]) == {label for row in registry.rows for label in row["labels"]}
    assert all(0 <= probability <= 1 for probability in prediction["probabilities"].values())


@pytest.mark.parametrize("model", ["scans/1", "scans-classifier/1"])
def test_changed_weights_do_not_load_even_with_recomputed_checksums(load_model, model):
    directory = resolve_version(model).download_and_verify()
    weights = next((directory / "model").glob("*.safetensors"))
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x01")
    with pytest.raises(IntegrityError, match=f"{weights.name} was changed"):
        load_model(f"models:/{model}")
    (directory / CHECKSUMS_PATH).unlink()
    with pytest.raises(IntegrityError, match="missing or damaged"):
        load_model(f"models:/{model}")
    write_checksums(directory)
    with pytest.raises(IntegrityError, match="not in the log"):
        load_model(f"models:/{model}")


def test_plain_mlflow_excludes_withdrawn_records(registry, load_model):
    model = load_model("models:/scans/1")
    query = [{"query": {"text": "nodule", "k": 1}}]
    (first,) = model.predict(query)[0]["results"]
    diptych.withdraw(first["id"])
    assert model.predict(query)[0]["results"][0]["id"] != first["id"]


def test_a_copy_loads_without_any_registry(registry, tmp_path, monkeypatch, capsys):
    copy = shutil.copytree(resolve_version("scans/1").download_and_verify(), tmp_path / "copy")
    expected = diptych.load("scans/1").search("nodule", content=False)["results"]
    monkeypatch.setenv("DIPTYCH_HOME", str(tmp_path / "elsewhere"))
    assert mlflow.pyfunc.load_model(str(copy)).predict([{"query": {"text": "nodule"}}])[0]["results"] == expected
    assert "withdrawn" in capsys.readouterr().err
    assert not (tmp_path / "elsewhere" / "mlflow.db").exists()


def test_an_intact_version_in_another_versions_directory_does_not_load(registry, load_model):
    registry.register_and_gate(1)
    first, second = (resolve_version(f"scans/{number}").download_and_verify() for number in (1, 2))
    shutil.rmtree(second)
    shutil.copytree(first, second)
    with pytest.raises(
        IntegrityError, match="scans/2 does not match its registered checksums: its directory contains scans/1"
    ):
        load_model("models:/scans/2")


def test_plain_mlflow_warns_of_alias_drift_and_a_retired_version(registry, load_model, capsys):
    diptych.retire("scans", 1)
    get_client().set_registered_model_alias("scans", "champion", "1")
    load_model("models:/scans@champion")
    warnings = capsys.readouterr().err
    assert "outside Diptych" in warnings and "is retired" in warnings
