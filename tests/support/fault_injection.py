"""Run the CLI in a child process, and optionally send that process a signal at a chosen point."""

import json
import multiprocessing
import os
import signal
import sys
import tempfile
from pathlib import Path

_TIMEOUT_SECONDS = 600

# The fork server imports these once, so that each child process starts quickly.
_PROCESS_CONTEXT = multiprocessing.get_context("forkserver")
_PROCESS_CONTEXT.set_forkserver_preload(
    [
        "diptych.cli",
        "diptych.orchestration.local",
        "diptych.training.steps.train",
        "diptych.training.steps.evaluate",
        "great_expectations",
        "gensim.models",
        "mlflow.store.tracking.sqlalchemy_store",
        "transformers.models.siglip.modeling_siglip",
    ]
)


class FaultInjectedProcess:
    """`diptych ARGUMENTS...` in a child process. After `wait`, it has `exit_code`, `stdout` and `stderr`.

    Args:
        fault_point: When the process receives `signal_number`. A step's name means after the step's work and before its
            run is marked FINISHED. "checkpoint" means after the retrieval model's second checkpoint.
    """

    def __init__(self, *arguments, fault_point=None, signal_number=None):
        self._output_directory = tempfile.TemporaryDirectory()
        arguments = [str(argument) for argument in arguments]
        self._process = _PROCESS_CONTEXT.Process(
            target=_run_cli, args=(arguments, dict(os.environ), self._output_directory.name, fault_point, signal_number)
        )
        self._process.start()

    def wait(self):
        self._process.join(_TIMEOUT_SECONDS)
        self._process.kill()
        self.exit_code = self._process.exitcode
        with self._output_directory as directory:
            self.stdout = Path(directory, "stdout").read_text()
            self.stderr = Path(directory, "stderr").read_text()
        return self

    def parse_json(self):
        assert self.exit_code == 0, self.stderr
        return json.loads(self.stdout)


def _run_cli(arguments, environment, output_directory, fault_point, signal_number):
    from diptych.cli import main
    from diptych.tracking.step_runs import StepRun
    from diptych.training import trainer

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore SIGINT.
    os.environ.clear()
    os.environ.update(environment)
    for file_descriptor, name in (1, "stdout"), (2, "stderr"):
        os.dup2(os.open(f"{output_directory}/{name}", os.O_WRONLY | os.O_CREAT), file_descriptor)
    original_finish = StepRun.finish
    original_save_checkpoint = trainer.save_checkpoint

    def send_signal_and_finish(step):
        if step.name == fault_point:
            os.kill(os.getpid(), signal_number)
        original_finish(step)

    def save_and_signal(location, state_dicts, metadata):
        original_save_checkpoint(location, state_dicts, metadata)
        if location.endswith("/model") and len(metadata["curves"]["val_score"]) == 2:
            os.kill(os.getpid(), signal_number)

    StepRun.finish = send_signal_and_finish
    if fault_point == "checkpoint":
        trainer.CHECKPOINT_INTERVAL_SECONDS = 0
        trainer.save_checkpoint = save_and_signal
    sys.argv = ["diptych", *arguments]
    main()
