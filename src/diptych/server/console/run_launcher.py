"""Runs that the console starts. Each is a `diptych` subprocess, whose progress is read from MLflow."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any, Literal

from starlette.exceptions import HTTPException

from diptych.config.loading import resolve_config
from diptych.errors import InputError
from diptych.orchestration.kfp_client import find_endpoint
from diptych.registry.actor import REQUESTER_VARIABLE
from diptych.server.settings import TOKEN_VARIABLES, ServerSettings

RunTarget = Literal["local", "kubeflow"]

_COMMAND_BY_TARGET = {"local": "run", "kubeflow": "submit"}
_STOP_TIMEOUT_SECONDS = 20
_STDERR_FILENO = 2


class RunLauncher:
    """Starts pipeline runs of one model, one at a time.

    Attributes:
        targets: Where a run can be started. "kubeflow" is included only if an endpoint is configured.
    """

    def __init__(self, model_name: str, settings: ServerSettings) -> None:
        self._model_name = model_name
        self._settings = settings
        self.targets: list[RunTarget] = ["local"]
        if find_endpoint(resolve_config(file=settings.config_file).cluster):
            self.targets.append("kubeflow")
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._last_request: dict[str, Any] = {}

    def start(self, dataset: str, preset: str, target: RunTarget, promote: bool, requester: str | None) -> None:
        """Start a run on `settings.datasets[dataset]`, and return without waiting for it.

        `requester` becomes an author of the new version, and so cannot approve it.

        Raises:
            InputError: `dataset`, `preset` or `target` is not available, or the config file is invalid.
            HTTPException: Status 409, if the previous run is still in progress.
        """
        if dataset not in self._settings.datasets:
            raise InputError(f"Unknown dataset. Available datasets: {', '.join(self._settings.datasets) or 'none'}.")
        if target not in self.targets:
            raise InputError("No Kubeflow endpoint is configured. Set cluster.endpoint in the file given to --config.")
        # Validated here, so that the error reaches the client.
        resolve_config(preset, self._settings.config_file)
        command = self._build_command(dataset, preset, target, promote)
        environment = {name: value for name, value in os.environ.items() if name not in TOKEN_VARIABLES}
        if requester:
            environment[REQUESTER_VARIABLE] = requester
        with self._lock:
            if self._process and self._process.poll() is None:
                raise HTTPException(409, "A run is in progress. Wait for it to finish.")
            # The output can quote paths and dataset cells, so it goes to the server's log and not to the browser.
            self._process = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=_STDERR_FILENO)
            self._last_request = {"dataset": dataset, "preset": preset, "target": target, "promote": promote}

    def get_status(self) -> dict[str, Any] | None:
        """Return the last started run's request and `exit_code` (None while it runs), or None if none was started."""
        with self._lock:
            return {**self._last_request, "exit_code": self._process.poll()} if self._process else None

    def stop(self) -> None:
        """Send SIGINT, so that the run is closed in MLflow and can be resumed. Kill the process after a timeout."""
        if self._process:
            self._process.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_STOP_TIMEOUT_SECONDS)
            self._process.kill()

    def _build_command(self, dataset: str, preset: str, target: RunTarget, promote: bool) -> list[str]:
        # -P keeps the working directory off sys.path, where its files could shadow installed packages.
        command = [sys.executable, "-P", "-c", "from diptych.cli import main; main()", _COMMAND_BY_TARGET[target]]
        command += [f"--name={self._model_name}", f"--preset={preset}"]
        if promote:
            command.append("--promote")
        if self._settings.config_file:
            command.append(f"--config={self._settings.config_file}")
        return [*command, "--", self._settings.datasets[dataset]]
