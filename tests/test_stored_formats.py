"""Backward compatibility with stored DIPTYCH_HOME fixtures. Fix a failure with a migration, not with new fixtures."""

import base64
import json
import tarfile
from types import SimpleNamespace

import mlflow.pyfunc
import pytest
from support import format_fixtures

import diptych
from diptych.registry.resolution import resolve_version
from diptych.retrieval.index import Index


@pytest.fixture(scope="module", params=sorted(path.stem for path in format_fixtures.FORMATS.glob("*.json")))
def stored_home(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored")
    with tarfile.open(format_fixtures.FORMATS / f"{request.param}.tar.xz") as tar:
        tar.extractall(directory, filter="data")
    format_fixtures.mount_data(directory)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in format_fixtures.build_environment(directory).items():
            patch.setenv(name, value)
        yield SimpleNamespace(
            directory=directory, **json.loads((format_fixtures.FORMATS / f"{request.param}.json").read_bytes())
        )


def test_the_first_format_is_kept():
    assert (format_fixtures.FORMATS / "1.json").exists()


def test_logs_and_snapshots_are_unchanged(stored_home):
    lineage = format_fixtures.read_lineage()
    # A migration may add columns to a snapshot.
    lineage["first row"] = {column: lineage["first row"][column] for column in stored_home.lineage["first row"]}
    assert lineage == stored_home.lineage


@pytest.mark.parametrize("model", format_fixtures.VERSIONS)
def test_a_version_verifies_and_returns_the_stored_search_results(stored_home, model):
    report = diptych.verify(model)
    assert (report["problems"], "data" in report["checked"]) == ([], True)
    assert format_fixtures.run_searches(model) == [
        pytest.approx(hits, abs=0.005) for hits in stored_home.searches[model]
    ]


def test_a_classifier_loads_in_plain_mlflow(stored_home):
    image = base64.b64encode((stored_home.directory / "data/reports/images/phantom-0000_0.jpg").read_bytes()).decode()
    (prediction,) = mlflow.pyfunc.load_model(
        str(resolve_version("reports-classifier/1").download_and_verify())
    ).predict([{"image": image}])
    assert prediction["probabilities"].keys() == {"cyst", "nodule", "calcification", "ring"}
    assert sum(prediction["probabilities"].values()) == pytest.approx(1)


def enable_signing(stored_home, monkeypatch):
    """Give a signed home a new key pair, since its own private key is not stored."""
    if (public_key := stored_home.directory / "keys/team.pub").exists():
        assert diptych.verify("reports")["signature_checked"]
        monkeypatch.setenv(
            "DIPTYCH_SIGNING_KEY", format_fixtures.write_key_pair(stored_home.directory / "team.key", public_key)
        )
        diptych.sign("a new key")


def test_an_old_version_can_be_gated_and_promoted(stored_home, monkeypatch):
    enable_signing(stored_home, monkeypatch)
    gate_result = diptych.gate("reports", 2)
    assert (gate_result["champion"], gate_result["figures"]["champion"]["gain"]) == (1, pytest.approx(0, abs=0.01))
    diptych.promote("reports", 2, override=True, reason="after an upgrade")
    assert diptych.verify("reports", head=stored_home.lineage["heads"]["reports"])["version"] == 2


def test_an_old_withdrawal_matches_a_reexport_by_content(stored_home):
    manifest = stored_home.directory / "data/reports/manifest.jsonl"
    rows = [json.loads(line) for line in manifest.read_bytes().splitlines()]
    reexport = manifest.with_name("reexport.jsonl")
    reexport.write_text("".join(json.dumps(row | {"id": f"new-{row['id']}", "group": None}) + "\n" for row in rows))
    expected = [f"new-{record_id}" for record_id in stored_home.lineage["withdrawn"]]
    assert diptych.validate(reexport, name="renamed")["withdrawn"] == expected


def test_an_old_home_can_be_purged(stored_home, monkeypatch):
    """Must run last, because it mutates the module-scoped `stored_home`."""
    enable_signing(stored_home, monkeypatch)
    result = diptych.purge()
    assert (result["errors"], result["data_to_purge"]) == ([], [])
    assert {"store": "version", "target": "reports/1"} in result["purged"]
    assert [diptych.verify(model)["problems"] for model in format_fixtures.VERSIONS] == [[]] * len(
        format_fixtures.VERSIONS
    )
    version = resolve_version("reports/1")
    indexed_ids = Index(version.download_and_verify() / "export", version.root / "model")["texts"].ids
    assert set(version.snapshot.frame["id"]) - set(indexed_ids) == set(stored_home.lineage["withdrawn"]) != set()
    assert format_fixtures.run_searches("reports/1") == [
        pytest.approx(hits, abs=0.005) for hits in stored_home.searches["reports/1"]
    ]
