import pytest
from support.registry_fixtures import get_failed_checks

import diptych
from diptych.tracking.client import get_client


def test_cumulative_regression_survives_deleting_the_best_version_and_resets_on_override(registry):
    wide_margin = {"gate.margin": 0.6}
    scores = [registry.register_and_gate(0, mislabeled_count=0, promote=True)["figures"]["baseline"]["challenger"]]
    for mislabeled_count in range(1, 10):
        gate_result = registry.register_and_gate(mislabeled_count, mislabeled_count, **wide_margin)
        scores.append(gate_result["figures"]["champion"]["challenger"])
        if not gate_result["passed"]:
            break
        diptych.promote("scans", gate_result["version"])
        if mislabeled_count == 1:
            get_client().delete_model_version("scans", "2")
    assert get_failed_checks(gate_result) == ["creep"]
    assert scores[0] - scores[-1] > 0.3 >= scores[0] - scores[-2]
    assert "Since version 2, the best" in gate_result["reasons"][0]
    diptych.promote("scans", gate_result["version"], override=True, reason="accepted")
    assert registry.register_and_gate(0, mislabeled_count + 1, **wide_margin)["passed"]


def test_the_comparison_excludes_records_that_the_champion_was_fitted_on(registry):
    diptych.promote("scans", 1, override=True, reason="first")
    test_count = sum(row["split"] == "test" for row in registry.rows)
    moved_group = registry.get_first_row("train")["group"]
    rows = [{**row, "split": "test"} if row["group"] == moved_group else row for row in registry.rows]
    registry.write_rows(rows)
    comparisons = registry.register_and_gate(1)["figures"]
    assert comparisons["baseline"]["records"] == sum(row["split"] == "test" for row in rows) > test_count
    assert comparisons["champion"]["records"] == test_count
    assert comparisons["champion"]["gain"] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(("removed_count", "passed"), [(10, True), (11, False)])
def test_losing_more_than_a_tenth_of_the_index_is_refused(registry, removed_count, passed):
    registry.register_and_gate(1, mislabeled_count=0, promote=True)
    removed_ids = [row["id"] for row in registry.rows if row["split"] == "train"][:removed_count]
    registry.write_rows([row for row in registry.rows if row["id"] not in removed_ids])
    assert get_failed_checks(registry.register_and_gate(2, mislabeled_count=0)) == ([] if passed else ["index"])
