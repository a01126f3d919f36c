import socket

import pytest
from support.fake_servers import run_fake_server

from diptych.errors import DiptychError, InputError
from diptych.tracking import client


@pytest.mark.parametrize("name", ["", "a/b", "a@champion", "it's", "../up", "-x", "a b", "x" * 101, "a\n"])
def test_name_unsafe_in_a_path_or_filter_is_rejected(name):
    with pytest.raises(InputError):
        client.validate_model_name(name)


def test_unreachable_or_wrong_server_is_reported_without_its_password(monkeypatch):
    def get_error_message(url):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url.replace("//", "//user:hunter2@"))
        with pytest.raises(DiptychError) as error_info:
            client.get_client()
        assert url in str(error_info.value) and "hunter2" not in str(error_info.value)
        return str(error_info.value)

    monkeypatch.setattr(client, "_HEALTH_CHECK_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        assert "No MLflow server responds" in get_error_message(url)
        listener.listen()
        assert "No MLflow server responds" in get_error_message(url)
    for status, expected_hint in [(404, "Check MLFLOW_TRACKING_URI"), (401, "MLFLOW_TRACKING_PASSWORD")]:
        with run_fake_server(lambda *_, status=status: (status, {})) as url:
            assert expected_hint in get_error_message(url)


def test_tracking_uri_without_a_scheme_is_rejected(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "mlflow:5000")
    with pytest.raises(InputError, match="full URL"):
        client.get_client()


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("https://user:password@host/path", "https://host/path"),
        ("https://token@host/path", "https://host/path"),
        ("abfss://scans@account.dfs.core.windows.net/a", "abfss://scans@account.dfs.core.windows.net/a"),
    ],
)
def test_stripping_credentials_keeps_an_azure_container(uri, expected):
    assert client.strip_credentials(uri) == expected
