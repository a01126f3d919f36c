import json
import os
import shutil
import subprocess
import sys

import pytest
from support.registry_fixtures import get_failed_checks

import diptych
from diptych.registry.resolution import resolve_version


def test_a_worse_challenger_is_refused_with_a_reason(registry):
    registry.register_and_gate(1, mislabeled_count=0, promote=True)
    gate_result = registry.register_and_gate(2, mislabeled_count=4)
    assert get_failed_checks(gate_result) == ["margin"]
    comparison = gate_result["figures"]["champion"]
    assert (
        comparison["rival"]
        == 1
        > comparison["challenger"]
        == pytest.approx(1 + gate_result["metrics"]["vs_champion_gain"])
    )
    assert "scans/3 does not pass" in gate_result["summary"]
    assert "significantly worse" in gate_result["reasons"][0]
    assert diptych.history("scans")["entries"][-1]["checks"] == gate_result["checks"]


def test_a_corrupted_champion_fails_a_check_without_raising(registry):
    registry.register_and_gate(1, mislabeled_count=0, promote=True)
    shutil.rmtree(resolve_version("scans").download_and_verify() / "model")
    assert get_failed_checks(registry.register_and_gate(2, mislabeled_count=0)) == ["champion"]


def test_gating_unchanged_records_does_not_import_torch(registry):
    registry.register_and_gate(1, mislabeled_count=0, promote=True)
    script = (
        "from diptych.promotion.gate import gate; import sys, json; print(json.dumps([gate('scans', 1), *sys.modules]))"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True, env=os.environ)
    gate_result, *modules = json.loads(result.stdout)
    assert gate_result["figures"]["champion"]["gain"] == pytest.approx(
        resolve_version("scans/1").served_metrics["map"] - 1, abs=1e-6
    )
    assert "torch" not in modules


def test_a_refusal_and_an_override_stay_visible_after_a_later_pass(registry, command, tmp_path):
    registry.register_and_gate(1, mislabeled_count=0, promote=True)
    refusal = registry.register_and_gate(2, mislabeled_count=4)
    diptych.gate("scans", 3)
    diptych.promote("scans", 3, override=True, reason="urgent")
    latest = diptych.gate("scans", 3)
    assert latest["passed"]
    assert f"did not pass the gate (entry {refusal['entry']})" in latest["summary"]
    assert "promoted by override" in latest["summary"]
    assert refusal["entry"] in [entry["number"] for entry in diptych.audit("scans")["key_verdicts"]]
    tree = command("audit", "scans", "--html", tmp_path / "audit.html").out
    assert "OVERRIDE" in tree and "version 3 did not pass" in tree
    assert "promoted by override" in (tmp_path / "audit.html").read_text()
