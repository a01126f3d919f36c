"""KFP's local orchestrator, with a custom task runner.

KFP's SubprocessRunner repeats every import at each step and rewrites "python3" in any path. Its DockerRunner can report
a failed step as a success. This is the only module that uses KFP's private names.
"""

import importlib
import json
import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

from kfp import local
from kfp.dsl.executor import Executor
from kfp.local import logging_utils, pipeline_orchestrator, placeholder_utils, subprocess_task_handler, task_dispatcher
from kfp.local.orchestrator import enhanced_dag_orchestrator
from kfp.local.status import Status

from diptych.tracking.client import ServerUnavailableError

TaskRunner = Callable[[list[str]], None]
"""Runs one task's command, and raises if it fails."""

# The orchestrator keeps its configuration in module globals.
_ORCHESTRATOR_LOCK = threading.Lock()
_SILENT_LOGGER = logging.Logger("silent", logging.CRITICAL)


def run_task_in_process(command: list[str]) -> None:
    """Call the component that a task's `command` names, in this process."""
    component_name = command[command.index("--function_to_execute") + 1]
    executor_input = json.loads(command[command.index("--executor_input") + 1])
    component = getattr(importlib.import_module(f"diptych.components.{component_name}"), component_name)
    Executor(executor_input, component, artifact_previews=False).execute()


def execute_pipeline(
    pipeline: Any, arguments: dict[str, Any], job_id: str, pipeline_root: Path, run_task: TaskRunner
) -> None:
    """Run every task with `run_task`, including the exit handler, then raise the first failed task's error."""
    errors: list[BaseException] = []

    class TaskHandler:
        def __init__(self, full_command: list[str], **_: Any) -> None:
            self.command = full_command

        def run(self) -> Status:
            # The exit handler would only wait for the same server until another timeout.
            if errors and isinstance(errors[0], ServerUnavailableError):
                return Status.FAILURE
            try:
                run_task(self.command)
            except BaseException as error:
                errors.append(error)
                return Status.FAILURE
            return Status.SUCCESS

    replacements = [
        (subprocess_task_handler, "SubprocessTaskHandler", TaskHandler),
        # KFP generates its id with the global random generator, so seeding that generator would repeat ids.
        (placeholder_utils, "make_random_id", lambda: job_id),
        (logging_utils, "local_logger_context", nullcontext),
        (logging_utils, "indented_print", nullcontext),
        (logging_utils, "print_horizontal_line", lambda: None),
        (pipeline_orchestrator, "logging", _SILENT_LOGGER),
        (enhanced_dag_orchestrator, "logging", _SILENT_LOGGER),
        (task_dispatcher, "logging", _SILENT_LOGGER),
    ]
    with _ORCHESTRATOR_LOCK, redirect_stdout(sys.stderr), ExitStack() as stack:
        for module, name, value in replacements:
            stack.enter_context(_replace_attribute(module, name, value))
        # KFP deletes its workspace after a run, so it gets an unused directory.
        workspace_root = str(pipeline_root / "workspace")
        local.init(local.SubprocessRunner(use_venv=False), str(pipeline_root), workspace_root=workspace_root)
        try:
            pipeline_orchestrator.run_local_pipeline(pipeline.pipeline_spec, arguments)
        except RuntimeError:
            if not errors:
                raise
    if errors:
        raise errors[0]


@contextmanager
def _replace_attribute(module: ModuleType, name: str, value: object) -> Iterator[None]:
    original = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, original)
