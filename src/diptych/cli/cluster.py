"""Kubeflow commands: compile, preflight, submit and schedule."""

from typing import Annotated

import typer

import diptych
from diptych.cli.common import AsJson, ConfigFile, Data, ModelName, Overrides, Preset, print_result
from diptych.cli.formatting.runs import describe_preflight, describe_schedule, describe_schedules
from diptych.cli.run import NameOption, PromoteFlag, print_run_summary

app = typer.Typer()
schedule_app = typer.Typer(help="Retrain on a schedule, on Kubeflow.", no_args_is_help=True)
app.add_typer(schedule_app, name="schedule")

JobOption = Annotated[str, typer.Option(help="retrain, or append to add new records to the index without training.")]


@app.command()
def compile(
    out: Annotated[str, typer.Option(metavar="FILE")] = "pipeline.yaml",
    format: Annotated[str, typer.Option(help="spec for KFP's API and interface, or kubernetes for kubectl.")] = "spec",
    config: ConfigFile = None,
    preset: Preset = "default",
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Write the pipeline as YAML, with its pods configured by the `cluster` settings."""
    result = diptych.compile(out, config=config, preset=preset, overrides=overrides, format=format)
    print_result(result, as_json, "Wrote {file}, which runs the image {image}.".format_map)


@app.command()
def submit(
    data: Data,
    name: NameOption = None,
    config: ConfigFile = None,
    preset: Preset = "default",
    overrides: Overrides = None,
    promote: PromoteFlag = False,
    wait: Annotated[bool, typer.Option(help="Wait for the run to finish, and exit with its status.")] = True,
    as_json: AsJson = False,
) -> None:
    """Run the pipeline on Kubeflow."""
    result = diptych.submit(
        data, name=name, config=config, preset=preset, overrides=overrides, promote=promote, wait=wait
    )
    if "steps" in result:
        print_run_summary(result, as_json)
    else:
        print_result(result, as_json, "{name}: {state}. {url}".format_map)


@app.command()
def preflight(
    data: Annotated[str | None, typer.Argument(help="A dataset that the pods must be able to list.")] = None,
    config: ConfigFile = None,
    preset: Preset = "default",
    overrides: Overrides = None,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="For scheduling, pulling and checking.")] = 900,
    as_json: AsJson = False,
) -> None:
    """Check the image, secrets, MLflow, bucket, cache and GPU from inside pods on Kubeflow."""
    result = diptych.preflight(data, config=config, preset=preset, overrides=overrides, timeout_seconds=timeout)
    print_result(result, as_json, describe_preflight)
    if not result["passed"]:
        raise typer.Exit(1)


@schedule_app.command("create")
def create_schedule(
    data: Data,
    cron: Annotated[str, typer.Option(help='Five fields as in crontab, in UTC: "0 2 * * 1".')],
    name: NameOption = None,
    config: ConfigFile = None,
    preset: Preset = "default",
    overrides: Overrides = None,
    promote: PromoteFlag = False,
    job: JobOption = "retrain",
    as_json: AsJson = False,
) -> None:
    """Create a model's schedule, or replace the one that it has."""
    schedule = diptych.schedule(
        "create",
        data,
        name=name,
        cron=cron,
        config=config,
        preset=preset,
        overrides=overrides,
        promote=promote,
        job=job,
    )
    print_result(schedule, as_json, describe_schedule)


@schedule_app.command("list")
def list_schedules(config: ConfigFile = None, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Show every schedule, with its next run times."""
    print_result(diptych.schedule("list", config=config, overrides=overrides), as_json, describe_schedules)


@schedule_app.command("remove", help="Delete a schedule. Its runs and versions stay.")
@schedule_app.command("resume", help="Start a paused schedule again, without backfilling missed runs.")
@schedule_app.command("pause", help="Stop a schedule from starting runs.")
def update_schedule(
    context: typer.Context,
    name: ModelName,
    job: JobOption = "retrain",
    config: ConfigFile = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    # The name under which this function was invoked is the action.
    schedule = diptych.schedule(str(context.info_name), name=name, job=job, config=config, overrides=overrides)
    print_result(schedule, as_json, describe_schedule)
