"""Text output of the run, demo, clean, preflight and schedule commands."""

from diptych.cli.common import Result

_SUMMARY_METRIC_TITLES = {"map": "mAP", "mrr": "MRR", "recall_at_1": "Recall@1", "recall_at_10": "Recall@10"}
# Metric name prefix -> title suffix.
_RANKING_STAGES = {"": "", "reranked_": ", re-ranked"}


def describe_run(summary: Result) -> str:
    """Format a run's version, test metrics and gate result."""
    model = f"{summary['name']}/{summary['version']}"
    status = "a new version" if summary["created"] else "unchanged, so there is no new version"
    lines = [
        f"{model}: {status}. MLflow run {summary['run_id']}",
        "",
        *_format_metric_table(summary["metrics"], summary["data"]["splits"]["test"]),
        "",
        summary["gate"]["summary"],
    ]
    if summary["promoted"]:
        lines.append(f"{model} is in production.")
    elif summary["awaiting_approval"]:
        lines.append(f"{model} is awaiting approval.")
    elif summary["gate"]["passed"] and not summary["refusal"]:
        lines.append(f"To put it into production: diptych promote {summary['name']} {summary['version']}")
    return "\n".join(lines)


def describe_demo(result: Result) -> str:
    """Format each demo run with its example search, then the commands to try next."""
    lines = []
    for summary in result["models"]:
        search = summary["search"]
        lines += [describe_run(summary), "", f"Images for the text of {search['id']}: {search['text']}"]
        for hit in search["results"]:
            lines.append(f"  {hit['id']}  {hit['score']:.3f}  {', '.join(hit.get('labels') or ())}")
        lines.append("")
    first_run = result["models"][0]
    model = first_run["name"] if first_run["promoted"] else f"{first_run['name']}/{first_run['version']}"
    lines += [
        f"The data is synthetic, so its scores predict no real ones. The first dataset is in {first_run['folder']}.",
        "Next:",
        "  diptych ui      the runs, curves and reports, in MLflow",
        f"  diptych serve {model}      search from a browser",
        f"  diptych audit {model}      where this model came from",
        "  diptych run DATA      your own data",
    ]
    return "\n".join(lines)


def describe_cleanup(result: Result) -> str:
    """Format the disk space that was freed, in total and by category."""
    sizes = ", ".join(f"{category} {byte_count / 1e6:,.1f}" for category, byte_count in result["freed"].items())
    return f"Freed {result['bytes'] / 1e6:,.1f} MB ({sizes})."


def describe_preflight(result: Result) -> str:
    """Format one line per check, then the conclusion."""
    lines = [
        f"{check['outcome']:9}{check['pod'].upper()} pod  {check['name']:10}{check['text']}".rstrip()
        for check in result["checks"]
    ]
    conclusion = "The cluster can run the pipeline." if result["passed"] else "The cluster cannot run the pipeline yet."
    return "\n".join([*lines, f"{conclusion} {result['url']}"])


def describe_schedule(schedule: Result) -> str:
    """Format a schedule and its next run times."""
    heading = '{name}: {state}, "{cron}" on {data}'.format_map(schedule)
    if schedule["job"] == "append":
        heading += ", appending to the index"
    if schedule["promote"]:
        heading += ", with promotion"
    return "\n".join([heading, *(f"  next: {timestamp}" for timestamp in schedule["next"])])


def describe_schedules(result: Result) -> str:
    """Format the result of `schedule list`."""
    return "\n".join(map(describe_schedule, result["schedules"])) or "There are no schedules."


def _format_metric_table(metrics: dict[str, float], test_record_count: int) -> list[str]:
    lines = [f"{test_record_count:,} test records".ljust(22) + "image to text  text to image  untrained"]
    for prefix, title_suffix in _RANKING_STAGES.items():
        for metric, title in _SUMMARY_METRIC_TITLES.items():
            if f"{prefix}{metric}_i2t" not in metrics:
                continue
            image_to_text = metrics[f"{prefix}{metric}_i2t"]
            text_to_image = metrics[f"{prefix}{metric}_t2i"]
            baseline = metrics[f"baseline_{metric}"]
            lines.append(f"{title + title_suffix:22}{image_to_text:13.3f}{text_to_image:15.3f}{baseline:11.3f}")
    return lines
