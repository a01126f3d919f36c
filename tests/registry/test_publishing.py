import errno
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from mlflow import MlflowClient, MlflowException
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

import diptych
from diptych.errors import IntegrityError
from diptych.registry.registration import register_version
from diptych.registry.resolution import resolve_version
from diptych.tracking.client import get_client


def list_mlflow_versions():
    return sorted(int(version.version) for version in get_client().search_model_versions("name = 'scans'"))


def test_registration_is_idempotent_by_content(registry):
    assert register_version("scans", **registry.build_register_kwargs(seed=1)) == {"version": 2, "created": True}
    assert resolve_version("scans@challenger").number == 2
    arguments = registry.build_register_kwargs(**{"gate.margin": 0.1})
    assert register_version("scans", **arguments) == {"version": 1, "created": False}
    assert resolve_version("scans@challenger").number == 1


@pytest.mark.parametrize("method_name", ["finalize_logged_model", "create_model_version", "log_model_params"])
def test_a_retry_after_a_crash_creates_no_second_version(registry, monkeypatch, method_name):
    arguments = registry.build_register_kwargs(seed=1)
    original_method = getattr(MlflowClient, method_name)

    def call_and_crash(*args, **kwargs):
        original_method(*args, **kwargs)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(MlflowClient, method_name, call_and_crash)
        register_version("scans", **arguments)
    assert register_version("scans", **arguments)["version"] == 2
    assert list_mlflow_versions() == [1, 2]


@pytest.mark.parametrize("method_name", ["create_model_version", "log_model_params"])
def test_a_lost_response_does_not_fail_the_registration(registry, monkeypatch, method_name):
    original_method = getattr(MlflowClient, method_name)

    def call_and_time_out(*args, **kwargs):
        original_method(*args, **kwargs)
        raise MlflowException("timed out")

    monkeypatch.setattr(MlflowClient, method_name, call_and_time_out)
    assert register_version("scans", **registry.build_register_kwargs(seed=1)) == {"version": 2, "created": True}
    assert list_mlflow_versions() == [1, 2]


def test_a_failed_upload_leaves_no_files(registry, monkeypatch):
    def fail_with_full_disk(self, directory):
        self.log_artifact(f"{directory}/version.json")
        raise OSError(errno.ENOSPC, "No space left on device")

    existing_paths = set(registry.home.rglob("version.json"))
    monkeypatch.setattr(LocalArtifactRepository, "log_artifacts", fail_with_full_disk)
    with pytest.raises(OSError, match="No space"):
        register_version("scans", **registry.build_register_kwargs(seed=1))
    assert set(registry.home.rglob("version.json")) == existing_paths


def test_concurrent_first_registrations_create_one_log_and_one_version(registry):
    arguments = registry.build_register_kwargs()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: register_version("新模型.v2", **arguments), range(4)))
    (number,) = {result["version"] for result in results}
    assert sum(result["created"] for result in results) == 1
    assert [int(version.version) for version in get_client().search_model_versions("name = '新模型.v2'")] == [number]
    assert diptych.verify(f"新模型.v2/{number}")["ok"]


def test_a_corrupted_version_is_not_reused(registry):
    shutil.rmtree(resolve_version("scans/1").download_and_verify() / "export")
    assert register_version("scans", **registry.build_register_kwargs()) == {"version": 2, "created": True}


def test_version_numbers_are_not_reused_after_the_model_is_deleted(registry):
    diptych.promote("scans", 1)
    get_client().delete_registered_model("scans")
    assert register_version("scans", **registry.build_register_kwargs(seed=1)) == {"version": 2, "created": True}
    with pytest.raises(IntegrityError, match="scans/1 was deleted"):
        diptych.load("scans")
    assert diptych.promote("scans", 2, override=True, reason="starting over", repair_alias=True)["changed"]
