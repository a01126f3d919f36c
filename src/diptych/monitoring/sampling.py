"""Samples of snapshot rows. This module does not import torch, so that validating unchanged data stays fast."""

import pandas as pd

from diptych.data.records import Modality

MAX_REFERENCE_RECORDS = 1_000
MIN_GROUP_COUNT = 5

# Only the new records are encoded. Larger samples would also report shifts that are too small to matter.
_MAX_NEW_RECORDS = 200
_MAX_HELD_OUT_RECORDS = 300


def get_group_keys(frame: pd.DataFrame) -> pd.Series:
    """Return the group key of each snapshot row. An ungrouped record is a group of its own."""
    return frame["group_key"].astype("str").fillna("id:" + frame["id"])


def sample_records(frame: pd.DataFrame, count: int) -> pd.DataFrame:
    """Return up to `count` snapshot rows. Hashes of their ids order them, so the sample is random but reproducible."""
    return frame.iloc[pd.util.hash_array(frame["id"].to_numpy(object), categorize=False).argsort()[:count]]


def sample_groups(frame: pd.DataFrame, count: int) -> pd.DataFrame:
    """Return one snapshot row from each of up to `count` groups. Unlike a patient's records, these are independent."""
    shuffled = sample_records(frame, len(frame))
    return shuffled[~get_group_keys(shuffled).duplicated()].head(count)


def select_new_rows(modality: Modality, frame: pd.DataFrame, previous_frame: pd.DataFrame) -> pd.DataFrame:
    """Return one row per group of those in `frame` whose images, or whose text, `previous_frame` does not have."""
    previous_images = {digest for digests in previous_frame["image_sha256s"] for digest in digests}
    has_new_images = ~frame["image_sha256s"].map(previous_images.issuperset).astype(bool)
    if modality == "images":
        is_new = has_new_images
    else:
        # Include a new record even if its text is a duplicate, because held-out records have duplicate texts too.
        is_new_record = has_new_images & ~frame["id"].isin(previous_frame["id"])
        is_new = is_new_record | ~frame["text_sha256"].isin(previous_frame["text_sha256"])
    rows = frame[is_new]
    # Training records are not exchangeable with held-out ones, so exclude them if enough held-out groups changed.
    previous_splits = rows["id"].map(previous_frame.set_index("id")["split"])
    if get_group_keys(rows[previous_splits.isin(["val", "test"])]).nunique() >= 2 * MIN_GROUP_COUNT:
        rows = rows[previous_splits != "train"]
    return sample_groups(rows, _MAX_NEW_RECORDS)


def select_baseline_rows(
    new_rows: pd.DataFrame, previous_frame: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame] | None:
    """Return the reference and the held-out rows to compare `new_rows` with, or None if there are too few."""
    is_train = previous_frame["split"] == "train"
    held_out = sample_groups(previous_frame[~is_train], _MAX_HELD_OUT_RECORDS)
    train = previous_frame[is_train]
    unedited_train = train[~train["id"].isin(new_rows["id"])]
    reference = unedited_train if 2 * len(unedited_train) >= len(train) else train
    if min(len(held_out), len(reference)) < MIN_GROUP_COUNT:
        return None
    return sample_records(reference, MAX_REFERENCE_RECORDS), held_out
