"""One tiny model goes through the real pipeline once. Tests register its outputs again as further versions."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

import diptych
from diptych.cli import main
from diptych.config.loading import resolve_config
from diptych.data.sample import write_report_sample
from diptych.data.validation.validator import validate_dataset
from diptych.execution.specs import STEP_SPECS
from diptych.promotion.gate import gate_version
from diptych.registry.aliases import get_aliases
from diptych.registry.registration import StepOutput, register_version
from diptych.registry.resolution import resolve_version
from diptych.retrieval.index import INDEX_FORMAT
from diptych.tracking.artifact_store import open_artifact_repository
from diptych.tracking.client import get_client
from diptych.tracking.step_cache import compute_directory_digest


def write_one_hot_embeddings(path, mislabeled_ids):
    """Replace each embedding by the one-hot vector of its label, or of the next label for `mislabeled_ids`."""
    table = pq.read_table(path)
    labels = np.unique(table["labels"].combine_chunks().flatten().to_pylist(), return_inverse=True)[1]
    hot_indices = (labels + np.isin(table["id"].to_pylist(), mislabeled_ids)) % (labels.max() + 1)
    embedding_dim = table["embedding"].type.list_size
    vectors = pa.FixedSizeListArray.from_arrays(
        np.eye(embedding_dim, dtype=np.float32)[hot_indices].ravel(), embedding_dim
    )
    pq.write_table(table.set_column(1, "embedding", vectors), path)


def get_failed_checks(report):
    return [check["name"] for check in report["checks"] if not check["passed"]]


def get_alias_version():
    return get_aliases("scans").get("champion")


@dataclass
class Registry:
    """A registry with scans/1, gated but not promoted, and the data that it was trained on."""

    home: Path
    data: Path
    scratch: Path
    trained: SimpleNamespace

    @property
    def rows(self):
        return [json.loads(line) for line in (self.data / "manifest.jsonl").read_bytes().splitlines()]

    def write_rows(self, rows):
        (self.data / "manifest.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    def get_first_row(self, split):
        return next(row for row in self.rows if row["split"] == split)

    def build_register_kwargs(self, seed=0, mislabeled_count=None, retrained=False, **overrides):
        """Return the keyword arguments of `register_version` for the current data, without training.

        Args:
            seed: The config's seed. A new one gives a new version.
            mislabeled_count: If not None, the index ranks perfectly by label, except for this many test images.
            retrained: Change the model directory's digest, to simulate new weights.
            overrides: Settings by dotted key.
        """
        config = resolve_config(file=self.trained.metadata["config"], overrides={"seed": seed, **overrides})
        directory = self.scratch / f"outputs-{len(list(self.scratch.iterdir()))}"
        outputs = {step: self.trained.outputs / step for step in self.trained.metadata["steps"]}
        validation = validate_dataset(self.data, config.data)
        if validation.dataset.digest != self.trained.metadata["data"]["digest"]:
            outputs["validate"] = directory / "validation"
            validation.write_artifacts(outputs["validate"])
        if mislabeled_count is not None:
            outputs["export"] = shutil.copytree(outputs["export"], directory / "export")
            test_ids = [record.id for record in validation.dataset.get_split("test")]
            write_one_hot_embeddings(outputs["export"] / "texts.parquet", [])
            write_one_hot_embeddings(outputs["export"] / "images.parquet", test_ids[:mislabeled_count])
        if retrained:
            outputs["train"] = shutil.copytree(outputs["train"], directory / "model")
            (outputs["train"] / "seed.txt").write_text(str(seed))
            index_metadata = {"model_sha256": compute_directory_digest(outputs["train"])}
            INDEX_FORMAT.write(outputs["export"], INDEX_FORMAT.read(outputs["export"]) | index_metadata)
        step_outputs = {
            step: StepOutput(outputs[step], run["run_id"], run["reused_from"], STEP_SPECS[step].version_directory)
            for step, run in self.trained.metadata["steps"].items()
        }
        run_id = self.trained.metadata["run_id"]
        return {"config": config, "dataset": validation.dataset, "run_id": run_id, "outputs": step_outputs}

    def register_and_gate(self, seed, mislabeled_count=None, *, name="scans", promote=False, **overrides):
        """Register another version, run the gate on it, and return the gate's report."""
        arguments = self.build_register_kwargs(seed, mislabeled_count, **overrides)
        version = register_version(name, **arguments)["version"]
        gate_result = gate_version(name, version, arguments["dataset"], arguments["config"])
        if promote:
            diptych.promote(name, version)
        return gate_result

    def execute_sql(self, statement, *values):
        with closing(sqlite3.connect(self.home / "mlflow.db")) as connection, connection:
            return connection.execute(statement, values).fetchall()

    def reset(self):
        """Restore the initial state in place: opening another SQLite store costs more than most tests."""
        pristine = self.trained.pristine
        source, target = (sqlite3.connect(directory / "mlflow.db") for directory in (pristine, self.home))
        with closing(source), closing(target):
            source.backup(target)
        for name, directory in ("artifacts", self.home / "artifacts"), ("data", self.data):
            shutil.rmtree(directory)
            shutil.copytree(pristine / name, directory)


@pytest.fixture(scope="session")
def trained_registry(tmp_path_factory, tiny_config_file):
    root = tmp_path_factory.mktemp("registry")
    home, data, pristine, outputs = (root / name for name in ("home", "data", "pristine", "outputs"))
    write_report_sample(data, records=100, size=48)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DIPTYCH_HOME", str(home))
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        settings = {"gate.min_records": 10, "gate.max_interval": 1}
        diptych.run(data, name="scans", config=tiny_config_file, overrides=settings)
        metadata = resolve_version("scans/1").metadata.model_dump(mode="json")
        for step, run in metadata["steps"].items():
            repository = open_artifact_repository(get_client().get_run(run["run_id"]).info.artifact_uri)
            shutil.copytree(repository.download_artifacts("output"), outputs / step)
    shutil.copytree(home / "artifacts", pristine / "artifacts")
    shutil.copytree(data, pristine / "data")
    shutil.copy(home / "mlflow.db", pristine)
    return SimpleNamespace(home=home, data=data, pristine=pristine, outputs=outputs, metadata=metadata)


@pytest.fixture
def registry(trained_registry, home, monkeypatch, tmp_path):
    monkeypatch.setenv("DIPTYCH_HOME", str(trained_registry.home))
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    registry = Registry(trained_registry.home, trained_registry.data, scratch, trained_registry)
    registry.reset()
    return registry


@pytest.fixture
def command(monkeypatch, capsys):
    """A function that runs `diptych ...` in this process, and returns its exit code and output."""

    def run_cli(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["diptych", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=exit_info.value.code or 0, out=out, err=err)

    return run_cli


@pytest.fixture
def generate_key_pair(tmp_path):
    """A function that writes a key pair, and returns the paths of the private and the public key."""

    def write_key_pair(name="team"):
        key = ec.generate_private_key(ec.SECP256R1())
        pem = serialization.Encoding.PEM
        private = tmp_path / f"{name}.key"
        public = tmp_path / f"{name}.pub"
        private.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        public.write_bytes(key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo))
        return str(private), str(public)

    return write_key_pair
