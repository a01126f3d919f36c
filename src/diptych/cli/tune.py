"""The tune command."""

import json
from typing import Annotated

import typer

import diptych
from diptych.cli.common import AsJson, ConfigFile, Data, Overrides, Preset, Result, print_result

app = typer.Typer()


@app.command()
def tune(
    data: Data,
    trials: Annotated[int, typer.Option(help="The number of models to train.")] = 20,
    name: Annotated[str | None, typer.Option(help="The model whose withdrawals apply.")] = None,
    config: ConfigFile = None,
    preset: Preset = "default",
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Search for hyperparameters on the validation split. Nothing is registered."""
    result = diptych.tune(data, trials=trials, name=name, config=config, preset=preset, overrides=overrides)
    print_result(result, as_json, _describe_tuning)


def _describe_tuning(result: Result) -> str:
    """Format the result as a config file. JSON is valid YAML."""
    return (
        f"# Validation {result['metric']}: {result['best_score']:.3f} in trial {result['best_trial']}, "
        f"and {result['trials'][0]['score']:.3f} with the unchanged config. best_config:\n"
        f"{json.dumps(result['best_config'], indent=2, ensure_ascii=False)}"
    )
