import gc
import os
import shutil
import sys

import pytest
import torch
import yaml
from hypothesis import settings
from kfp.dsl import PipelineTask
from support import tiny_models

from diptych.config import Config
from diptych.data.readers.loader import read_dataset
from diptych.data.sample import write_procedure_sample, write_report_sample
from diptych.tracking import sqlite_store
from diptych.utils.logs import configure_logging

pytest_plugins = ["support.registry_fixtures"]
# These tests need a Kubeflow cluster, and are collected only when the command line names them.
collect_ignore = ["cluster"]
configure_logging()
# MLflow tries to import IPython in each HTTP request. This entry makes the import fail without a path search.
sys.modules.setdefault("IPython", None)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

SLOWEST_FIRST = ["services", "lineage", "promotion", "orchestration", "server", "registry", "docs", "training"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Under `-n`, a directory's tests go to one process, which builds their fixtures once. Short ones run last."""

    def get_directory_name(item):
        return item.path.relative_to(config.rootpath / "tests").parts[0]

    ranks = {name: rank for rank, name in enumerate(SLOWEST_FIRST)}
    items.sort(key=lambda item: ranks.get(get_directory_name(item), len(ranks)))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(get_directory_name(item)))


def pytest_collection_finish():
    """The imported libraries have a million long-lived objects, which each full garbage collection would traverse."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """Isolate the tests from the user's DIPTYCH_* and MLflow settings. They share one feature cache."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("DIPTYCH_", "MLFLOW_TRACKING_", "MLFLOW_REGISTRY_")):
                patch.delenv(name)
        # Threads do not speed up tiny models, and child processes must give bit-identical results.
        torch.set_num_threads(1)
        patch.setenv("OMP_NUM_THREADS", "1")
        # Without credentials, botocore would query the instance metadata service.
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("DIPTYCH_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("DIPTYCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def fast_pipeline_builds():
    """KFP walks the stack at each pod setting, for a message that it seldom needs. Under xdist that takes seconds."""
    check = PipelineTask._ensure_container_spec_exists
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PipelineTask, check.__name__, lambda task: task.container_spec or check(task))
        yield


@pytest.fixture(scope="session", autouse=True)
def fast_store_creation(tmp_path_factory):
    """MLflow's schema migrations take 2 s. They run once, and each new home gets a copy of the empty database."""
    create_store = sqlite_store._create_store
    template = tmp_path_factory.mktemp("empty-store") / "mlflow.db"

    def copy_empty_store(database):
        if not template.exists():
            create_store(template)
        shutil.copy(template, database)
        artifact_roots = [sqlite_store.get_artifact_root(path.parent) for path in (template, database)]
        sqlite_store.rewrite_artifact_uris(database, *artifact_roots)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sqlite_store, "_create_store", copy_empty_store)
        yield


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("DIPTYCH_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def tiny_config_file(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tiny")
    (directory / "tiny.yaml").write_text(
        yaml.safe_dump(tiny_models.build_tiny_config(tiny_models.write_tiny_encoders(directory)))
    )
    return directory / "tiny.yaml"


@pytest.fixture(scope="session")
def tiny_config(tiny_config_file):
    return Config(**yaml.safe_load(tiny_config_file.read_text()))


@pytest.fixture(scope="session")
def report_data(tmp_path_factory):
    """Large enough for the gate, which requires 50 test records."""
    return write_report_sample(tmp_path_factory.mktemp("reports"), records=260, size=64)


@pytest.fixture(scope="session")
def procedure_data(tmp_path_factory):
    return write_procedure_sample(tmp_path_factory.mktemp("procedures"), records=60, size=64)


@pytest.fixture(scope="session")
def report_model(report_data, tiny_config, tmp_path_factory):
    return tiny_models.train_tiny_model(
        read_dataset(report_data, tiny_config.data), tiny_config, tmp_path_factory.mktemp("report")
    )


@pytest.fixture(scope="session")
def procedure_model(procedure_data, tiny_config, tmp_path_factory):
    dataset = read_dataset(procedure_data, tiny_config.data)
    return tiny_models.train_tiny_model(dataset, tiny_config, tmp_path_factory.mktemp("procedure"))
