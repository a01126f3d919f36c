import pytest

from diptych.config.data import DataConfig
from diptych.data.readers.loader import read_dataset
from diptych.data.sample import write_procedure_sample, write_report_sample
from diptych.data.validation.validator import validate_dataset


@pytest.mark.parametrize(
    ("write_sample", "kind"), [(write_report_sample, "report"), (write_procedure_sample, "procedure")]
)
def test_samples_are_valid_and_a_larger_sample_contains_a_smaller_one(write_sample, kind, tmp_path):
    validation = validate_dataset(write_sample(tmp_path / "large", records=40, size=64), DataConfig())
    assert validation.passed and validation.dataset.kind == kind
    assert [counts["test"] for counts in validation.build_summary()["labels"].values()] == [2, 2, 2, 2]

    def generate_record_hashes(seed):
        return read_dataset(
            write_sample(tmp_path / str(seed), records=12, seed=seed, size=64), DataConfig()
        ).record_hashes

    assert generate_record_hashes(0) == validation.dataset.record_hashes[:12]
    assert not set(generate_record_hashes(1)) & set(generate_record_hashes(0))
