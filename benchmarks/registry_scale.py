"""How long audit, trace, history and verify take with many versions in the registry.

    diptych run DATA --name NAME
    python benchmarks/registry_scale.py NAME/1

It fills the registry in $DIPTYCH_HOME, so use a temporary directory. Each added version copies MODEL, with a new data
snapshot, a gate result and a promotion. Times are of the whole command, start-up included.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

from diptych.registry.aliases import sync_alias
from diptych.registry.event_log import append_event
from diptych.registry.events import GateResult, TransitionEvent
from diptych.registry.model_state import ModelState
from diptych.registry.model_version import SNAPSHOT_PATH, ModelVersion
from diptych.registry.publishing import publish_version
from diptych.registry.resolution import resolve_version


def add_version(original: ModelVersion, gate_result: GateResult, version_index: int) -> None:
    def write_files(directory: Path) -> None:
        shutil.copytree(original.root, directory, dirs_exist_ok=True, ignore=shutil.ignore_patterns("checksums.*"))
        frame = original.snapshot.frame
        dropped_row = 1 + version_index % (len(frame) - 1)
        replace(original.snapshot, frame=frame.drop(index=dropped_row)).save(directory / SNAPSHOT_PATH)

    name = original.name
    number = publish_version(name, f"scale-{version_index}", original.metadata.run_id, write_files)["version"]
    state = ModelState.read(name)
    changes = {"champion": state.champion, "champion_event_number": state.champion_event_number}
    gate_result = append_event(name, gate_result.model_copy(update={"version": number, "passed": True, **changes}))
    transition = TransitionEvent(
        action="promote",
        from_version=state.champion,
        to_version=number,
        reason="benchmark",
        alias_version=state.champion,
        digest=state.versions[number].digest,
        gate_result_number=gate_result.number,
        override=False,
        withdrawn_count=0,
    )
    append_event(name, transition)
    sync_alias(name)


def get_child_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--versions", type=int, default=200)
    arguments = parser.parse_args()

    original = resolve_version(arguments.model)
    original.download_and_verify()
    name = original.name
    state = ModelState.read(name)
    for version_index in range(len(state.versions), arguments.versions):
        add_version(original, state.get_gate_results(original.number)[-1], version_index)
    state = ModelState.read(name)
    first_record = original.snapshot.frame.iloc[0]
    record_count = len(original.snapshot.frame)
    print(f"{len(state.versions)} versions of {record_count:,} records, {len(state.log.events)} log entries")
    commands = {
        "audit": ["audit", name],
        "audit --against": ["audit", name, "--against", arguments.model],
        "trace, a record in every version": ["trace", first_record["id"]],
        "trace, an image in every version": ["trace", first_record["image_sha256s"][0]],
        "history": ["history", name],
        "verify": ["verify", name],
    }
    for title, command in commands.items():
        seconds = []
        start_cpu_seconds = get_child_cpu_seconds()
        for _ in range(3):
            start_time = time.perf_counter()
            subprocess.run([Path(sys.executable).with_name("diptych"), *command], check=True, stdout=subprocess.DEVNULL)
            seconds.append(time.perf_counter() - start_time)
        cpu_seconds = (get_child_cpu_seconds() - start_cpu_seconds) / len(seconds)
        median_seconds = statistics.median(seconds)
        print(f"{title}: median {median_seconds:.1f} s, first {seconds[0]:.1f} s, {cpu_seconds:.1f} s of CPU")


if __name__ == "__main__":
    main()
