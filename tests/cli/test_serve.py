import pytest
from typer.testing import CliRunner

from diptych.cli import app


@pytest.mark.parametrize("entries", [["exams"], ["=data"], ["exams="], ["exams=first", "exams=second"]])
def test_a_malformed_or_repeated_dataset_option_is_named(entries):
    result = CliRunner().invoke(app, ["serve", "scans", *(f"--dataset={entry}" for entry in entries)])
    assert result.exit_code == 2
    assert f"{entries[-1]!r} must be NAME=DATA" in result.output
