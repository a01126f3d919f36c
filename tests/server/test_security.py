import http.client

import pytest

from diptych.errors import InputError
from diptych.server import security
from diptych.server.settings import MAX_REQUEST_BYTES, ServerSettings

USER_TOKEN = "user-token-for-tests"
OPERATOR_TOKEN = "operator-token-for-tests"


def build_auth_headers(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture(scope="module")
def client(start_server):
    with start_server(
        "scans/1", token=USER_TOKEN, operator_token=OPERATOR_TOKEN, allowed_hosts=("search.example",)
    ) as client:
        yield client


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"host": "0.0.0.0"}, "DIPTYCH_TOKEN"),
        ({"host": "", "operator_token": OPERATOR_TOKEN}, "DIPTYCH_TOKEN"),
        ({"token": "short"}, "at least 16"),
        ({"datasets": {"exams": "data"}}, "DIPTYCH_OPERATOR_TOKEN"),
        ({"token": USER_TOKEN, "operator_token": USER_TOKEN}, "the same"),
    ],
)
def test_unsafe_settings_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        ServerSettings(**options)


def test_every_endpoint_but_health_and_readiness_needs_the_token(client):
    for path, operations in client.get("/openapi.json").json()["paths"].items():
        for method in operations:
            for headers in ({}, build_auth_headers("wrong"), {"Authorization": USER_TOKEN}):
                status = client.request(method, path.format(number=1), headers=headers).status_code
                assert status == (200 if path in ("/health", "/ready") else 401), path
    for token in (USER_TOKEN, OPERATOR_TOKEN):
        assert client.post("/search", json={"text": "cyst"}, headers=build_auth_headers(token)).status_code == 200


def test_a_run_needs_the_operators_token_and_a_configured_dataset(client, start_server, models):
    run = {"dataset": str(models.data)}
    assert client.post("/api/runs", json=run, headers=build_auth_headers(USER_TOKEN)).status_code == 403
    assert (
        "Available datasets"
        in client.post("/api/runs", json=run, headers=build_auth_headers(OPERATOR_TOKEN)).json()["detail"]
    )
    with start_server("scans/1") as tokenless_client:
        assert tokenless_client.post("/api/runs", json=run, headers=build_auth_headers("None")).status_code == 403


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8000"}, 200),
        ({"Host": "[::1]:8000", "Origin": "http://[::1]:8000"}, 200),
        ({"Host": "Search.example"}, 200),
        ({"Origin": "https://search.example"}, 200),
        ({"Host": "other.example"}, 400),
        ({"Host": "localhost.other.example"}, 400),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_host_and_origin_are_checked(client, headers, status):
    assert client.get("/health", headers=headers).status_code == status


def test_an_oversized_content_length_is_rejected_before_the_body_is_sent(client):
    connection = http.client.HTTPConnection(client.base_url.host, client.base_url.port, timeout=20)
    connection.request(
        "POST", "/search", headers={**build_auth_headers(USER_TOKEN), "Content-Length": str(MAX_REQUEST_BYTES + 1)}
    )
    assert connection.getresponse().status == 413
    connection.close()


def test_a_chunked_request_is_rejected_at_the_size_limit(client, monkeypatch):
    monkeypatch.setattr(security, "MAX_REQUEST_BYTES", 1000)
    headers = {**build_auth_headers(USER_TOKEN), "Content-Type": "application/json"}
    assert client.post("/search", content=iter([b" " * 600] * 2), headers=headers).status_code == 413
