"""Text output of the policy, approve, promote, rollback and retire commands."""

from diptych.cli.common import Result
from diptych.utils.terminal import join_escaped_lines


def describe_policy(result: Result) -> str:
    """Format the policy in force, followed by each pending request for a weaker one."""
    lines = [f"A promotion of {result['name']} requires {describe_policy_terms(result)}."]
    for request in result["pending"]:
        lines.append(
            f"NOT IN FORCE: {describe_policy_terms(request)}, requested by {', '.join(request['requested_by'])}. "
            f"Other users who must request it too: {request['missing']}."
        )
    return join_escaped_lines(*lines)


def describe_policy_terms(policy: Result) -> str:
    """Format `approvals` and `exempt_reindex` as a noun phrase."""
    count = policy["approvals"]
    terms = "1 approval" if count == 1 else f"{count or 'no'} approvals"
    return f"{terms}, or none for a reindex of the champion" if policy["exempt_reindex"] else terms


def describe_approval(result: Result) -> str:
    """Format a version's approvals, and the next step."""
    name = result["name"]
    lines = [f"{name}/{result['version']} is approved by {', '.join(result['approvers'])}."]
    if result["gate"] != "passed":
        lines.append(
            f"It has NOT passed the gate ({result['gate'] or 'not run'}). The approval allows an override too."
        )
    if result["missing"]:
        lines.append(f"Further approvals required: {result['missing']}.")
    else:
        lines.append(f"To put it into production, run `diptych promote {name} {result['version']}`.")
    return join_escaped_lines(*lines)


def describe_transition(result: Result) -> str:
    """Format the result of a promotion or a rollback."""
    version = f"{result['name']}/{result['version']}"
    if not result["changed"]:
        alias_status = "was moved back to it" if result["alias_repaired"] else "agrees"
        return f"{version} is the champion already, and the alias {alias_status}."
    replacement = f", in place of version {result['previous']}" if result["previous"] else ""
    override_notice = " This is recorded as an override." if result["override"] else ""
    return f"{version} is now the champion{replacement}.{override_notice}"


def describe_retirement(result: Result) -> str:
    """Format a retirement, with its effects on the champion, the classifier and the aliases."""
    lines = [f"{result['name']}/{result['version']} is retired. Champion: {result['champion'] or 'none'}."]
    if result["also_retired"]:
        lines.append(f"Also retired, with the same weights: {', '.join(map(str, result['also_retired']))}.")
    if result["same_weights"]:
        versions = ", ".join(map(str, result["same_weights"]))
        lines.append(f"These versions have the same weights, and are not retired: {versions}.")
    if classifier := result["classifier"]:
        versions = ", ".join(map(str, classifier["used_by"]))
        status = "is retired too" if classifier["retired"] else f"stays, because these versions use it: {versions}"
        lines.append(f"Its classifier {classifier['name']}/{classifier['version']} {status}.")
    if result["removed_aliases"]:
        lines.append(f"Removed aliases: {', '.join(result['removed_aliases'])}.")
    return join_escaped_lines(*lines)
