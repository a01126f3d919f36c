"""Time the public operations against baselines, and print one Markdown table, each row as it finishes.

    python benchmarks/speed.py DATA... [--rows ROW...] [--size toy|small|large] [--work DIRECTORY]

DATA is a directory with manifest.jsonl and its images. `pipeline` runs on each one, and the other rows use the first.
`serving` and `search` use the model that `pipeline` left in --work, or else train one. A row's method is at the top of
its file in rows/.
"""

import argparse
import importlib
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

from timing import build_environment, print_heading

ROWS = ("startup", "metrics", "decoding", "graph", "index", "pipeline", "encoding", "serving", "search")
SIZES = ("toy", "small", "large")


class Options(argparse.Namespace):
    def select_by_size(self, *values):
        """Return the value for --size, given one value for each of `SIZES`."""
        return values[SIZES.index(self.size)]

    def get_state_directory(self, data_directory: Path) -> Path:
        """Return the directory that holds a dataset's home and cache."""
        return self.work / data_directory.name


def run_row(name: str, options: Options) -> None:
    os.environ.update(build_environment(options.get_state_directory(options.data[0])))
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    importlib.import_module("diptych")  # The import disables other libraries' telemetry.
    importlib.import_module(f"rows.{name}").run_benchmark(options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+", type=lambda path: Path(path).resolve())
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--size", choices=SIZES, default="large", help="toy only shows that the rows run")
    parser.add_argument("--work", type=Path, help="keep models and caches here, for a later call")
    parser.add_argument(
        "--stock-share",
        type=float,
        default=1,
        help="the stock pipeline encodes this fraction of its batches, and its time for the rest is extrapolated",
    )
    options = parser.parse_args(namespace=Options())
    if not 0 < options.stock_share <= 1:
        parser.error(f"--stock-share must be in (0, 1], got {options.stock_share}")
    print_heading()
    failed_rows = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        options.work = Path(options.work or temporary_directory).resolve()
        for name in options.rows:
            # One process per row, so that no row inherits another's threads, memory or failure.
            process = multiprocessing.get_context("spawn").Process(target=run_row, args=(name, options))
            process.start()
            process.join()
            if process.exitcode:
                failed_rows.append(name)
    if failed_rows:
        sys.exit(f"These rows failed: {', '.join(failed_rows)}.")


if __name__ == "__main__":
    main()
