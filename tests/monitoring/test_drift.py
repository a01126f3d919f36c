import numpy as np
import pandas as pd
import pytest

from diptych.monitoring.drift import detect_drift
from diptych.monitoring.reference import Sample
from diptych.monitoring.sampling import select_baseline_rows, select_new_rows

# Like an encoder's features, these vary much more in some directions than in others.
SCALES = np.geomspace(10, 0.1, 12)


def draw_sample(rng, count, offsets=0):
    return Sample(rng.standard_normal((count, len(SCALES))) * SCALES + offsets, list(rng.random(count).astype(str)))


def build_frame(rows):
    """Return snapshot rows, given the id, split, group, image hash and text hash of each."""
    frame = pd.DataFrame(rows, columns=["id", "split", "group_key", "image_sha256s", "text_sha256"])
    return frame.assign(image_sha256s=[[digest] for digest in frame["image_sha256s"]])


def test_p_values_are_calibrated_without_drift():
    rng = np.random.default_rng(0)
    p_values = np.array(
        [detect_drift(*(draw_sample(rng, count) for count in (60, 25, 15))).p_value for _ in range(200)]
    )
    assert np.mean(p_values < 0.01) <= 0.02
    assert 0.1 < np.mean(p_values < 0.25) <= 0.3


@pytest.mark.parametrize(("shifted_count", "distance"), [(100, 0.8), (15, 8)], ids=["all slightly", "a few far"])
def test_a_shift_in_the_low_variance_directions_is_detected(shifted_count, distance):
    rng = np.random.default_rng(0)
    offsets = np.zeros((100, len(SCALES)))
    offsets[:shifted_count, -4:] = distance
    assert detect_drift(draw_sample(rng, 300), draw_sample(rng, 200), draw_sample(rng, 100, offsets)).p_value < 0.01


def test_identical_records_have_no_drift():
    sample = Sample(np.ones((20, 4)), list("abcdefghijklmnopqrst"))
    assert detect_drift(sample, sample, sample).p_value == 1


def test_new_rows_are_those_with_new_content_one_per_group():
    previous = build_frame([(name, "train", None, f"{name}.png", name) for name in ("a", "b", "c", "d")])
    current = build_frame(
        [
            ("a", "train", None, "a.png", "a"),
            ("renamed", "train", None, "b.png", "b"),
            ("c", "train", None, "rescanned.png", "c"),
            ("d", "train", None, "d.png", "rewritten"),
            *((f"exam-{index}", "test", "patient", f"{index}.png", "a") for index in range(3)),
        ]
    )
    for modality, edited_id in ("images", "c"), ("texts", "d"):
        ids = sorted(select_new_rows(modality, current, previous)["id"])
        assert [record_id.partition("-")[0] for record_id in ids] == [edited_id, "exam"]


def test_a_reexport_is_tested_on_its_held_out_records():
    def build_export(suffix):
        return build_frame([(f"{i}", "train" if i < 30 else "test", None, f"{i}.{suffix}", f"{i}") for i in range(42)])

    previous = build_export("jpg")
    new_rows = select_new_rows("images", build_export("png"), previous)
    assert sorted(new_rows["id"]) == list(map(str, range(30, 42)))
    assert list(map(len, select_baseline_rows(new_rows, previous))) == [30, 12]
    assert select_baseline_rows(new_rows, previous.head(32)) is None
