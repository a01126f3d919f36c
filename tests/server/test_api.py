import base64
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

import diptych
from diptych.data.readers.cells import parse_text
from diptych.monitoring import outliers
from diptych.server import api, schemas


@pytest.fixture(scope="module")
def client(start_server):
    with start_server("scans/1") as client:
        yield client


def get_ranking(result):
    return [(hit["id"], pytest.approx(hit["score"], abs=1e-3)) for hit in result["results"]]


def encode_png(width, height):
    buffer = io.BytesIO()
    Image.new("1", (width, height)).save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def test_search_matches_the_python_api_and_exposes_no_server_path(client, models, encode_images):
    row = models.rows[0]
    retriever = diptych.load("scans/1")
    queries = [{"text": row["text"], "explain": True}, {"images": encode_images(row), "k": 3, "labels": row["labels"]}]
    expected = [
        retriever.search(row["text"]),
        retriever.search(images=[models.data / path for path in row["images"]], k=3, labels=row["labels"]),
    ]
    responses = [client.post("/search", json=query) for query in queries]
    batch = client.post("/search/batch", json={"queries": queries}).json()["answers"]
    assert (
        [get_ranking(response.json()) for response in responses]
        == list(map(get_ranking, batch))
        == list(map(get_ranking, expected))
    )
    top_hit = responses[0].json()["results"][0]
    hit_row = next(row for row in models.rows if row["id"] == top_hit["id"])
    assert (top_hit["content"]["text"], top_hit["content"]["image_count"]) == (hit_row["text"], len(hit_row["images"]))
    assert top_hit["explanation"]["text_classes"] and ".jpg" not in responses[0].text


def test_served_embeddings_equal_exported_ones(client, models, encode_images):
    index = client.watcher.retriever.index
    rows = models.rows[:24]
    bodies = {
        "texts": [{"text": row["text"]} for row in rows],
        "images": [{"images": encode_images(row)} for row in rows],
    }
    for modality in bodies:
        with ThreadPoolExecutor(8) as pool:
            responses = pool.map(lambda body: client.post("/embed", json=body).json(), bodies[modality])
        served = np.array([response["embedding"] for response in responses])
        exported = index[modality].vectors[[index[modality].rows[row["id"]] for row in rows]]
        cosines = (served * exported).sum(1) / np.linalg.norm(served, axis=1) / np.linalg.norm(exported, axis=1)
        assert cosines.min() >= 0.999


def test_match_and_explain_agree_and_name_the_version(client, models, encode_images):
    pair = {"text": models.rows[0]["text"], "images": encode_images(models.rows[0])}
    decision, explained = (client.post(path, json=pair).json() for path in ("/match", "/explain"))
    assert explained.pop("explanation").keys() == {"image_classes", "text_classes"}
    assert decision.pop("request_id") != explained.pop("request_id")
    assert decision == explained and (decision["name"], decision["version"]) == ("scans", 1)
    assert decision["match"] == (decision["distance"] <= decision["threshold"])


def test_a_thumbnail_matches_the_indexed_image(client, models):
    row = models.rows[3]
    thumbnail = Image.open(io.BytesIO(client.get("/thumbnail", params={"id": row["id"]}).content))
    original = Image.open(models.data / row["images"][0]).convert("RGB")
    assert np.abs(np.asarray(thumbnail, float) - np.asarray(original)).mean() < 4
    for params in ({"id": row["id"], "position": 9}, {"id": str(models.data / row["images"][0])}):
        assert client.get("/thumbnail", params=params).status_code == 404


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ({"txet": "cyst"}, 422, "Did you mean 'text'"),
        ({}, 422, "empty"),
        ({"text": "a", "steps": ["b"]}, 422, "not both"),
        ({"text": "a", "k": 101}, 422, "`k` must be at most 100."),
        ({"text": "a", "target": "audio"}, 422, "`target` must be 'images' or 'texts'."),
        ({"text": "a", "id": "b"}, 422, "not both"),
        ({"text": "a", "filter": {"scanner": "A"}}, 422, "site"),
        ({"steps": ["a"] * 501}, 422, "501 steps, and the limit is 500"),
        ([], 422, "The body must be a JSON object."),
        ({"text": "a" * 100_001}, 422, "limit is 100,000"),
        ({"images": ["images/phantom-0000_0.jpg"]}, 422, "not a path or a URL"),
        ({"images": [encode_png(8, 8), "d29yZHM="]}, 422, "Image 2 is not a JPEG"),
        ({"images": [encode_png(8, 8)] * 65}, 413, "limit is 64"),
        ({"images": [encode_png(9000, 9000)]}, 422, "limit is 80,000,000"),
        ({"images": [encode_png(8000, 8000)] * 7}, 413, "limit is 400,000,000"),
    ],
    ids=range(15),
)
def test_an_invalid_request_is_rejected_with_its_cause(client, body, status, message):
    response = client.post("/search", json=body)
    assert response.status_code == status and message in response.json()["detail"]
    assert len(response.text) < 400


def test_a_malformed_request_is_rejected_with_its_cause(client):
    def get_detail(path, **options):
        response = client.post(path, **options)
        assert response.status_code == 422
        return response.json()["detail"]

    assert "Content-Type: application/json" in get_detail("/search", content='{"text": "a"}')
    assert "not valid JSON" in get_detail("/search", content="{text}", headers={"Content-Type": "application/json"})
    assert "has no `images`" in get_detail("/match", json={"text": "a"})


