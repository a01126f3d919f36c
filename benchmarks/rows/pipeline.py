"""`diptych run` from an empty cache, again unchanged, and with 5% new records, against stock_pipeline.py.

Every 21st record is withheld until the third run. With KFP's cache off, the stock pipeline does all its work whatever
has changed, so it runs once, on the smaller data. The encoders are already downloaded. The small size takes
about 120 of the records.
"""

import json
import shutil
import sys
from pathlib import Path

from timing import print_row, run_command, time_call

from diptych.config import Config
from diptych.encoders.sources import resolve_checkpoints

MODEL_NAME = "benchmark"


def run_benchmark(options):
    resolve_checkpoints(Config(), "report")
    for data_directory in options.data:
        directory = options.get_state_directory(data_directory)
        shutil.rmtree(directory, ignore_errors=True)
        record_count = _copy_dataset(options, data_directory, withhold=True)
        cold_run = _time_pipeline_run(directory)
        unchanged_run = _time_pipeline_run(directory)
        script = Path(__file__).parents[1] / "stock_pipeline.py"
        arguments = (directory / "data", directory / "stock", options.stock_share)
        measured_seconds, output = time_call(run_command, directory, sys.executable, script, *arguments)
        shutil.rmtree(directory / "stock")
        extrapolated_seconds = float(output.split()[-1])
        baseline_name = "stock pipeline"
        if extrapolated_seconds:
            baseline_name += f" ({measured_seconds:.0f} s run, {extrapolated_seconds:.0f} s extrapolated)"
        added_count = _copy_dataset(options, data_directory, withhold=False) - record_count
        for title, (seconds, summary), target in (
            (f"Cold run, {data_directory.name}, {record_count:,} records", cold_run, 3),
            (f"Retrain with {added_count} new records, {data_directory.name}", _time_pipeline_run(directory), 12),
            (f"Rerun unchanged, {data_directory.name}", unchanged_run, 40),
        ):
            steps = [f"{step['name']} {step['seconds']:.0f} s" for step in summary["steps"] if step["seconds"] >= 2]
            print_row(title, seconds, baseline_name, measured_seconds + extrapolated_seconds, target, ", ".join(steps))


def get_or_train_version(options):
    """Return the first dataset's latest version and its records. Train it if `run_benchmark` has not."""
    from diptych.data.readers.loader import read_dataset
    from diptych.registry.resolution import resolve_version

    directory = options.get_state_directory(options.data[0])
    if not (directory / "run.json").exists():
        _copy_dataset(options, options.data[0], withhold=False)
        _time_pipeline_run(directory)
    return resolve_version(f"{MODEL_NAME}@challenger"), read_dataset(directory / "data", Config().data).records


def _copy_dataset(options, data_directory, withhold):
    """Copy the dataset, without every 21st record if `withhold` is true. Return the copy's record count."""
    destination = options.get_state_directory(data_directory) / "data"
    if not destination.exists():
        shutil.copytree(data_directory, destination, copy_function=shutil.copyfile)
    lines = (data_directory / "manifest.jsonl").read_bytes().splitlines()
    lines = lines[:: max(1, len(lines) // options.select_by_size(42, 120, len(lines)))]
    if withhold:
        lines = [line for line_number, line in enumerate(lines, 1) if line_number % 21]
    (destination / "manifest.jsonl").write_bytes(b"\n".join(lines))
    return len(lines)


def _time_pipeline_run(directory):
    command = ["diptych", "run", directory / "data", "--name", MODEL_NAME, "--json"]
    seconds, output = time_call(run_command, directory, *command)
    (directory / "run.json").write_text(output)
    print(f"diptych run on {directory.name}: {seconds:.1f} s", file=sys.stderr)
    return seconds, json.loads(output)
