"""Options and output helpers that several commands share."""

import json
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import typer

Result = Mapping[str, Any]
"""The return value of a public function, which `--json` prints."""

Data = Annotated[str, typer.Argument(help="A manifest, or a directory that holds one, on disk or in object storage.")]
Model = Annotated[str, typer.Argument(help="NAME (its champion), NAME@alias or NAME/VERSION.")]
ModelName = Annotated[str, typer.Argument(help="The model's name.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
ConfigFile = Annotated[str | None, typer.Option("--config", metavar="FILE", help="A YAML file of settings.")]
Preset = Annotated[str, typer.Option(help="default, classic, small or tuned.")]
Overrides = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override one setting.")]


def print_result(result: Any, as_json: bool, describe: Callable[[Any], str]) -> None:
    """Print `result` to stdout: as one JSON document if `as_json`, and otherwise as `describe(result)`."""
    typer.echo(json.dumps(result, ensure_ascii=False, allow_nan=False) if as_json else describe(result))
