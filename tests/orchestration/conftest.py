import functools
import json
import shutil
from types import SimpleNamespace

import pytest

import diptych


@pytest.fixture(scope="session")
def first_run(report_data, tiny_config_file, tmp_path_factory):
    """One promoted run, on reports with patient ids, in a home directory whose path KFP's own runner would corrupt."""
    directory = tmp_path_factory.mktemp("first")
    data = shutil.copytree(report_data, directory / "scans")
    records = [json.loads(line) for line in (data / "manifest.jsonl").read_text().splitlines()]
    records = [record | {"group": f"patient-{70000 + index}"} for index, record in enumerate(records)]
    (data / "manifest.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    home = directory / "my python3 home"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DIPTYCH_HOME", str(home))
        patch.delenv("DIPTYCH_CACHE")
        summary = diptych.run(data, config=tiny_config_file, promote=True)
    return SimpleNamespace(home=home, data=data, records=records, summary=summary)


@pytest.fixture
def rerun_pipeline(first_run, home, monkeypatch, tiny_config_file):
    """A function that repeats the first run in a copy of its home directory, including the cache."""
    shutil.copytree(first_run.home, home)
    monkeypatch.delenv("DIPTYCH_CACHE")
    return functools.partial(diptych.run, data=first_run.data, name="scans", config=tiny_config_file)
