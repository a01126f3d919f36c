import pytest

from diptych.orchestration.naming import resolve_model_name


@pytest.mark.parametrize(
    ("data", "name"),
    [("/d/My scans/manifest.csv", "My-scans"), ("s3://b/超声", "超声"), ("s3://b/v1.2", "v1.2"), ("/d/a.xlsx", "a")],
)
def test_default_model_name_is_derived_from_the_dataset(data, name):
    assert resolve_model_name(None, data) == name
