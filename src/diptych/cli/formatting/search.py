"""Text output of the search, match, embed, reindex and evaluate commands."""

import textwrap

from diptych.cli.common import Result
from diptych.utils.terminal import join_escaped_lines

_MAX_PREVIEW_CHARACTERS = 200
_PREVIEW_LINE_WIDTH = 110
_TOP_CLASS_COUNT = 3
_DIRECTION_TITLES = {"i2t": "Image to text", "t2i": "Text to image"}
_SEARCH_HEADINGS = {
    "t2i": "images for the text",
    "i2t": "texts for the images",
    "i2i": "similar images",
    "t2t": "similar texts",
}
_MAX_SLICE_ROWS = 10
_EXCLUSION_REASONS = {
    "fitted_on": "that the model was fitted on",
    "one_sided": "with only one modality",
    "withdrawn": "withdrawn",
}


def describe_search(result: Result, offset: int = 0) -> str:
    """Format the hits in rank order from `offset`, each with its metadata, content and explanation if present."""
    has_image_hits = result["direction"].endswith("i")
    heading = f"{_format_version(result)}: {_SEARCH_HEADINGS[result['direction']]}"
    if result["reranked"]:
        heading += ", re-ranked"
    lines = [heading]
    for rank, hit in enumerate(result["results"], offset + 1):
        lines.append(f"{rank:3}. {hit['id']}  score {hit['score']:.3f}  {', '.join(hit['labels'])}".rstrip())
        lines += [f"     {line}" for line in _format_hit_details(hit, has_image_hits)]
    if not result["results"]:
        lines.append("Nothing was found.")
    lines += _format_outlier_warning("The query is", result["out_of_distribution"])
    if "notice" in result:
        lines.append(result["notice"])
    return join_escaped_lines(*lines)


def describe_match(result: Result) -> str:
    """Format the match decision, with its explanation if present."""
    decision = "Match" if result["match"] else "No match"
    relation = "within" if result["match"] else "beyond"
    lines = [
        f"{decision}: distance {result['distance']:.3f} is {relation} the threshold of {result['threshold']:.3f} "
        f"({_format_version(result)})."
    ]
    lines += _format_outlier_warning("The text is", result["out_of_distribution"]["texts"])
    lines += _format_outlier_warning("The images are", result["out_of_distribution"]["images"])
    if "explanation" in result:
        lines += [f"  {line}" for line in _format_explanation(result["explanation"])]
    return join_escaped_lines(*lines)


def describe_embed(result: Result) -> str:
    """Format the row counts and the location of the written embeddings."""
    return (
        f"{_format_version(result)} wrote {result['images']:,} rows to images.parquet and {result['texts']:,} to "
        f"texts.parquet, of {result['dimensions']:,} dimensions, in {result['out']}.{_format_withdrawn_count(result)}"
    )


def describe_reindex(result: Result) -> str:
    """Format the reindexed version and how its index differs from its parent's."""
    if result["version"] == result["derived_from"] and result["appended"]:
        return (
            f"Nothing to append: {_format_version(result)} already has these {result['unchanged']:,} records."
            f"{_format_withdrawn_count(result)}"
        )
    return (
        f"{_format_version(result)} {'has' if result['created'] else 'already had'} the model of version "
        f"{result['derived_from']} and an index of {result['records']:,} records: {result['added']:,} added, "
        f"{result['removed']:,} removed, {result['changed']:,} changed.{_format_withdrawn_count(result)}\n"
        f"To put it into production: diptych promote {result['name']} {result['version']}"
    )


def describe_evaluation(result: Result) -> str:
    """Format the metrics with their confidence intervals, in one table per direction and candidate set."""
    record_noun = "test records" if result["split"] else "records"
    lines = [f"{_format_version(result)} on {result['records']:,} {record_noun}, with 95% intervals."]
    exclusions = [f"{count:,} {_EXCLUSION_REASONS[reason]}" for reason, count in result["left_out"].items() if count]
    if exclusions:
        lines.append(f"Left out: {', '.join(exclusions)}.")
    for direction, title in _DIRECTION_TITLES.items():
        lines += ["", *_format_metric_table(result, title, direction)]
        if "bag_mrr" in result["metrics"]:
            lines += ["", *_format_metric_table(result, "The same, of 1,000", direction, prefix="bag_")]
    return join_escaped_lines(*lines, *_format_slice_tables(result))


