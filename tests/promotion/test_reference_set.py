import json
import shutil

from support.registry_fixtures import get_failed_checks

import diptych
from diptych.data.readers.loader import read_dataset
from diptych.promotion.reference_set import recover_test_records
from diptych.registry.resolution import resolve_version


def test_recovered_test_records_keep_their_original_pairing_and_labels(registry):
    version = resolve_version("scans/1")
    expected = read_dataset(registry.data, version.config.data).get_split("test")
    rows = registry.rows
    registry.write_rows([row | {"text": rows[index - 7]["text"], "labels": []} for index, row in enumerate(rows)])
    assert recover_test_records(version, version, read_dataset(registry.data, version.config.data)) == expected


def test_missing_test_records_are_inconclusive_until_a_reference_is_pinned(registry, command, tmp_path):
    registry.register_and_gate(1, mislabeled_count=0, promote=True)
    pinned = shutil.copytree(registry.data, tmp_path / "reference")
    registry.write_rows([row | {"text": row["text"] + " Signed."} for row in registry.rows])
    gate_result = registry.register_and_gate(2, mislabeled_count=0)
    (check,) = [check for check in gate_result["checks"] if check["name"] == "reference"]
    assert (check["outcome"], "gate.reference" in check["text"]) == ("inconclusive", True)
    pinned_result = json.loads(command("gate", "scans", 3, "--reference", pinned, "--json").out)
    assert (pinned_result["outcome"], pinned_result["figures"]["champion"]["records"]) == ("passed", 20)
    assert diptych.history("scans")["entries"][-1]["reference"]
    (pinned / "manifest.jsonl").unlink()
    assert get_failed_checks(diptych.gate("scans", 3))[0] == "reference"


def test_the_archive_supplies_test_records_that_the_source_lacks(registry, tmp_path):
    registry.register_and_gate(1, mislabeled_count=0, promote=True, **{"lineage.archive": str(tmp_path / "archive")})
    registry.write_rows([row | {"text": row["text"] + " Signed."} for row in registry.rows])
    assert registry.register_and_gate(2, mislabeled_count=0)["figures"]["reference"]["records"] == 20
