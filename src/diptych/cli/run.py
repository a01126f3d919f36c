"""Local pipeline commands: demo, validate, run, ui and clean."""

from typing import Annotated

import typer

import diptych
from diptych.cli.common import AsJson, ConfigFile, Data, Overrides, Preset, Result, print_result
from diptych.cli.formatting.runs import describe_cleanup, describe_demo, describe_run
from diptych.errors import InputError, RefusedError

app = typer.Typer()

NameOption = Annotated[str | None, typer.Option(help="The model's name. By default, the dataset's.")]
PromoteFlag = Annotated[bool, typer.Option("--promote", help="Put the version into production if it passes the gate.")]


@app.command()
def demo(config: ConfigFile = None, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Train both models on generated data, then search with each."""
    from diptych.orchestration.demo import run_demo

    print_result(run_demo(config=config, overrides=overrides), as_json, describe_demo)


@app.command()
def validate(
    data: Data,
    name: Annotated[str | None, typer.Option(help="Apply withdrawals, and measure drift from this champion.")] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    report: Annotated[str | None, typer.Option(metavar="DIR", help="Write the report and the snapshot here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Validate a dataset, and list every invalid row."""
    from diptych.orchestration.validation import run_validation

    validation = run_validation(data, name=name, config=config, overrides=overrides, report=report)
    if as_json or validation.passed:
        print_result(validation.build_summary(), as_json, lambda _: validation.describe())
    if not validation.passed:
        raise InputError(validation.describe())


@app.command()
def run(
    data: Data,
    name: NameOption = None,
    config: ConfigFile = None,
    preset: Preset = "default",
    overrides: Overrides = None,
    promote: PromoteFlag = False,
    runner: Annotated[str, typer.Option(help="process, or docker for one container per step.")] = "process",
    as_json: AsJson = False,
) -> None:
    """Validate, train, evaluate, register and gate. Steps whose inputs are unchanged are reused."""
    summary = diptych.run(
        data, name=name, config=config, preset=preset, overrides=overrides, promote=promote, runner=runner
    )
    print_run_summary(summary, as_json)


@app.command()
def ui(port: Annotated[int, typer.Option(min=1, max=65535)] = 5000) -> None:
    """Serve the MLflow UI for the runs and models in DIPTYCH_HOME."""
    from diptych.orchestration.mlflow_ui import serve_ui

    serve_ui(port)


@app.command()
def clean(
    older_than: Annotated[float, typer.Option(metavar="DAYS", help="Keep everything newer than this.")] = 30,
    name: Annotated[str | None, typer.Option(help="Only this model's runs. Required with a server.")] = None,
    as_json: AsJson = False,
) -> None:
    """Free disk space used by the cache and by old runs that no version references."""
    print_result(diptych.clean(older_than, name=name), as_json, describe_cleanup)


def print_run_summary(summary: Result, as_json: bool) -> None:
    """Print a run's summary. Raises RefusedError if the run requested a promotion that was refused."""
    print_result(summary, as_json, describe_run)
    if summary["refusal"]:
        raise RefusedError(summary["refusal"])
