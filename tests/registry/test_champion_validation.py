import numpy as np
from PIL import Image

import diptych
from diptych.data.sample import write_report_sample
from diptych.registry.resolution import resolve_version


def find_drift_checks(data, **options):
    problems = diptych.validate(data, name="scans", **options)["problems"]
    return {problem["check"] for problem in problems} & {"image_drift", "text_drift"}


def test_drift_from_the_champion_is_reported_by_modality(registry, tmp_path, capsys):
    diptych.promote("scans", 1, override=True, reason="a first champion")
    assert find_drift_checks(write_report_sample(tmp_path / "more", records=130, size=48)) == set()

    rows = registry.rows
    registry.write_rows([row | {"text": f"Whisk {index} eggs with sugar."} for index, row in enumerate(rows)])
    assert find_drift_checks(registry.data) == {"text_drift"}

    registry.write_rows(rows)
    rng = np.random.default_rng(0)
    for path in sorted((registry.data / "images").iterdir()):
        Image.fromarray(rng.integers(256, size=(6, 6, 3), dtype=np.uint8)).resize((48, 48)).save(path)
    assert find_drift_checks(registry.data, report=tmp_path / "report") == {"image_drift"}
    assert "New images differ" in (tmp_path / "report/validation.html").read_text()

    (resolve_version("scans").root / "model/model.safetensors").write_bytes(b"damaged")
    assert find_drift_checks(registry.data) == set()
    assert "drift were not measured" in capsys.readouterr().err
