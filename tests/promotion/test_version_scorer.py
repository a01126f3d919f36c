import pytest

import diptych
from diptych.promotion import version_scorer
from diptych.registry.resolution import resolve_version


def test_scores_from_the_index_match_scores_from_recomputed_embeddings(registry, monkeypatch):
    from_index = diptych.gate("scans", 1)["figures"]["baseline"]
    assert from_index["challenger"] == pytest.approx(resolve_version("scans/1").served_metrics["map"], abs=1e-6)
    monkeypatch.setattr(version_scorer, "compute_training_code_digest", lambda: "other")
    monkeypatch.setattr(version_scorer.VersionScorer, "_open_index", lambda *_: None)
    assert diptych.gate("scans", 1)["figures"]["baseline"] == pytest.approx(from_index, abs=1e-4)


def test_a_record_with_a_changed_label_or_text_is_scored_with_its_current_content(registry):
    assert registry.register_and_gate(1, mislabeled_count=0)["figures"]["baseline"]["challenger"] == 1
    rows = registry.rows
    target = registry.get_first_row("test")
    other = next(row for row in rows if row["labels"] != target["labels"])
    for field in "labels", "text":
        registry.write_rows([{**row, field: other[field]} if row == target else row for row in rows])
        assert diptych.gate("scans", 2, str(registry.data))["figures"]["baseline"]["challenger"] < 0.99
