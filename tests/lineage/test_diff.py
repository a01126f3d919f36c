import diptych


def test_diff_lists_added_removed_and_changed_records(registry, command):
    renamed_row, edited_row, regrouped_row, *other_rows = registry.rows
    changed_rows = [renamed_row | {"id": "new"}, edited_row | {"text": "normal"}, regrouped_row | {"group": "other"}]
    registry.write_rows(changed_rows + other_rows)
    registry.register_and_gate(7)
    comparison = diptych.audit("scans/2", against="1")["comparison"]
    assert comparison["records"] == {
        "added": ["new"],
        "removed": [renamed_row["id"]],
        "changed": {edited_row["id"]: ["text"], regrouped_row["id"]: ["group"]},
    }
    assert comparison["settings"] == {"seed": [0, 7]}
    assert "seed: 0 -> 7" in command("audit", "scans/2", "--against", "scans/1").out


def test_metrics_are_compared_on_shared_test_records(registry, command):
    registry.register_and_gate(1, mislabeled_count=0)
    test_groups = {row["group"] for row in registry.rows if row["split"] == "test"}
    removed_group = min(test_groups - {registry.get_first_row("test")["group"]})
    registry.write_rows([row | {"labels": ["other"]} for row in registry.rows if row["group"] != removed_group])
    registry.register_and_gate(2, mislabeled_count=0)
    registry.register_and_gate(3, mislabeled_count=3)
    comparison = diptych.audit("scans/3", against="2")["comparison"]
    assert comparison["metrics_basis"]["records"] == 18
    assert comparison["served_metrics"] == {}
    old_map, new_map = diptych.audit("scans/4", against="2")["comparison"]["served_metrics"]["map"]
    assert old_map == 1 > new_map
    assert "18 test records that both share" in command("audit", "scans/4", "--against", "2").out
