"""The text output of `diptych feedback`."""

from diptych.cli.common import Result


def format_feedback(result: Result) -> str:
    """Return a line for each version's judgments, then the number of withdrawn ones and the export."""
    lines = [
        f"{result['name']}/{row['version']}: {row['relevant']:,} of {row['judgments']:,} judged hits are relevant, "
        f"in {row['requests']:,} searches."
        for row in result["versions"]
    ] or [f"No judgments in {', '.join(result['locations'])}."]
    if result["withdrawn"]:
        lines.append(f"Omitted {result['withdrawn']:,} withdrawn judgments. `diptych purge` erases them.")
    if export := result["export"]:
        lines.append(f"Exported {export['records']:,} text-image pairs to {export['out']}.")
        if export["unavailable"]:
            lines.append(f"Omitted {export['unavailable']:,} pairs whose record has changed, moved or left the index.")
    return "\n".join(lines)
