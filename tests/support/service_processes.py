"""Starts real servers as child processes, waits until they are ready, and stops them."""

import os
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import requests

STARTUP_TIMEOUT_SECONDS = 180


class Service:
    """A server in its own process group, so that stopping it also stops its workers."""

    def __init__(self, command, health_check, working_directory, environment=None, user=None):
        self.command = list(map(str, command))
        self.health_check = health_check
        self.log_path = working_directory / f"{Path(command[0]).name}.log"
        self.popen_options = {"cwd": working_directory, "env": environment, "user": user, "start_new_session": True}

    def start(self):
        with self.log_path.open("ab") as log_file:
            self.process = subprocess.Popen(self.command, stdout=log_file, stderr=log_file, **self.popen_options)

    def wait_until_ready(self):
        deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        while not self.health_check():
            assert self.process.poll() is None and time.monotonic() < deadline, self.log_path.read_text()[-3000:]
            time.sleep(0.25)

    def stop(self, stop_signal=signal.SIGKILL):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, stop_signal)
        self.process.wait()


class ServiceManager:
    """Creates services and temporary directories that last until `exit_stack` closes."""

    def __init__(self, exit_stack):
        self.exit_stack = exit_stack

    def create_directory(self):
        return Path(self.exit_stack.enter_context(tempfile.TemporaryDirectory()))

    def start_service(self, *arguments, stop_signal=signal.SIGKILL, wait=True, **options):
        """Start `Service(*arguments, **options)` and return it, once it is ready unless `wait` is False."""
        service = Service(*arguments, **options)
        service.start()
        self.exit_stack.callback(service.stop, stop_signal)
        if wait:
            service.wait_until_ready()
        return service


def build_health_check(url):
    """Return a function that reports whether a GET request for `url` succeeds."""

    def is_healthy():
        try:
            return requests.get(url, timeout=2).ok
        except requests.RequestException:
            return False

    return is_healthy
