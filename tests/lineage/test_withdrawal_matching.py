"""A withdrawal also matches its records by content, after their ids or groups have changed."""

import pytest
from PIL import Image
from support.event_logs import append_raw_entry
from support.withdrawal_queries import get_excluded_ids, get_group_ids, get_searchable_ids

import diptych
from diptych.data.pseudonyms import compute_group_key
from diptych.registry.events import WITHDRAWAL_LOG


def partition_rows_by_patient(registry):
    """Return the rows of a train group with several records, and all other rows."""
    rows = registry.rows
    train_groups = (row["group"] for row in rows if row["split"] == "train")
    group = next(group for group in train_groups if len(get_group_ids(registry, group)) > 1)
    return [row for row in rows if row["group"] == group], [row for row in rows if row["group"] != group]


def rename_rows(rows, group):
    return [row | {"id": f"new-{row['id']}", "group": group} for row in rows]


def get_ids(rows):
    return {row["id"] for row in rows}


def get_traced_ids(subject, name, version):
    usages = {(usage["name"], usage["version"]): usage for usage in diptych.trace(subject)["versions"]}
    return get_ids(usages[name, version]["records"])


def test_group_stays_excluded_from_export_without_group_column(registry):
    group = registry.get_first_row("train")["group"]
    group_ids = get_group_ids(registry, group)
    diptych.withdraw(group)
    registry.write_rows([row | {"group": None} for row in registry.rows])
    assert set(diptych.validate(registry.data, name="scans")["withdrawn"]) == group_ids
    assert diptych.validate(registry.data, name="renamed")["withdrawn"] == sorted(group_ids)


@pytest.mark.parametrize(("name", "has_groups"), [("scans", True), ("other", False)])
def test_export_with_new_ids_is_matched_by_content(registry, monkeypatch, tmp_path, name, has_groups):
    patient_rows, other_rows = partition_rows_by_patient(registry)
    patient = patient_rows[0]["group"]
    copies = rename_rows(patient_rows, "Renamed-1" if has_groups else None)
    registry.write_rows([row if has_groups else row | {"group": None} for row in copies + other_rows])
    version = registry.register_and_gate(1, name=name)["version"]
    assert get_traced_ids(patient, name, version) == get_ids(copies)

    version = diptych.reindex(f"{name}/{version}", registry.data)["version"]
    diptych.withdraw(patient)
    assert diptych.trace(copies[0]["id"])["withdrawn"]
    assert not diptych.trace(other_rows[0]["id"])["withdrawn"]

    second_copies = rename_rows(copies, "Renamed-2" if has_groups else None)
    registry.write_rows(second_copies + other_rows)
    assert set(diptych.validate(registry.data, name="future")["withdrawn"]) == get_ids(second_copies)
    assert diptych.embed("scans/1", registry.data, tmp_path / "vectors")["withdrawn"] == len(patient_rows)
    # A server need not know the group secret.
    monkeypatch.setenv("DIPTYCH_GROUP_SECRET", "other-secret")
    assert get_searchable_ids(f"{name}/{version}") == get_ids(other_rows)


def test_event_without_content_hashes_matches_by_id_and_by_content(registry):
    patient_rows, (record, replacement, *other_rows) = partition_rows_by_patient(registry)
    append_raw_entry(WITHDRAWAL_LOG, "withdraw", reason="", kind="record", record=record["id"], members={})
    group_key = compute_group_key(patient_rows[0]["group"])
    members = {"scans": sorted(get_ids(patient_rows))}
    append_raw_entry(WITHDRAWAL_LOG, "withdraw", reason="", kind="group", key=group_key, members=members)
    copies = rename_rows(patient_rows, "renamed") + rename_rows([record], None)
    registry.write_rows([*copies, replacement | {"id": record["id"]}, *other_rows])
    assert get_excluded_ids(registry, "other") == get_ids(copies) | {record["id"]}


def test_match_extends_to_renamed_group_but_not_to_another_known_group(registry):
    patient_rows, other_rows = partition_rows_by_patient(registry)
    diptych.withdraw(patient_rows[0]["group"])
    Image.effect_noise((48, 48), 60).save(registry.data / "follow-up.png")
    follow_up = patient_rows[0] | {"id": "follow-up", "images": ["follow-up.png"], "text": "A follow-up exam."}
    renamed_rows = rename_rows([*patient_rows, follow_up], "renamed")
    registry.write_rows(renamed_rows + other_rows)
    assert get_excluded_ids(registry) == get_ids(renamed_rows)

    misassigned_rows = rename_rows(patient_rows[:1], other_rows[0]["group"])
    registry.write_rows(misassigned_rows + other_rows)
    assert get_excluded_ids(registry) == get_ids(misassigned_rows)


def test_recompressed_image_matches_only_with_same_text(registry):
    record, *other_rows = registry.rows
    record["text"] = "A report that no other record has."
    registry.write_rows([record, *other_rows])
    registry.register_and_gate(1, name="other")
    diptych.withdraw(record["id"], name="other")
    with Image.open(registry.data / record["images"][0]) as image:
        image.convert("RGB").save(registry.data / "copy.jpg", quality=85)
    (copy,) = rename_rows([record | {"images": ["copy.jpg"]}], None)
    registry.write_rows([copy, *other_rows])
    assert get_excluded_ids(registry, "future") == {copy["id"]}

    image_only_match = copy | {"text": other_rows[0]["text"]}
    text_only_match = other_rows[1] | {"text": record["text"]}
    registry.write_rows([image_only_match, text_only_match, *other_rows[2:]])
    assert get_excluded_ids(registry, "future") == set()
