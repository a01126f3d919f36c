"""Lineage commands: audit, verify, trace and reproduce."""

import json
from pathlib import Path
from typing import Annotated

import typer

import diptych
from diptych.cli.common import AsJson, Model, print_result
from diptych.cli.formatting.audit import describe_audit
from diptych.cli.formatting.lineage import describe_reproduction, describe_trace, describe_verification
from diptych.errors import InputError, IntegrityError
from diptych.utils.files import write_atomically

app = typer.Typer()

SkippedParts = Annotated[list[str] | None, typer.Option(metavar="PART", help="Do not verify runs, encoders or data.")]


@app.command()
def audit(
    model: Model,
    against: Annotated[str | None, typer.Option(metavar="MODEL", help="Show what changed since this one.")] = None,
    record: Annotated[str | None, typer.Option(metavar="ID", help="Show one record, and find its images.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a self-contained audit report.")] = None,
    bom: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a CycloneDX ML-BOM.")] = None,
    snapshot: Annotated[Path | None, typer.Option(metavar="FILE", help="Write ids and hashes as Parquet.")] = None,
    verify: Annotated[bool | None, typer.Option(help="Include the result of `verify`. On with --html.")] = None,
    skip: SkippedParts = None,
    as_json: AsJson = False,
) -> None:
    """Show a version's lineage: runs, data, encoders, settings, code, approvals and promotions."""
    from diptych.lineage.html_report import render_audit_report
    from diptych.registry.model_version import SNAPSHOT_PATH
    from diptych.registry.resolution import resolve_version

    if verify is None:
        verify = html is not None
    result = diptych.audit(model, against=against, record=record, verify=verify, skip=skip or ())
    if html:
        _write_file(html, render_audit_report(result).encode())
    if bom:
        from diptych.lineage.bom import build_ml_bom

        _write_file(bom, json.dumps(build_ml_bom(result), indent=1).encode())
    if snapshot:
        version = resolve_version(f"{result['name']}/{result['version']}")
        _write_file(snapshot, version.fetch_file(SNAPSHOT_PATH).read_bytes())
    print_result(result, as_json, describe_audit)


@app.command()
def verify(
    model: Model,
    head: Annotated[str | None, typer.Option(help="A head from `history --head`, which the log must contain.")] = None,
    skip: SkippedParts = None,
    as_json: AsJson = False,
) -> None:
    """Check the hashes of a version and its lineage. Exits 3, naming each item that is changed, missing or deleted."""
    result = diptych.verify(model, head=head, skip=skip or ())
    print_result(result, as_json, describe_verification)
    raise typer.Exit(0 if result["ok"] else IntegrityError.exit_code)


@app.command()
def trace(
    subject: Annotated[str, typer.Argument(metavar="ID", help="A record's id, a group, an image file or its SHA-256.")],
    as_json: AsJson = False,
) -> None:
    """List every version that was trained, tested or evaluated on ID or indexes it, and its time in production."""
    print_result(diptych.trace(subject), as_json, describe_trace)


@app.command()
def reproduce(model: Model, as_json: AsJson = False) -> None:
    """Retrain a version from its metadata, reusing no step, and compare. Exits 3 if the result differs."""
    result = diptych.reproduce(model)
    print_result(result, as_json, describe_reproduction)
    raise typer.Exit(0 if result["identical"] else IntegrityError.exit_code)


def _write_file(path: Path, content: bytes) -> None:
    try:
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be written: {getattr(error, 'strerror', error)}.") from None
