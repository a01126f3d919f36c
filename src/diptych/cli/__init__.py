"""The `diptych` command. Commands import the library inside their bodies, so that `--help` stays fast."""

import atexit
import gc
import sys

import typer

from diptych.cli import audit, cluster, promote, purge, run, search, serve, tune
from diptych.errors import DiptychError
from diptych.utils.logs import configure_logging
from diptych.utils.paths import get_home_directory

app = typer.Typer(
    help="Retrain, gate, serve and audit image-text retrieval models.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    # Pretty tracebacks can print locals, which hold patient data.
    pretty_exceptions_enable=False,
)
for command_module in (run, tune, search, promote, purge, audit, serve, cluster):
    app.add_typer(command_module.app)


@app.callback()
def _close_abandoned_runs() -> None:
    # Closing a run imports MLflow, which is slow, so check for lock files first. Usually there are none.
    if any(get_home_directory().glob("runs/*/lease.json")):
        from diptych.tracking.run_locks import close_abandoned_runs

        close_abandoned_runs()


def main() -> None:
    """Run the command in `sys.argv`. A DiptychError is printed without a traceback and sets the exit code."""
    # The dependencies allocate about a million long-lived objects. Scanning them in garbage collections, during the
    # imports and again at exit, takes seconds.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    configure_logging()
    try:
        app()
    except Exception as error:
        from diptych.tracking.failures import translate_error

        translated_error = translate_error(error)
        if not isinstance(translated_error, DiptychError):
            raise
        print(translated_error, file=sys.stderr)
        sys.exit(translated_error.exit_code)
