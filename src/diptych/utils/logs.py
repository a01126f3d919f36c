"""The log handler of Diptych's own processes. Library code only calls `logging.getLogger(__name__)`."""

import logging
import os

from diptych.utils.progress import console

# Logger name -> the environment variable from which the library reads its log level on import, and our default.
_DEPENDENCY_LOG_LEVELS = {
    "mlflow": ("MLFLOW_LOGGING_LEVEL", "ERROR"),
    "huggingface_hub": ("HF_HUB_VERBOSITY", "error"),
    "transformers": ("TRANSFORMERS_VERBOSITY", "error"),
}


class _ConsoleHandler(logging.Handler):
    """Prints through the progress console, so that a message does not overwrite a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            console.print(f"{record.levelname}: {self.format(record)}", style="bold red")
        else:
            console.print(self.format(record))


def configure_logging() -> None:
    """Print the package's messages of level INFO and above to stderr, and of its dependencies only errors.

    Only an entry point calls this. A verbosity that the user has set in the environment is kept.
    """
    _silence_dependencies()
    logger = logging.getLogger("diptych")
    logger.setLevel(logging.INFO)
    if not any(isinstance(handler, _ConsoleHandler) for handler in logger.handlers):
        logger.addHandler(_ConsoleHandler())


def _silence_dependencies() -> None:
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    for logger_name, (variable, level) in _DEPENDENCY_LOG_LEVELS.items():
        if variable not in os.environ:
            os.environ[variable] = level
            # The library may have been imported already.
            logging.getLogger(logger_name).setLevel(level.upper())
