import subprocess
import sys
from pathlib import Path

from diptych.tracking import client
from diptych.tracking.step_runs import read_step_summary, track_step


def test_store_opens_after_sigkill_during_creation(tmp_path, monkeypatch):
    monkeypatch.setenv("DIPTYCH_HOME", str(tmp_path))
    script = (
        "import os, diptych.tracking.client as t, mlflow.store.db.utils as u;"
        "u._upgrade_db = lambda _: os.kill(os.getpid(), 9); t.get_client()"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    assert client.get_client().get_experiment(client.get_or_create_experiment("model")).name == "model"


def test_moved_home_reads_and_writes_at_its_new_path(context, home, tmp_path, monkeypatch):
    with track_step(context, "validate") as step:
        step.log_summary({"records": 3})
    new_home = Path(home).rename(tmp_path / "new 100% path?")
    monkeypatch.setenv("DIPTYCH_HOME", str(new_home))
    assert read_step_summary(client.get_client().get_run(step.run_id)) == {"records": 3}
    with track_step(context, "gate") as later_step:
        later_step.log_summary({})
    assert (new_home / "artifacts" / later_step.run_id).is_dir()
    assert not Path(home).exists()