def test_blank_steps_do_not_count_toward_the_limit(client):
    assert client.post("/search", json={"steps": ["cyst", *[""] * 600]}).status_code == 200


def test_pages_of_a_search_from_a_record_equal_one_long_search(client, models):
    query = {"id": models.rows[0]["id"], "target": "texts", "content": False}
    first_page = client.post("/search", json={**query, "k": 3}).json()
    second_page = client.post("/search", json={**query, "k": 3, "offset": first_page["next_offset"]}).json()
    expected = client.watcher.retriever.search(**query, k=6)
    assert get_ranking(first_page) + get_ranking(second_page) == get_ranking(expected)
    assert (first_page["direction"], first_page["out_of_distribution"]) == ("t2t", None)
    assert first_page["request_id"] != second_page["request_id"]


def test_the_last_page_within_the_offset_limit_has_no_next_offset(client, monkeypatch):
    monkeypatch.setattr(api, "MAX_OFFSET", 4)
    pages = [client.post("/search", json={"text": "cyst", "k": 4, "offset": offset}).json() for offset in (0, 4)]
    assert [page["next_offset"] for page in pages] == [4, None]


def test_a_metadata_filter_selects_hits_that_include_their_metadata(client, models):
    response = client.post("/search", json={"text": "cyst", "k": 100, "filter": {"site": "B"}, "content": False})
    hits = response.json()["results"]
    assert {hit["id"] for hit in hits} == {row["id"] for row in models.rows if row["site"] == "B"}
    assert all(hit["metadata"] == {"site": "B"} for hit in hits)


def test_drift_metrics_equal_the_sums_over_the_responses(client, models, encode_images, read_metrics, monkeypatch):
    before = read_metrics(client)
    queries = [{"images": images} for images in (encode_images(models.rows[0]), [encode_png(64, 64)])]
    responses = []
    # Scores are in [0, 1], so these thresholds decide the flags whatever the tiny model's embeddings are.
    for query, threshold in zip(queries, (1.1, 0), strict=True):
        monkeypatch.setattr(outliers, "FLAG_THRESHOLD", threshold)
        responses.append(client.post("/search", json=query).json())
    client.post("/search", json={**queries[1], "offset": 10}).raise_for_status()
    after = read_metrics(client)
    assert [response["out_of_distribution"]["flagged"] for response in responses] == [False, True]
    expected = {
        "diptych_out_of_distribution_total": 1,
        "diptych_out_of_distribution_score_count": 2,
        "diptych_out_of_distribution_score_sum": sum(item["out_of_distribution"]["score"] for item in responses),
        "diptych_top_distance_sum": sum(item["results"][0]["distance"] for item in responses),
    }
    assert {name: after[name, "i2t"] - before[name, "i2t"] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("path", ["/search", "/embed", "/match", "/preview"])
def test_a_truncated_image_is_a_client_error(client, models, path):
    content = (models.data / models.rows[0]["images"][0]).read_bytes()[:-200]
    text = {"text": "cyst"} if path == "/match" else {}
    response = client.post(path, json={"images": [base64.b64encode(content).decode()], **text})
    assert response.status_code == 422 and "The image is truncated" in response.json()["detail"]


def test_the_image_limit_applies_to_a_whole_batch(client, monkeypatch):
    monkeypatch.setattr(schemas, "MAX_REQUEST_IMAGES", 3)
    assert client.post("/search/batch", json={"queries": [{"images": [encode_png(8, 8)] * 2}] * 2}).status_code == 413


def test_metrics_count_requests_and_neither_metrics_nor_log_contain_a_query(client, capfd):
    client.post("/search", json={"text": "confidential words"})
    client.get("/confidential")
    metrics = client.get("/metrics").text
    assert 'diptych_requests_total{route="/search",status="200"}' in metrics
    assert 'diptych_version{model="scans"} 1.0' in metrics
    assert "confidential" not in metrics + "".join(capfd.readouterr())


@pytest.mark.parametrize("model", ["scans/1", "recipes/1"])
def test_any_nonblank_text_returns_results(start_server, model):
    unusual_text = st.text(min_size=1) | st.sampled_from(["...", "。", "a\0b", "\u0301", "1.", "🥚" * 300])

    @settings(max_examples=25)
    @given(st.lists(unusual_text.filter(parse_text), min_size=1, max_size=3), unusual_text)
    def check_search(steps, title):
        query = {"steps": steps} if len(steps) > 1 else {"text": steps[0]}
        response = client.post("/search", json={**query, "title": title, "k": 2, "explain": True})
        assert len(response.raise_for_status().json()["results"]) == 2

    with start_server(model) as client:
        check_search()


def test_schemathesis_finds_no_server_error(client):
    schema = schemathesis.openapi.from_url(f"{client.base_url}/openapi.json")
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) >= 18
    for operation in operations:
        for mode in schemathesis.GenerationMode:
            if mode.is_negative and not (operation.body or operation.query or operation.path_parameters):
                continue

            @settings(max_examples=8, suppress_health_check=list(HealthCheck))
            @given(operation.as_strategy(generation_mode=mode))
            def check_case(case):
                assert case.call().status_code < 500

            check_case()
