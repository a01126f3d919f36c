import diptych
from diptych.data.images.decoding import reference_image_file
from diptych.data.records import Record
from diptych.registry.feedback_store import ROW_COLUMNS, Feedback, FeedbackStore, Judgment
from diptych.registry.resolution import resolve_version


def test_feedback_is_traced_and_purged_by_judged_record_and_by_query_content(registry, tmp_path, command):
    rows = resolve_version("scans/1").snapshot.frame.set_index("id", drop=False)[ROW_COLUMNS]
    withdrawn_row = registry.get_first_row("test")
    other_row = registry.get_first_row("train")
    judgments = [Judgment(rows.loc[row["id"]].to_dict(), True, "2027-01-01") for row in (withdrawn_row, other_row)]
    query = Record("query", images=(reference_image_file(str(registry.data / withdrawn_row["images"][0])),))
    store = FeedbackStore("scans", str(tmp_path / "feedback"))
    store.register()
    store.write(Feedback(f"1-{'a' * 32}", judgments))
    store.write(Feedback(f"1-{'b' * 32}", judgments[1:], query, target="texts"))

    assert diptych.trace(withdrawn_row["id"])["feedback"] == [{"name": "scans", "location": store.location, "items": 2}]
    assert "feedback on scans" in command("trace", withdrawn_row["id"]).out
    diptych.withdraw(withdrawn_row["id"])
    result = diptych.purge()
    assert result["complete"]
    assert {"store": "feedback", "target": f"scans in {store.location}"} in result["purged"]
    assert store.read() == [Feedback(f"1-{'a' * 32}", judgments[1:])]
    assert not list((tmp_path / "feedback").rglob(query.images[0].sha256))
    assert diptych.trace(withdrawn_row["id"])["feedback"] == []
