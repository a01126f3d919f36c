"""The commands serve and feedback."""

import os
from typing import Annotated

import typer

import diptych
from diptych.cli.common import AsJson, ConfigFile, Model, print_result
from diptych.cli.formatting.feedback import format_feedback
from diptych.utils.extras import require_extra

app = typer.Typer()


@app.command()
def serve(
    model: Model,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but loopback needs DIPTYCH_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port. 0 selects a free one.")] = 8000,
    shadow: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Repeat each search on this version, and report the agreement.")
    ] = None,
    feedback: Annotated[
        str | None, typer.Option(metavar="DIRECTORY", help="Store relevance judgments here, on disk or in a bucket.")
    ] = None,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A host name by which clients reach the server.")
    ] = None,
    dataset: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=DATA", help="Allow training on a dataset. Needs an operator's token."),
    ] = None,
    config: ConfigFile = None,
    mlflow_url: Annotated[str | None, typer.Option(metavar="URL", help="The MLflow UI's URL, for links.")] = None,
    user_header: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The header in which a proxy with DIPTYCH_OPERATOR_TOKEN names the user."),
    ] = None,
) -> None:
    """Serve the search API and the web console, following promotions and rollbacks."""
    from diptych.server.settings import (
        OPERATOR_TOKEN_VARIABLE,
        OPERATOR_TOKENS_VARIABLE,
        TOKEN_VARIABLE,
        ServerSettings,
        parse_operator_tokens,
    )

    datasets = _parse_datasets(dataset or [])
    if mlflow_url and not mlflow_url.startswith(("http://", "https://")):
        raise typer.BadParameter("it must start with http:// or https://.", param_hint="--mlflow-url")
    settings = ServerSettings(
        host=host,
        shadow_model=shadow or None,
        feedback_directory=feedback or None,
        allowed_hosts=tuple(allow_host or ()),
        token=os.environ.get(TOKEN_VARIABLE) or None,
        operator_token=os.environ.get(OPERATOR_TOKEN_VARIABLE) or None,
        operator_tokens=parse_operator_tokens(os.environ.get(OPERATOR_TOKENS_VARIABLE, "")),
        user_header=user_header,
        datasets=datasets,
        config_file=config,
        mlflow_url=mlflow_url,
    )
    require_extra("serve")
    from diptych.server.app import run_server

    run_server(model, port, settings)


@app.command("feedback")
def export_feedback(
    model: Model,
    out: Annotated[
        str | None, typer.Option(metavar="DIRECTORY", help="Export the relevant pairs as a dataset to a new directory.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Summarize the relevance judgments that `serve --feedback` stored, and export them."""
    print_result(diptych.feedback(model, out), as_json, format_feedback)


def _parse_datasets(entries: list[str]) -> dict[str, str]:
    datasets: dict[str, str] = {}
    for entry in entries:
        name, _, source = entry.partition("=")
        if not name or not source or name in datasets:
            raise typer.BadParameter(f"{entry!r} must be NAME=DATA, with a unique NAME.", param_hint="--dataset")
        datasets[name] = source
    return datasets
