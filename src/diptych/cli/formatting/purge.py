"""Text output of the withdrawals and purge commands."""

from collections import Counter
from collections.abc import Iterator

from diptych.lineage.results import PurgeResult, PurgeTarget, WithdrawalsResult
from diptych.utils.terminal import join_escaped_lines


def describe_withdrawals(result: WithdrawalsResult) -> str:
    """Format each withdrawal with its outstanding work, then the overall status."""
    lines = []
    for withdrawal in result["withdrawals"]:
        subject = f"record {withdrawal['record']!r}" if withdrawal["record"] else _describe_kind(withdrawal["kind"])
        reason = f": {withdrawal['reason']}" if withdrawal["reason"] else ""
        lines.append(f"{withdrawal['at'][:10]} {subject}, withdrawn by {withdrawal['by']}{reason}")
        if withdrawal["versions_to_retire"]:
            lines.append(f"  to retire: {', '.join(withdrawal['versions_to_retire'])}")
        if withdrawal["data_to_purge"]:
            lines.append(f"  to purge: {_format_counts_by_store(withdrawal['data_to_purge'])}")
        if withdrawal["complete"]:
            lines.append("  complete")
    return join_escaped_lines(*lines, *_describe_status(result))


def describe_purge(result: PurgeResult) -> str:
    """Format what a purge erased and what it cannot erase, then the overall status."""
    if not result["withdrawals"]:
        return join_escaped_lines(*_describe_status(result))
    erased = f"Purged: {_format_counts_by_store(result['purged'])}." if result["purged"] else "Nothing was purged."
    limitations = (f"  {limitation}" for limitation in result["not_recallable"])
    return join_escaped_lines(erased, "A purge cannot erase:", *limitations, *_describe_status(result))


def _describe_status(result: WithdrawalsResult) -> Iterator[str]:
    if result["complete"]:
        yield "Every withdrawal is complete." if result["withdrawals"] else "Nothing has been withdrawn."
        return
    yield "NOT COMPLETE. Outstanding:"
    yield from (f"  FAILED {error}" for error in result["errors"])
    if result["versions_to_retire"]:
        yield (
            f"  The weights of {', '.join(result['versions_to_retire'])} hold data of withdrawn records. Retrain, "
            "promote, retire each with `diptych retire NAME VERSION`, then run `diptych purge`."
        )
    if result["runs_in_progress"]:
        yield (
            f"  Runs in progress: {', '.join(result['runs_in_progress'])}. Run `diptych purge` after they end. "
            "Delete one in MLflow if its process has exited."
        )
    if result["data_to_purge"]:
        yield f"  For `diptych purge`: {_format_counts_by_store(result['data_to_purge'])}."


def _describe_kind(kind: str) -> str:
    return "a record or group" if kind == "either" else f"a {kind}"


def _format_counts_by_store(erasures: list[PurgeTarget]) -> str:
    counts = Counter(erasure["store"].replace("_", " ") for erasure in erasures)
    return ", ".join(f"{store} ({count})" for store, count in counts.items())
