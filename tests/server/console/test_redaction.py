import pytest

from diptych.server.console.redaction import redact_paths


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("record 'a' in /srv/exams/manifest.jsonl is missing", "record 'a' in [path] is missing"),
        ("/srv/m.csv has a changed image: /srv/ward 3/scan of 2027.png", "[path] has a changed image: [path]"),
        ("There is no /mnt/shared drive/exams. Check exams/2.", "There is no [path]. Check exams/2."),
        ("cannot open '/data' (./data/a), or ~/scans (2027)/a", "cannot open '[path]' ([path]), or [path]"),
        ("s3://team/exams/ and file:///srv/a.tar.gz: denied", "[path] and [path]: denied"),
        ("Run `diptych gate exams 2 /srv/exams`.", "Run `diptych gate exams 2 [path]`."),
    ],
)
def test_paths_and_storage_urls_are_replaced(message, expected):
    assert redact_paths(message) == expected


@pytest.mark.parametrize(
    "message", ["exams/2: export/texts.parquet was changed", "3 / 4 and/or timm/resnet50", "https://mlflow.example/a"]
)
def test_other_slashes_are_kept(message):
    assert redact_paths(message) == message


def test_known_relative_locations_are_replaced_and_users_text_is_kept():
    document = {"sources": ["exams", "/srv/exams", None], "reason": "see /srv/notes", "records": 3}
    assert redact_paths(document, {"exams"}) == {**document, "sources": ["[path]", "[path]", None]}
