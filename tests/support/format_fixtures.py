"""Backward compatibility fixtures: a DIPTYCH_HOME written by a release, and its expected results.

With PYTHONPATH=tests, running this file with a NAME writes one. formats/NAME.tar.xz contains the home, its
encoders, its generated data and the public key of its logs. formats/NAME.json contains the expected results.
"""

import argparse
import json
import os
import shutil
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import fsspec
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from safetensors.torch import load_file, save_file

import diptych
from diptych.config.loading import resolve_config
from diptych.data.sample import write_procedure_sample, write_report_sample
from diptych.registry.resolution import resolve_version
from diptych.tracking import sqlite_store
from support import tiny_models

FORMATS = Path(__file__).parents[1] / "formats"
VERSIONS = "reports/1", "reports/2", "recipes/1", "recipes/2"
# Data is read from fsspec's memory and encoders by name, so that no local path is stored.
_DATA = "memory://stored"
_NONZERO_CHANNELS = 8
_MAX_ARCHIVE_BYTES = 500_000


def build_environment(directory):
    public_key = directory / "keys/team.pub"
    return {
        **({"DIPTYCH_VERIFY_KEY": str(public_key)} if public_key.exists() else {}),
        "DIPTYCH_HOME": str(directory / "home"),
        "DIPTYCH_CACHE": str(directory / "cache"),
        "DIPTYCH_ENCODERS": str(directory / "encoders"),
        "DIPTYCH_GROUP_SECRET": "for the stored formats",
        "DIPTYCH_PRECISION": "fp32",
        "LOGNAME": "operator",
    }


def write_key_pair(private_path, public_path):
    """Return the private key's path as a string."""
    key = ec.generate_private_key(ec.SECP256R1())
    pem = serialization.Encoding.PEM
    private_path.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    public_path.parent.mkdir(exist_ok=True)
    public_path.write_bytes(key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo))
    return str(private_path)


def mount_data(directory):
    for path in (directory / "data").rglob("*.*"):
        fsspec.filesystem("memory").pipe_file(f"{_DATA}/{path.relative_to(directory / 'data')}", path.read_bytes())


def run_searches(model):
    """Search by one record's text and by its images, and return each hit's distance by id."""
    source = f"{_DATA}/{model.partition('/')[0]}"
    retriever = diptych.load(model)
    record = json.loads(fsspec.filesystem("memory").cat_file(f"{source}/manifest.jsonl").splitlines()[8])
    queries = [
        {"text": record.get("text") or record["steps"], "title": record.get("title")},
        {"images": [f"{source}/{path}" for path in record["images"]]},
    ]
    responses = retriever.search_batch(queries, k=5, explain=True)
    assert all(hit["content"] and hit["explanation"] for response in responses for hit in response["results"])
    return [{hit["id"]: hit["distance"] for hit in response["results"]} for response in responses]


def read_lineage():
    """Return a summary of the logs and the snapshots."""
    logs = {name: diptych.history(name) for name in ("reports", "recipes")}
    snapshots = {model: resolve_version(model).index_snapshot for model in VERSIONS}
    return {
        "heads": {name: log["head"] for name, log in logs.items()},
        "champions": {name: log["champion"] for name, log in logs.items()},
        "moves": [[move[key] for key in ("action", "to", "by", "reason")] for move in logs["reports"]["promotions"]],
        "statuses": {model: diptych.audit(model)["status"] for model in VERSIONS},
        "withdrawn": diptych.audit("reports/1")["withdrawn"],
        "snapshots": {model: [snapshot.digest, len(snapshot.frame)] for model, snapshot in snapshots.items()},
        "first row": snapshots["reports/1"].frame.to_dict("records")[0],
        "trace": [[use["version"], use["roles"]] for use in diptych.trace("subject-0000")["versions"]],
    }


def write_fixture(name):
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory).resolve()
        os.environ.pop("MLFLOW_TRACKING_URI", None)
        os.environ["DIPTYCH_SIGNING_KEY"] = write_key_pair(directory / "team.key", directory / "keys/team.pub")
        os.environ.update(build_environment(directory))
        _populate_home(directory)
        expected = {"lineage": read_lineage(), "searches": {model: run_searches(model) for model in VERSIONS}}
        _write_archive(directory, FORMATS / f"{name}.tar.xz")
        (FORMATS / f"{name}.json").write_text(json.dumps(expected, indent=1) + "\n")


