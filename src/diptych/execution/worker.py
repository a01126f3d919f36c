"""The call of a step's function, and the entry point of each rank under torchrun.

    torchrun ... -m diptych.execution.worker DIRECTORY

DIRECTORY is a local path or an object storage URL that contains invocation.json. Rank 0 writes result.json to it, and a
rank that fails writes failure-RANK.json.
"""

import json
import os
import pkgutil
import sys
import tempfile
import threading
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import fsspec
from pydantic import BaseModel

from diptych.config import Config
from diptych.data import storage
from diptych.execution.artifacts import load_dataset
from diptych.execution.pod import is_kubeflow_pod
from diptych.execution.staging import copy_directory
from diptych.tracking.failures import describe_failure, print_public_traceback
from diptych.training.result import StepResult
from diptych.utils.logs import configure_logging

EXIT_WITH_PARENT = "DIPTYCH_EXIT_WITH_PARENT"
"""If this environment variable is set, a worker exits when its stdin is closed."""

INVOCATION_FILE = "invocation.json"
RESULT_FILE = "result.json"
FAILURE_FILE_PREFIX = "failure-"


class StepInvocation(BaseModel):
    """One serializable call of a `StepSpec.entry_point`.

    `dataset`, `inputs` and `output` are local directories, or URLs after staging for other nodes.
    """

    entry_point: str
    dataset: str
    inputs: dict[str, str]
    config: Config
    output: str
    checkpoint_location: str | None

    def run(self) -> StepResult:
        """Call the entry point in this process. The directories must be local."""
        arguments: dict[str, Any] = {name: Path(path) for name, path in self.inputs.items()}
        if self.checkpoint_location:
            arguments["checkpoint_location"] = self.checkpoint_location
        function = pkgutil.resolve_name(self.entry_point)
        return function(
            dataset=load_dataset(self.dataset), config=self.config, output_directory=Path(self.output), **arguments
        )

    def copy_inputs(self, destination: str) -> Self:
        """Copy the dataset and the inputs below `destination`, and return the invocation that runs there."""
        dataset = copy_directory(self.dataset, f"{destination}/dataset")
        inputs = {name: copy_directory(source, f"{destination}/inputs/{name}") for name, source in self.inputs.items()}
        return self.model_copy(update={"dataset": dataset, "inputs": inputs, "output": f"{destination}/output"})


def main(directory: str) -> None:
    configure_logging()
    if is_kubeflow_pod():
        sys.excepthook = print_public_traceback
    if os.environ.get(EXIT_WITH_PARENT):
        threading.Thread(target=_exit_when_stdin_closes, daemon=True).start()
    rank = int(os.environ["RANK"])
    filesystem, root = fsspec.url_to_fs(directory)
    try:
        invocation = StepInvocation.model_validate_json(filesystem.cat_file(f"{root}/{INVOCATION_FILE}"))
        result = _run_staged(invocation, rank) if storage.is_remote(invocation.output) else invocation.run()
    except Exception as error:
        cause, exit_code = describe_failure(error)
        failure = json.dumps({"cause": cause, "exit_code": exit_code})
        filesystem.pipe_file(f"{root}/{FAILURE_FILE_PREFIX}{rank}.json", failure.encode())
        raise
    if rank == 0:
        result.params["ranks"] = int(os.environ["WORLD_SIZE"])
        filesystem.pipe_file(f"{root}/{RESULT_FILE}", json.dumps(asdict(result)).encode())


def _run_staged(invocation: StepInvocation, rank: int) -> StepResult:
    """Download the inputs, run the step, and on rank 0 upload the output."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        local_invocation = invocation.copy_inputs(temporary_directory)
        Path(local_invocation.output).mkdir()
        result = local_invocation.run()
        if rank == 0:
            copy_directory(local_invocation.output, invocation.output)
    return result


def _exit_when_stdin_closes() -> None:
    """The launcher holds the write end of stdin. If the launcher is killed, nothing else would stop the training."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    main(sys.argv[1])
