"""Timing, subprocess and table helpers that the benchmarks share."""

import os
import platform
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any


def print_heading(device_description: str = "") -> None:
    print(f"{device_description}{describe_hardware()}\n")
    print(f"| Work | Diptych | Beside | Peer | Ratio | Target | Notes |\n{'|---' * 7}|", flush=True)


def print_row(title, diptych_seconds, baseline_name, baseline_seconds, target=None, notes="", item_count=None) -> None:
    """Print one table row. `target` is the required speedup. With `item_count`, durations are shown as rates."""

    def format_duration(seconds):
        if item_count:
            return f"{item_count / seconds:,.1f}/s"
        return f"{seconds:,.1f} s" if seconds >= 2 else f"{1000 * seconds:,.0f} ms"

    speedup = baseline_seconds / diptych_seconds
    target_cell = "" if target is None else f"{target:g}x, {'met' if speedup >= target else 'short'}"
    durations = f"{format_duration(diptych_seconds)} | {baseline_name} | {format_duration(baseline_seconds)}"
    print(f"| {title} | {durations} | {speedup:.1f}x | {target_cell} | {notes} |", flush=True)


def describe_hardware() -> str:
    cpu_name = platform.processor() or platform.machine()
    cpuinfo = Path("/proc/cpuinfo")
    if cpuinfo.exists() and (match := re.search(r"model name\s*: (.*)", cpuinfo.read_text())):
        cpu_name = match[1]
    threads = f", OMP_NUM_THREADS={os.environ['OMP_NUM_THREADS']}" if "OMP_NUM_THREADS" in os.environ else ""
    return f"{cpu_name}, {os.cpu_count()} cores{threads}. Load average at the start: {os.getloadavg()[0]:.1f}."


def time_call(function: Callable, *arguments):
    """Return the call's duration in seconds, and its result."""
    start_time = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start_time, result


def time_interleaved(functions: Mapping[Any, Callable], round_count: int) -> tuple[dict, dict]:
    """Return each function's median seconds and last result. Calls are interleaved, so system load affects all."""
    rounds = [{name: time_call(function) for name, function in functions.items()} for _ in range(round_count)]
    seconds = {name: statistics.median(timings[name][0] for timings in rounds) for name in functions}
    return seconds, {name: result for name, (_, result) in rounds[-1].items()}


def build_environment(state_directory: Path) -> dict[str, str]:
    """Return the environment for commands of this Python installation, with home and cache in `state_directory`."""
    inherited = {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"}
    return inherited | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "DIPTYCH_HOME": str(state_directory / "home"),
        "DIPTYCH_CACHE": str(state_directory / "cache"),
        "MLFLOW_DISABLE_TELEMETRY": "true",
    }


def run_command(state_directory: Path, *arguments) -> str:
    """Run a command and return its stdout. Raises RuntimeError if its exit code is not 0."""
    environment = build_environment(state_directory)
    process = subprocess.run(list(map(str, arguments)), env=environment, capture_output=True, text=True, check=False)
    if process.returncode:
        output = process.stdout[-3000:] + process.stderr[-3000:]
        raise RuntimeError(f"{arguments[0]} {arguments[1]} exited with code {process.returncode}:\n{output}")
    return process.stdout