def _populate_home(directory):
    """Store both models (frozen, tuned and classic), an approximate index, and signed logs with withdrawals."""
    write_report_sample(directory / "data/reports", records=28, size=32)
    write_procedure_sample(directory / "data/recipes", records=16, size=32)
    rows = list(map(json.loads, (directory / "data/reports/manifest.jsonl").read_bytes().splitlines()))
    texts = [first["text"][:40] + second["text"][40:] for first in rows[:10] for second in rows[:10]]
    notes = [{"id": f"note-{index}", "text": texts[index % len(texts)]} for index in range(1000)]
    (directory / "data/reports/larger.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows[:-2] + notes))
    mount_data(directory)
    settings = tiny_models.build_tiny_config(_write_encoders(directory / "encoders"))
    narrow_overrides = ["report.width=4", "procedure.width=4", "vocabulary.dimensions=4", "train.epochs=2"]
    approximate_overrides = ["index.exact_up_to=1000", "index.recall=0.5"]
    tuned_overrides = ["classifier.tuned_stages=1", "tuning.layers=1", "tuning.epochs=1"]
    diptych.run(
        f"{_DATA}/reports", config=settings, overrides=[*narrow_overrides, *tuned_overrides, *approximate_overrides]
    )
    diptych.run(f"{_DATA}/recipes", config=settings, overrides=narrow_overrides)
    classic = resolve_config("classic", settings, [*narrow_overrides, "encoders.siglip=null"])
    diptych.run(f"{_DATA}/recipes", config=classic)
    diptych.reindex("reports/1", f"{_DATA}/reports/larger.jsonl")
    assert "export/texts.faiss" in resolve_version("reports/2").checksums
    for name, version in ("reports", 1), ("reports", 2), ("recipes", 1):
        diptych.promote(name, version, override=True, reason="too few records for the gate")
    diptych.rollback("reports", reason="records were lost")
    diptych.retire("recipes", 2)
    diptych.withdraw("subject-0001", reason="consent withdrawn")
    diptych.withdraw("recipe-0003", reason="copyright")


def _write_encoders(directory):
    """Write tiny encoders that compress well: coarsely quantized weights, and a ResNet with few nonzero channels."""
    encoders = tiny_models.write_tiny_encoders(directory / "tiny")
    for path in directory.glob("tiny/*/model.safetensors"):
        weights = load_file(path)
        for weight in filter(lambda weight: weight.is_floating_point(), weights.values()):
            weight.copy_((weight * 32).round() / 32 + 0.0)
            if path.parent.name == "resnet" and weight.dim() > 1:
                weight[_NONZERO_CHANNELS:] = 0
                weight[:, _NONZERO_CHANNELS:] = 0
        save_file(weights, path, metadata={"format": "pt"})
    return encoders | {path.name: f"tiny/{path.name}" for path in directory.glob("tiny/*")}


def _write_archive(directory, archive):
    home = directory / "home"
    staging_directory = directory / "staging"
    for part in "home/artifacts", "encoders", "data", "keys":
        shutil.copytree(directory / part, staging_directory / part)
    # As if the home had been at /stored. Opening it anywhere else rewrites the URIs again.
    stored_uri = "file:///stored/artifacts"
    sqlite_store.rewrite_artifact_uris(home / "mlflow.db", (home / "artifacts").as_uri(), stored_uri)
    with closing(sqlite3.connect(home / "mlflow.db")) as connection:
        connection.execute("VACUUM INTO ?", [str(staging_directory / "home/mlflow.db")])

    local_paths = [os.fsencode(path) for path in (directory, sys.prefix, FORMATS.parents[1])]
    # Sorting by name makes duplicate files adjacent, which improves compression.
    files = sorted(filter(Path.is_file, staging_directory.rglob("*")), key=lambda path: (path.name, path))
    with tarfile.open(directory / archive.name, "w:xz", preset=9) as tar:
        for path in files:
            assert not any(local in path.read_bytes() for local in local_paths), f"{path} contains a local path"
            member = tarfile.TarInfo(path.relative_to(staging_directory).as_posix())
            member.size = path.stat().st_size
            with path.open("rb") as content:
                tar.addfile(member, content)
    assert (size := (directory / archive.name).stat().st_size) <= _MAX_ARCHIVE_BYTES, (
        f"{size:,} bytes is too much to commit"
    )
    archive.parent.mkdir(exist_ok=True)
    shutil.move(directory / archive.name, archive)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("format")
    parser.add_argument("--replace", action="store_true", help="only for a format that no release has stored")
    arguments = parser.parse_args()
    if (FORMATS / f"{arguments.format}.json").exists() and not arguments.replace:
        parser.error(f"format {arguments.format} has its files, and later releases must open them as they are.")
    write_fixture(arguments.format)
