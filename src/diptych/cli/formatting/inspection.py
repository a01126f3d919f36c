"""Text output of the inspect command."""

from diptych.cli.common import Result
from diptych.utils.terminal import join_escaped_lines

_QUERY_MODALITIES = {"i2t": "images", "t2i": "text"}


def describe_inspection(result: Result, count: int) -> str:
    """Format up to `count` entries of each list of `inspect`."""
    lines = [f"{result['name']}/{result['version']}: the worst queries of {result['records']:,} held-out records"]
    for query in result["worst_queries"]:
        lines.append(
            f"  {_QUERY_MODALITIES[query['direction']]} of {_format_record(query)}: {result['metric']} "
            f"{query['score']:.3f}, own pair at rank {query['rank']}"
        )
        lines.append(f"      retrieved {', '.join(map(_format_record, query['retrieved']))}")
    confusions = [
        (query_count, label, retrieved_label)
        for label, row in result["confusion"].items()
        for retrieved_label, query_count in row.items()
        if retrieved_label != label
    ]
    if confusions:
        lines += ["", "Most frequent confusions, from the query's label to the first hit's"]
        confusions.sort(key=lambda confusion: -confusion[0])
        lines += [f"  {label} -> {other}: {query_count:,}" for query_count, label, other in confusions[:count]]
    if comparison := result["against_champion"]:
        lines += [
            "",
            "Against version {champion}: {wins:,} wins, {losses:,} losses, {ties:,} ties".format(**comparison),
        ]
        for change in comparison["largest_losses"]:
            lines.append(f"  {change['id']} fell from {change['champion_score']:.3f} to {change['score']:.3f}")
    suspects = result["suspect_labels"]
    lines += ["", f"Suspect labels: {len(suspects):,}" + (". --json has all of them." if suspects[count:] else "")]
    for suspect in suspects[:count]:
        lines.append(f"  {_format_record(suspect)} is predicted as {suspect['predicted']}, by {suspect['score']:.2f}")
    return join_escaped_lines(*lines)


def _format_record(record: Result) -> str:
    return f"{record['id']} ({', '.join(record['labels'])})" if record["labels"] else record["id"]
