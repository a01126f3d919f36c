"""The routes under /api: permissions, refusals, and the absence of server paths."""

import base64

import pytest

import diptych
from diptych.server.console.mlflow_links import describe_mlflow_ui
from diptych.server.settings import ServerSettings

USER_TOKEN = "user-token-for-tests"
SHARED_TOKEN = "shared-token-for-tests"
PERSONAL_TOKEN = "personal-token-for-tests"
RELEASE = {"version": 2, "reason": "Reviewed", "expected_champion": 1}


def build_auth_headers(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture(scope="module")
def client(exams, start_server):
    settings = {"operator_token": SHARED_TOKEN, "operator_tokens": {"reviewer": PERSONAL_TOKEN}}
    with start_server("exams/1", token=USER_TOKEN, user_header="X-User", **settings) as client:
        client.headers.update(build_auth_headers(USER_TOKEN))
        yield client


@pytest.mark.parametrize("action", ["approve", "promote", "rollback"])
def test_a_release_needs_a_named_operator_a_reason_and_the_expected_champion(client, action):
    head = diptych.history("exams")["head"]
    for headers in ({"X-User": "reviewer"}, build_auth_headers(SHARED_TOKEN)):
        assert client.post(f"/api/{action}", json=RELEASE, headers=headers).status_code == 403
    for change, status, message in (
        ({"reason": " "}, 422, "reason is empty"),
        ({"expected_champion": 3}, 409, "changed"),
    ):
        response = client.post(f"/api/{action}", json=RELEASE | change, headers=build_auth_headers(PERSONAL_TOKEN))
        assert response.status_code == status
        assert message in response.json()["detail"]
    assert diptych.history("exams")["head"] == head


def test_the_log_records_the_user_that_the_proxy_names(client):
    headers = {**build_auth_headers(SHARED_TOKEN), "X-User": "proxied-user"}
    client.post("/api/approve", json=RELEASE, headers=headers).raise_for_status()
    entry = diptych.history("exams")["entries"][-1]
    assert (entry["event"], entry["by"], entry["reason"]) == ("approve", "proxied-user", "Reviewed")


def test_no_response_has_a_server_path(client, exams, moved_dataset, tmp_path_factory):
    diptych.withdraw(exams.rows[50]["id"], name="exams")
    routes = ["server", "log", "versions", "filters", "runs", "schedules", "withdrawals", "comparison?old=1&new=3"]
    routes += [f"versions/3/{route}" for route in ("dossier", "report", "validation")]
    responses = {route: client.get(f"/api/{route}") for route in [*routes, "versions/1/inspection"]}
    responses["verify"] = client.post("/api/versions/1/verify")
    responses["trace"] = client.post("/api/trace", json={"identifier": exams.rows[0]["id"]})
    responses["search"] = client.post("/api/versions/3/search", json={"text": "cyst"})
    assert {response.status_code for response in responses.values()} == {200}
    # The gate needs the dataset, because this version has no result against the champion.
    responses["promote"] = client.post(
        "/api/promote", json=RELEASE | {"version": 3}, headers=build_auth_headers(PERSONAL_TOKEN)
    )
    assert responses["promote"].status_code == 409
    assert "[path]" in responses["verify"].json()["problems"][0]["message"]
    for route, response in responses.items():
        assert str(tmp_path_factory.getbasetemp()) not in response.text, route
        assert "3/manifest" not in response.text, route


def test_a_trace_takes_an_uploaded_image_and_opens_no_server_file(client, exams):
    path = exams.data / exams.rows[0]["images"][0]
    upload = {"image": base64.b64encode(path.read_bytes()).decode()}
    versions = client.post("/api/trace", json=upload).json()["versions"]
    assert versions == diptych.trace(path)["versions"]
    assert {"exams", "scans"} <= {version["name"] for version in versions}
    assert client.post("/api/trace", json={"identifier": str(path)}).json()["versions"] == []
    assert client.post("/api/trace", json={"identifier": " "}).status_code == 422


def test_retired_versions_and_withdrawn_records_are_not_shown(client, exams):
    assert "retired" in client.post("/api/versions/4/search", json={"text": "cyst"}).json()["detail"]
    assert client.get("/api/versions/4/image", params={"id": exams.rows[0]["id"]}).status_code == 409
    assert client.get("/api/versions/9/report").status_code == 404
    withdrawn_id = exams.rows[51]["id"]
    diptych.withdraw(withdrawn_id, name="exams")
    assert client.get("/api/versions/2/image", params={"id": withdrawn_id}).status_code == 404
    assert client.get("/api/versions/2/image", params={"id": exams.rows[0]["id"]}).status_code == 200


def test_links_go_to_the_given_url_or_else_to_the_embedded_store(exams):
    assert describe_mlflow_ui(ServerSettings()) == {"url": "http://127.0.0.1:5000", "is_embedded": True}
    settings = ServerSettings(mlflow_url="https://mlflow.example/")
    assert describe_mlflow_ui(settings) == {"url": "https://mlflow.example", "is_embedded": False}
