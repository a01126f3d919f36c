import shutil

import mlflow
import model_signing
import pytest

import diptych
from diptych.errors import InputError, IntegrityError
from diptych.registry.event_log import EventLog
from diptych.registry.events import RetireEvent
from diptych.registry.log_signing import sign
from diptych.registry.model_version import CHECKSUMS_PATH, SIGNATURE_PATH, write_checksums
from diptych.registry.resolution import resolve_version
from diptych.registry.signing import SIGNING_KEY_VARIABLE, VERIFY_KEY_VARIABLE


@pytest.fixture
def signed_registry(registry, generate_key_pair, monkeypatch):
    """Sign and promote version 2, and leave only the public key in the environment. Return its path."""
    private_path, public_path = generate_key_pair()
    with monkeypatch.context() as patch:
        patch.setenv(SIGNING_KEY_VARIABLE, private_path)
        assert set(sign("adopting a key")["endorsed"]) == {"scans", "scans-classifier"}
        registry.register_and_gate(1, promote=True, mislabeled_count=0)
    monkeypatch.setenv(VERIFY_KEY_VARIABLE, public_path)
    return public_path


def test_an_unsigned_log_is_rejected_if_a_key_is_configured(registry, generate_key_pair, monkeypatch):
    monkeypatch.setenv(VERIFY_KEY_VARIABLE, generate_key_pair()[1])
    with pytest.raises(IntegrityError, match="diptych sign"):
        resolve_version("scans/1")


def test_signed_and_endorsed_versions_verify(signed_registry):
    report = diptych.verify("scans/1")
    assert report["ok"] and report["signature_checked"]
    directory = resolve_version("scans").download_and_verify()
    model_signing.verifying.Config().use_elliptic_key_verifier(public_key=signed_registry).verify(
        directory / CHECKSUMS_PATH, directory / SIGNATURE_PATH
    )
    (directory / SIGNATURE_PATH).unlink()
    assert SIGNATURE_PATH in diptych.verify("scans", skip=["runs"])["problems"][0]["message"]


@pytest.mark.parametrize("has_other_key", [False, True])
def test_a_well_formed_entry_without_the_teams_signature_is_rejected(
    signed_registry, generate_key_pair, monkeypatch, has_other_key
):
    log = EventLog.read("scans")
    with monkeypatch.context() as patch:
        patch.delenv(VERIFY_KEY_VARIABLE)
        with pytest.raises(InputError, match=SIGNING_KEY_VARIABLE):
            diptych.retire("scans", 1)
        if has_other_key:
            patch.setenv(SIGNING_KEY_VARIABLE, generate_key_pair("other")[0])
        log.signature = None
        assert log.append(RetireEvent(version=1, reason=""))
    assert "signed with the team's key" in diptych.verify("scans")["problems"][0]["message"]
    with pytest.raises(IntegrityError):
        diptych.load("scans")


def test_a_copy_without_a_registry_needs_its_own_signature(signed_registry, tmp_path, monkeypatch):
    copy = shutil.copytree(resolve_version("scans").download_and_verify(), tmp_path / "copy")
    monkeypatch.setenv("DIPTYCH_HOME", str(tmp_path / "elsewhere"))
    assert mlflow.pyfunc.load_model(str(copy))
    signature = (copy / SIGNATURE_PATH).rename(tmp_path / "signature")
    (copy / CHECKSUMS_PATH).unlink()
    (copy / "evidence" / "evaluation" / "report.html").write_text("tampered")
    write_checksums(copy)
    signature.rename(copy / SIGNATURE_PATH)
    with pytest.raises(IntegrityError, match="not signed"):
        mlflow.pyfunc.load_model(str(copy))


@pytest.mark.parametrize("variable", [SIGNING_KEY_VARIABLE, VERIFY_KEY_VARIABLE])
def test_the_error_for_an_invalid_key_names_the_variable_and_omits_its_value(registry, monkeypatch, variable):
    monkeypatch.setenv(variable, "-----BEGIN secret")
    with pytest.raises(InputError, match=variable) as error:
        resolve_version("scans/1")
    assert "secret" not in str(error.value)
