"""Release commands: policy, approve, promote, rollback, gate, history, retire, withdraw and sign."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import typer

import diptych
from diptych.cli.common import AsJson, ModelName, Result, print_result
from diptych.cli.formatting.lineage import describe_history, describe_withdrawal
from diptych.cli.formatting.promotion import (
    describe_approval,
    describe_policy,
    describe_retirement,
    describe_transition,
)
from diptych.errors import InputError, RefusedError
from diptych.utils.terminal import join_escaped_lines

app = typer.Typer()

VersionNumber = Annotated[int, typer.Argument(min=1, max=10**9, help="The version's number.")]
Reason = Annotated[str, typer.Option(help="The reason. It is stored in MLflow, so include no personal data.")]
RepairAlias = Annotated[
    bool, typer.Option("--repair-alias", help="Proceed although @champion was changed outside Diptych.")
]


@app.command()
def policy(
    name: ModelName,
    approvals: Annotated[int | None, typer.Option(metavar="N", help="Require N approvals for a promotion.")] = None,
    exempt_reindex: Annotated[
        bool | None,
        typer.Option(help="Require none for a version that has the champion's weights and passes the gate."),
    ] = None,
    reason: Reason = "",
    as_json: AsJson = False,
) -> None:
    """Show or set the approval policy. A weaker policy applies once N other users have requested it too."""
    result = diptych.policy(name, approvals=approvals, exempt_reindex=exempt_reindex, reason=reason)
    print_result(result, as_json, describe_policy)


@app.command()
def approve(name: ModelName, version: VersionNumber, reason: Reason, as_json: AsJson = False) -> None:
    """Approve another user's version for promotion over the current champion. It promotes nothing."""
    _apply_transition(lambda: diptych.approve(name, version, reason=reason), as_json, describe_approval)


@app.command()
def promote(
    name: ModelName,
    version: VersionNumber,
    reason: Reason = "",
    override: Annotated[
        bool,
        typer.Option("--override", help="Promote despite the gate, withdrawals or retired weights. Needs --reason."),
    ] = False,
    repair_alias: RepairAlias = False,
    as_json: AsJson = False,
) -> None:
    """Put a version into production, if the gate passes it against the current champion and it has its approvals."""
    _apply_transition(
        lambda: diptych.promote(name, version, reason=reason, override=override, repair_alias=repair_alias),
        as_json,
        describe_transition,
    )


@app.command()
def rollback(
    name: ModelName,
    to: Annotated[int | None, typer.Option(min=1, metavar="VERSION", help="The former champion to restore.")] = None,
    reason: Reason = "",
    repair_alias: RepairAlias = False,
    as_json: AsJson = False,
) -> None:
    """Restore the previous champion, with its index."""
    _apply_transition(
        lambda: diptych.rollback(name, to=to, reason=reason, repair_alias=repair_alias), as_json, describe_transition
    )


@app.command()
def gate(
    name: ModelName,
    version: VersionNumber,
    data: Annotated[str | None, typer.Argument(help="A dataset. The default is the version's own.")] = None,
    reference: Annotated[str | None, typer.Option(metavar="DATA", help="Compare on this reference set.")] = None,
    as_json: AsJson = False,
) -> None:
    """Compare a version with the current champion, and record the gate result. It promotes nothing."""
    print_result(diptych.gate(name, version, data, reference=reference), as_json, lambda result: result["summary"])


@app.command()
def history(
    name: ModelName,
    at: Annotated[str | None, typer.Option(metavar="TIME", help="As of this time: 2027-03-31T14:05Z.")] = None,
    head: Annotated[bool, typer.Option("--head", help="Print only the head, to keep for `verify --head`.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show who put which version into production, when and why."""
    print_result(diptych.history(name, at), as_json, (lambda result: result["head"]) if head else describe_history)


@app.command()
def retire(
    name: ModelName,
    version: VersionNumber,
    reason: Reason = "",
    vacate: Annotated[bool, typer.Option("--vacate", help="Retire the champion itself, and leave none.")] = False,
    same_weights: Annotated[bool, typer.Option("--same-weights", help="Retire its reindexes and appends too.")] = False,
    as_json: AsJson = False,
) -> None:
    """Exclude a version from production permanently, with its aliases and its classifier."""
    _apply_transition(
        lambda: diptych.retire(name, version, reason=reason, vacate=vacate, same_weights=same_weights),
        as_json,
        describe_retirement,
    )


@app.command()
def withdraw(
    subject: Annotated[str, typer.Argument(metavar="ID", help="A record's id, or a group such as a patient.")],
    record: Annotated[bool, typer.Option("--record", help="ID is a record's id.")] = False,
    group: Annotated[bool, typer.Option("--group", help="ID is a group.")] = False,
    name: Annotated[str | None, typer.Option(help="The model in which to look up ID.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Withdraw ID although no version has it.")] = False,
    reason: Reason = "",
    as_json: AsJson = False,
) -> None:
    """Exclude a record or a group from all later runs, indexes and searches. This cannot be undone."""
    if record and group:
        raise InputError("Give --record or --group, not both.")
    kind: Literal["record", "group"] | None = None
    if record or group:
        kind = "record" if record else "group"
    print_result(
        diptych.withdraw(subject, kind=kind, reason=reason, name=name, force=force), as_json, describe_withdrawal
    )


@app.command()
def sign(reason: Reason = "", as_json: AsJson = False) -> None:
    """Sign the registry's event logs in their current state, to adopt a signing key or to rotate it."""
    print_result(diptych.sign(reason), as_json, _describe_signing)


def _describe_signing(result: Result) -> str:
    return join_escaped_lines(f"Signed the logs of: {', '.join(result['endorsed']) or 'none (all were signed)'}.")


def _apply_transition(transition: Callable[[], Result], as_json: bool, describe: Callable[[Any], str]) -> None:
    """Call `transition` and print its result. With `as_json`, a refusal is printed as JSON too, and re-raised."""
    try:
        print_result(transition(), as_json, describe)
    except RefusedError as error:
        if as_json:
            print_result({"promoted": False, "changed": False, "refusal": str(error)}, as_json, str)
        raise
