"""A registry for the console's tests, which change its policy and withdraw records. Each module gets a copy.

It has the models of `trained_models`, and `exams`, whose gate is always inconclusive. exams/1 is the champion, by
override. exams/2 was trained for fewer epochs. exams/3 is exams/1 reindexed with 40 records and one whose id, text,
label and site are HTML markup. exams/4, a reindex of exams/2, is retired. The latest run failed validation.
"""

import json
import shutil
from types import SimpleNamespace

import pytest
import yaml

import diptych
from diptych.errors import InputError


@pytest.fixture(scope="session")
def trained_exams(tmp_path_factory, trained_models, tiny_config_file, report_data):
    directory = tmp_path_factory.mktemp("console")
    home = shutil.copytree(trained_models.home, directory / "home")
    data = shutil.copytree(report_data, directory / "ward 3")
    rows = [
        {**row, "site": "AB"[index % 2], "depth": index % 5}
        for index, row in enumerate(map(json.loads, (data / "manifest.jsonl").read_bytes().splitlines()))
    ]

    def write_manifest(file_name, manifest_rows):
        (data / file_name).write_text("".join(json.dumps(row) + "\n" for row in manifest_rows))
        return data / file_name

    mislabeled_row = rows[-1]
    mislabeled_row["labels"] = next(row["labels"] for row in rows if row["labels"] != mislabeled_row["labels"])
    write_manifest("manifest.jsonl", rows)
    config = yaml.safe_load(tiny_config_file.read_text())
    config |= {"data": {"metadata": ["site", "depth"]}, "gate": {"min_records": 1000}}
    config_file = directory / "config.yaml"
    config_file.write_text(yaml.safe_dump(config))
    markup = trained_models.markup
    markup_row = {**rows[41], "id": markup, "text": markup, "labels": [markup], "site": markup}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DIPTYCH_HOME", str(home))
        run_summary = diptych.run(data, name="exams", config=config_file)
        diptych.promote("exams", 1, override=True, reason=f"First release {markup}")
        diptych.run(data, name="exams", config=config_file, overrides={"train.epochs": 1})
        diptych.reindex("exams/1", write_manifest("subset.jsonl", [*rows[:40], markup_row]))
        diptych.reindex("exams/2", write_manifest("retired.jsonl", rows[:4]))
        diptych.retire("exams", 4, reason="Too few records")
        invalid_rows = [*rows[:20], {**rows[20], "images": ["missing.jpg"]}]
        with pytest.raises(InputError):
            diptych.run(write_manifest("invalid.jsonl", invalid_rows), name="exams", config=config_file)
    return SimpleNamespace(
        home=home,
        data=data,
        rows=rows,
        config_file=config_file,
        run_summary=run_summary,
        markup=markup,
        mislabeled_id=mislabeled_row["id"],
    )


@pytest.fixture(scope="module")
def exams(models, trained_exams, tmp_path_factory):
    """`trained_exams`, with DIPTYCH_HOME set to a copy of their home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DIPTYCH_HOME", str(shutil.copytree(trained_exams.home, tmp_path_factory.mktemp("copy") / "home")))
        yield trained_exams


@pytest.fixture
def moved_dataset(exams):
    new_location = exams.data.rename(exams.data.with_name("moved"))
    yield
    new_location.rename(exams.data)
