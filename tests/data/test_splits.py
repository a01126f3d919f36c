from collections import Counter, defaultdict
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from diptych.config.data import DataConfig
from diptych.data.copies import find_clusters
from diptych.data.records import ImageRef, Record
from diptych.data.splits import assign_splits

hypothesis_settings = settings(max_examples=100, derandomize=True, database=None, deadline=None)
optional_keys = st.none() | st.integers(0, 40).map(str)
datasets = st.lists(
    st.tuples(st.integers(0, 10**6), optional_keys, optional_keys), max_size=60, unique_by=lambda row: row[0]
).map(lambda rows: [Record(f"r{n}", images=(ImageRef(image or f"own{n}"),), group=group) for n, group, image in rows])


def derive_splits(records, **settings):
    splits = assign_splits(records, DataConfig(**settings), find_clusters(records, {}).labels)
    return dict(zip((record.id for record in records), splits, strict=True))


def build_records(count, prefix="r", **fields):
    return [Record(f"{prefix}{number}", **fields) for number in range(count)]


def test_split_fractions_follow_the_config():
    counts = Counter(derive_splits(build_records(10_000), val_fraction=0.05, test_fraction=0.3).values())
    assert counts == pytest.approx({"train": 6_500, "val": 500, "test": 3_000}, abs=120)


def test_split_hash_is_stable_across_releases():
    # printf r0 | sha256sum, and so on: the first twelve digits, as a fraction, give the split.
    splits = derive_splits(build_records(200))
    assert [name for name in list(splits)[:12] if splits[name] == "test"] == ["r6", "r10"]


def test_no_record_changes_split_as_data_grows():
    assert derive_splits(build_records(100)).items() <= derive_splits(build_records(3_000)).items()


@hypothesis_settings
@given(datasets, st.randoms(use_true_random=False))
def test_groups_and_identical_images_stay_together_in_any_order(records, rng):
    splits = derive_splits(records)
    splits_by_key = defaultdict(set)
    for record in records:
        for key in ("group", record.group or record.id), ("image", record.images[0].sha256):
            splits_by_key[key].add(splits[record.id])
    assert all(len(key_splits) == 1 for key_splits in splits_by_key.values())
    assert derive_splits(rng.sample(records, len(records))) == splits


@hypothesis_settings
@given(datasets, datasets)
def test_new_data_never_moves_a_train_or_val_record_into_test(old, new):
    old = build_records(40, "base") + old
    before = derive_splits(old)
    after = derive_splits(old + [replace(record, id=f"new-{record.id}") for record in new])
    assert [name for name, split in before.items() if split != "test" and after[name] == "test"] == []


@pytest.mark.parametrize("count", [12, 20])
def test_a_tiny_dataset_has_two_records_in_every_split(count):
    for attempt in range(100):
        counts = Counter(derive_splits(build_records(count, f"{attempt}-")).values())
        assert min(counts[split] for split in ("train", "val", "test")) >= 2


def test_val_is_taken_from_train_by_group_and_test_is_untouched():
    train = [Record(f"r{number}", group=f"g{number // 3}", split="train") for number in range(900)]
    splits = derive_splits(train + build_records(50, "t", split="test"))
    assert {name for name, split in splits.items() if split == "test"} == {f"t{number}" for number in range(50)}
    val = Counter(record.group for record in train if splits[record.id] == "val")
    assert set(val.values()) == {3} and 20 <= len(val) <= 40


def test_declared_splits_are_kept_and_an_unsplit_record_joins_its_group():
    records = [*build_records(30, split="train"), Record("v", split="val")]
    records += [Record("t", group="g", split="test"), *build_records(10, "unsplit", group="g")]
    assert list(derive_splits(records).values()) == ["train"] * 30 + ["val"] + ["test"] * 11
    assert derive_splits(records, resplit=True) == derive_splits([replace(record, split=None) for record in records])
