"""Text output of the history, trace, withdraw, verify and reproduce commands."""

from collections.abc import Iterable, Iterator

from diptych.cli.common import Result
from diptych.cli.formatting.promotion import describe_policy_terms
from diptych.lineage.results import (
    Finding,
    HistoryResult,
    TraceResult,
    UsageSummary,
    VerificationResult,
    WithdrawResult,
)
from diptych.utils.terminal import join_escaped_lines

_MAX_LISTED_ITEMS = 10
_KIND_DESCRIPTIONS = {"record": "The record", "group": "The group", "either": "Any record or group"}


def describe_history(result: HistoryResult) -> str:
    """Format one line per log entry, followed by the champion."""
    lines = []
    for entry in result["entries"]:
        if description := describe_log_entry(entry):
            lines.append(f"{entry['number']:>4}  {format_timestamp(entry['at'])}  {entry['by']}  {description}")
    time_clause = f"at {format_timestamp(result['at'])}" if result["at"] else "now"
    champion = f"version {result['champion']}" if result["champion"] else "none"
    return join_escaped_lines(*lines, f"Champion of {result['name']} {time_clause}: {champion}")


def describe_trace(result: TraceResult) -> str:
    """Format the versions that used the subject, followed by its withdrawals."""
    lines = list(_describe_usages(result)) or [f"No version that could be searched used {result['id']!r}."]
    for usage in result["feedback"]:
        lines.append(f"feedback on {usage['name']} in {usage['location']}: {usage['items']:,} judgments or queries")
    for withdrawal in result["withdrawn"]:
        reason = f": {withdrawal['reason']}" if withdrawal["reason"] else ""
        lines.append(f"WITHDRAWN {format_timestamp(withdrawal['at'])} by {withdrawal['by']}{reason}")
    return join_escaped_lines(*lines, *_describe_unsearched(result))


def describe_withdrawal(result: WithdrawResult) -> str:
    """Format a new withdrawal, with the versions that used its subject."""
    subject = f"{_KIND_DESCRIPTIONS[result['kind']]} {result['id']!r}"
    lines = [f"{subject} is withdrawn: runs, indexes and searches leave it out from now on."]
    if not result["versions"]:
        lines.append("No version has used it, so it is matched by this id only, not by content.")
    if any({"trained", "validated"} & set(version["roles"]) for version in result["versions"]):
        lines.append("Weights that were fitted on it still reflect it. Retrain, promote, then retire those versions.")
    return join_escaped_lines(*lines, *_describe_usages(result), *_describe_unsearched(result))


def describe_verification(result: VerificationResult) -> str:
    """Format the problems and the notes, followed by the overall status."""
    version = f"{result['name']}/{result['version']}" if result["name"] else result["model"]
    checked_parts = list(result["checked"])
    if result["signature_checked"]:
        checked_parts.append("signature")
    status = f"is intact. Checked: {', '.join(checked_parts)}." if result["ok"] else "is NOT as it was recorded."
    problems = _describe_findings("FAIL", result["problems"])
    notes = _describe_findings("note", result["notes"])
    return join_escaped_lines(*problems, *notes, f"{version} {status}")


def describe_reproduction(result: Result) -> str:
    """Format whether a rerun produced identical files, followed by the notes and the differences."""
    status = "The rerun gave the same files." if result["identical"] else "The rerun did NOT give the same files."
    return join_escaped_lines(status, *(f"  {line}" for line in result["notes"] + result["differences"]))


def describe_log_entry(entry: Result) -> str | None:
    """Format an entry of a model's log as it is stored. Return None for internal events, such as uploads."""
    match entry["event"]:
        case "register":
            description = f"registered version {entry['version']}"
        case "verdict":
            description = _describe_gate_entry(entry)
        case "evaluate":
            score = "undefined" if entry["value"] is None else f"{entry['value']:.3f}"
            description = (
                f"evaluated version {entry['version']} on {entry['records']:,} records: {entry['metric']} {score} "
                f"(run {entry['run_id']})"
            )
        case "policy":
            description = f"requested the policy of {describe_policy_terms(entry)}"
        case "approve":
            description = f"approved version {entry['version']} (against champion {entry['champion'] or 'none'})"
        case "move":
            description = _describe_transition_entry(entry)
        case "retire":
            description = f"retired version {entry['version']}"
        case "repair":
            description = f"moved the alias from {entry['alias'] or 'none'} back to {entry['version']}"
        case "purged":
            description = f"purged withdrawn records from version {entry['version']}"
        case "sign":
            description = "signed the log"
        case _:
            return None
    return f"{description}: {entry['reason']}" if entry.get("reason") else description


def format_timestamp(timestamp: str) -> str:
    """Truncate an ISO 8601 timestamp in UTC to whole seconds."""
    return f"{timestamp[:19]}Z"


def truncate_list(items: Iterable[str]) -> list[str]:
    """Return the first `_MAX_LISTED_ITEMS` items, followed by the count of any others."""
    items = list(items)
    omitted_count = len(items) - _MAX_LISTED_ITEMS
    if omitted_count <= 0:
        return items
    return [*items[:_MAX_LISTED_ITEMS], f"and {omitted_count:,} more (see --json)"]


def _describe_gate_entry(entry: Result) -> str:
    if entry["champion"] is None:
        details = "no champion"
    elif entry["champion"] == entry["version"]:
        details = "the champion already"
    else:
        details = f"against champion {entry['champion']}"
    if entry.get("outcome") == "inconclusive":
        details += ", inconclusive"
    return f"gate: version {entry['version']} {'passed' if entry['passed'] else 'did not pass'} ({details})"


def _describe_transition_entry(entry: Result) -> str:
    description = f"{entry['action'].upper()} {entry['from'] or 'none'} -> {entry['to'] or 'none'}"
    if entry["override"]:
        description += ", OVERRIDE"
    elif entry["verdict"]:
        description += f", on gate result {entry['verdict']}"
    if entry.get("withdrawn_count"):
        description += f", fitted on {entry['withdrawn_count']} withdrawn records"
    return description


def _describe_findings(prefix: str, findings: list[Finding]) -> Iterator[str]:
    for part in dict.fromkeys(finding["part"] for finding in findings):
        messages = (finding["message"] for finding in findings if finding["part"] == part)
        yield from (f"{prefix}  {part}: {message}" for message in truncate_list(messages))


def _describe_usages(summary: UsageSummary) -> Iterator[str]:
    for version in summary["versions"]:
        yield f"{version['name']}/{version['version']} ({version['status']}): {', '.join(version['roles'])}"
        yield f"  records: {', '.join(truncate_list(record['id'] for record in version['records']))}"
        if version["classifier"]:
            yield f"  classifier: {version['classifier']}"
        for period in version["production"]:
            start, end = (format_timestamp(time) if time else "now" for time in (period["from"], period["until"]))
            yield f"  in production {start} to {end}"
        for evaluation in version["evaluations"]:
            yield f"  evaluated {format_timestamp(evaluation['at'])} by {evaluation['by']}, run {evaluation['run_id']}"


def _describe_unsearched(summary: UsageSummary) -> list[str]:
    return [f"NOT SEARCHED: {reason}" for reason in summary["unsearched"]]
