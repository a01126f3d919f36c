"""`diptych --help`, against importing MLflow. Each is a new process."""

import sys

from timing import print_row, run_command, time_interleaved


def run_benchmark(options):
    functions = {
        "diptych": lambda: run_command(options.work, "diptych", "--help"),
        "mlflow": lambda: run_command(options.work, sys.executable, "-c", "import mlflow"),
    }
    seconds, _ = time_interleaved(functions, options.select_by_size(1, 3, 5))
    print_row("`diptych --help`", seconds["diptych"], "`import mlflow`", seconds["mlflow"], target=5)
