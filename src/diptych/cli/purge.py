"""Erasure commands: withdrawals and purge."""

import typer

import diptych
from diptych.cli.common import AsJson, print_result
from diptych.cli.formatting.purge import describe_purge, describe_withdrawals
from diptych.errors import DiptychError

app = typer.Typer()


@app.command()
def withdrawals(as_json: AsJson = False) -> None:
    """List each withdrawal, and what is outstanding: versions to retire, and data to purge."""
    result = diptych.withdrawals()
    print_result(result, as_json, describe_withdrawals)
    raise typer.Exit(DiptychError.exit_code if result["errors"] else 0)


@app.command()
def purge(as_json: AsJson = False) -> None:
    """Erase withdrawn records' data from MLflow, DIPTYCH_HOME, the cache and the archive. This cannot be undone."""
    result = diptych.purge()
    print_result(result, as_json, describe_purge)
    raise typer.Exit(DiptychError.exit_code if result["errors"] else 0)