def _format_slice_tables(result: Result) -> list[str]:
    from diptych.evaluation.metrics import METRIC_TITLES
    from diptych.evaluation.summary import build_slice_tables

    lines = []
    for column, slices, _ in build_slice_tables(result):
        rows = [[f"By {column}", "Records", METRIC_TITLES[result["headline"]], result["baseline"].capitalize()]]
        for row in slices[:_MAX_SLICE_ROWS]:
            interval = "" if row.low is None else f" ({row.low:.3f}-{row.high:.3f})"
            rows.append([row.label, f"{row.records:,}", f"{row.value:.3f}{interval}", f"{row.baseline:.3f}"])
        lines += ["", *_align_columns(rows)]
        if len(slices) > _MAX_SLICE_ROWS:
            lines.append(f"These are the weakest of {len(slices)} slices. --json has all of them.")
    return lines


def _align_columns(rows: list[list[str]]) -> list[str]:
    return [" ".join(f"{cell:<21}" for cell in row).rstrip() for row in rows]


def _format_metric_table(result: Result, heading: str, direction: str, prefix: str = "") -> list[str]:
    # These modules import NumPy, which `--help` must not load.
    from diptych.evaluation.metrics import METRIC_TITLES
    from diptych.evaluation.summary import get_system_titles

    system_titles = get_system_titles(result)
    rows = [[heading, *system_titles.values()]]
    for metric, title in METRIC_TITLES.items():
        cells = [_format_metric(result, f"{prefix}{system}{metric}_{direction}") for system in system_titles]
        rows.append([title, *cells])
    return _align_columns(rows)


def _format_metric(result: Result, name: str) -> str:
    digits = 1 if "median_rank" in name else 3
    value = f"{result['metrics'][name]:.{digits}f}"
    if "chance_" in name:
        return value
    lower, upper = result["intervals"][name]
    return f"{value} ({lower:.{digits}f}-{upper:.{digits}f})"


def _format_hit_details(hit: Result, has_image_hits: bool) -> list[str]:
    metadata = [f"{column}={value}" for column, value in hit["metadata"].items() if value is not None]
    lines = ["  ".join(metadata)] if metadata else []
    if content := hit.get("content"):
        if has_image_hits:
            lines += content["images"]
        lines += _format_text_preview(content)
    if "notice" in hit:
        lines.append(hit["notice"])
    if "explanation" in hit:
        lines += _format_explanation(
            hit["explanation"],
            text_prefix="your " if has_image_hits else "its ",
            image_prefix="its " if has_image_hits else "your ",
        )
    return lines


def _format_text_preview(content: Result) -> list[str]:
    title = f"{content['title']}:" if content["title"] else ""
    text = " ".join([title, content["text"] or "", *content["steps"]])
    preview = " ".join(text.split())
    if len(preview) > _MAX_PREVIEW_CHARACTERS:
        preview = preview[:_MAX_PREVIEW_CHARACTERS] + "..."
    return textwrap.wrap(preview, _PREVIEW_LINE_WIDTH)


def _format_explanation(explanation: Result, text_prefix: str = "", image_prefix: str = "") -> list[str]:
    """Format an explanation. In a search, the prefixes mark which modality is the query's and which is the hit's."""
    if "photos" not in explanation:
        probabilities_by_title = {
            f"{image_prefix}images": explanation["image_classes"],
            f"{text_prefix}text": explanation["text_classes"],
        }
        return [
            f"{title}: {_format_top_classes(probabilities)}"
            for title, probabilities in probabilities_by_title.items()
            if probabilities
        ]
    lines = [f"{text_prefix}step {step['step']} names {_format_ingredients(step)}" for step in explanation["steps"]]
    for photo in explanation["photos"]:
        lines.append(
            f"{image_prefix}photo {photo['photo']} shows {_format_ingredients(photo)}, "
            f"and goes with {text_prefix}step {photo['step']}"
        )
    return lines


def _format_top_classes(probabilities: dict[str, float]) -> str:
    top_classes = list(probabilities.items())[:_TOP_CLASS_COUNT]
    return ", ".join(f"{label} {probability:.0%}" for label, probability in top_classes)


def _format_ingredients(step_or_photo: Result) -> str:
    return ", ".join(step_or_photo["ingredients"]) or "no known ingredient"


def _format_outlier_warning(subject: str, outlier_score: Result | None) -> list[str]:
    is_flagged = outlier_score and outlier_score["flagged"]
    return [f"{subject} unlike the model's training data, so this result may be unreliable."] if is_flagged else []


def _format_version(result: Result) -> str:
    return f"{result['name']}/{result['version']}"


def _format_withdrawn_count(result: Result) -> str:
    return f" {result['withdrawn']:,} withdrawn records were left out." if result["withdrawn"] else ""
