"""Commands that use a registered model: search, match, embed, evaluate, inspect and reindex."""

import re
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand

import diptych
from diptych.cli.common import AsJson, Data, Model, print_result
from diptych.cli.formatting.inspection import describe_inspection
from diptych.cli.formatting.search import (
    describe_embed,
    describe_evaluation,
    describe_match,
    describe_reindex,
    describe_search,
)

app = typer.Typer()

Texts = Annotated[
    list[str] | None, typer.Option("--text", metavar="TEXT...", help="A report or caption, or steps in order.")
]
Title = Annotated[str | None, typer.Option(help="The text's title.")]
Images = Annotated[list[str] | None, typer.Option("--image", metavar="FILE...", help="One record's images, in order.")]
Explain = Annotated[bool, typer.Option("--explain", help="Show the predicted classes or ingredients.")]
DataOverrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override how DATA is read: data.encoding=gb18030."),
]


_OPTION_PATTERN = re.compile(r"--[\w-]*(=.*)?|-[a-zA-Z]\d*", re.DOTALL)
_MULTI_VALUE_OPTIONS = ("--text", "--image")


class MultiValueCommand(TyperCommand):
    """Expands `--text A B` to `--text A --text B`, and likewise `--image`. Click has no variadic options."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        value_options = {name for param in self.params if not getattr(param, "is_flag", True) for name in param.opts}
        expanded_args: list[str] = []
        current_option = ""
        last_inserted_index = None
        has_model_argument = False
        remaining_args = iter(args)
        for argument in remaining_args:
            if _OPTION_PATTERN.fullmatch(argument):
                current_option = argument.partition("=")[0]
                expanded_args.append(argument)
                if argument in value_options:
                    expanded_args.extend(islice(remaining_args, 1))
            elif current_option in _MULTI_VALUE_OPTIONS:
                last_inserted_index = len(expanded_args)
                expanded_args += [current_option, argument]
            else:
                has_model_argument = True
                expanded_args.append(argument)
        if not has_model_argument and last_inserted_index is not None:
            # In `search --text A MODEL`, the last value is the positional argument.
            del expanded_args[last_inserted_index]
        return super().parse_args(ctx, expanded_args)


@app.command(cls=MultiValueCommand)
def search(
    model: Model,
    text: Texts = None,
    title: Title = None,
    image: Images = None,
    record_id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="Find the records that are most like this indexed one.")
    ] = None,
    target: Annotated[
        Literal["images", "texts"] | None,
        typer.Option(help="The modality to search. By default the other one, and images for --id."),
    ] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="FILTER", help="A metadata filter: site=A, site=A,B, site!=C or 'age>=40'. Repeatable."),
    ] = None,
    k: Annotated[int, typer.Option("-k", min=1, metavar="N", help="The number of results.")] = 10,
    offset: Annotated[int, typer.Option(min=0, metavar="N", help="The number of results to skip.")] = 0,
    explain: Explain = False,
    label: Annotated[
        list[str] | None, typer.Option(help="Only records with this label. Repeat for any of several.")
    ] = None,
    max_distance: Annotated[float | None, typer.Option(help="Drop results with a larger distance.")] = None,
    content: Annotated[bool, typer.Option(help="Show each hit's text and images, read from the dataset.")] = True,
    as_json: AsJson = False,
) -> None:
    """Find images for a text, texts for images, or similar records."""
    if sum(map(bool, (text, image, record_id))) != 1:
        raise typer.BadParameter(
            "give either --text or --image, or else --id. To compare a text with images, use `diptych match`."
        )
    retriever = diptych.load(model)
    query_text = _unwrap_single_text(text) if text else None
    options: dict[str, Any] = {"where": where, "target": target, "id": record_id, "offset": offset}
    result = retriever.search(query_text, title, image, k, explain, label, max_distance, content, **options)
    print_result(result, as_json, partial(describe_search, offset=offset))


@app.command(cls=MultiValueCommand)
def match(
    model: Model,
    text: Texts = None,
    image: Images = None,
    title: Title = None,
    explain: Explain = False,
    as_json: AsJson = False,
) -> None:
    """Decide whether a text and images belong together."""
    if not (text and image):
        raise typer.BadParameter("give both --text and --image.")
    print_result(diptych.load(model).match(_unwrap_single_text(text), image, title, explain), as_json, describe_match)


@app.command()
def embed(
    model: Model,
    data: Data,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The directory for images.parquet and texts.parquet.")],
    overrides: DataOverrides = None,
    as_json: AsJson = False,
) -> None:
    """Write the embeddings of a dataset's images and texts."""
    print_result(diptych.embed(model, data, out, reading=_parse_data_overrides(overrides)), as_json, describe_embed)


@app.command()
def evaluate(model: Model, data: Data, overrides: DataOverrides = None, as_json: AsJson = False) -> None:
    """Evaluate a model on a dataset, excluding the records that it was fitted on."""
    print_result(diptych.evaluate(model, data, reading=_parse_data_overrides(overrides)), as_json, describe_evaluation)


@app.command()
def inspect(
    model: Model,
    data: Annotated[str | None, typer.Argument(help="A dataset. By default the version's own, from its index.")] = None,
    count: Annotated[int, typer.Option(min=1, metavar="N", help="The number of queries to list.")] = 20,
    overrides: DataOverrides = None,
    as_json: AsJson = False,
) -> None:
    """List a model's worst queries, its confusions, and the labels that are probably wrong."""
    result = diptych.inspect(model, data, count=count, reading=_parse_data_overrides(overrides))
    print_result(result, as_json, partial(describe_inspection, count=count))


@app.command()
def reindex(
    model: Model,
    data: Data,
    append: Annotated[
        bool, typer.Option("--append", help="Add or update the records of DATA, and keep the other indexed records.")
    ] = False,
    overrides: DataOverrides = None,
    as_json: AsJson = False,
) -> None:
    """Register the same model with an index of another dataset, without training."""
    result = diptych.reindex(model, data, append=append, reading=_parse_data_overrides(overrides))
    print_result(result, as_json, describe_reindex)


def _unwrap_single_text(values: list[str]) -> str | list[str]:
    """Return a single value as a string, which the procedure model splits into steps. Several values are steps."""
    return values[0] if len(values) == 1 else values


def _parse_data_overrides(overrides: list[str] | None) -> dict[str, Any] | None:
    if not overrides:
        return None
    from diptych.config.loading import resolve_config

    if not all(override.strip().startswith("data.") for override in overrides):
        raise typer.BadParameter("only data.* settings apply to a model that is already trained.", param_hint="--set")
    return resolve_config(overrides=overrides).data.model_dump(exclude_unset=True)
