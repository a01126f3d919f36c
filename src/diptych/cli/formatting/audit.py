"""Text output of the audit command: a version's lineage as a tree."""

import io
import sys
from collections.abc import Iterable

from rich.console import Console
from rich.text import Text
from rich.tree import Tree

from diptych.cli.common import Result
from diptych.cli.formatting.lineage import describe_log_entry, describe_verification, format_timestamp, truncate_list
from diptych.cli.formatting.promotion import describe_policy_terms
from diptych.evaluation.summary import build_slice_tables
from diptych.utils.terminal import join_escaped_lines

_MAIN_PACKAGES = ("torch", "transformers", "torch-geometric", "openvino", "kfp", "mlflow")


def describe_audit(audit: Result) -> str:
    """Format an audit as a tree, with exactly one line per node."""
    aliases = "".join(f" @{alias}" for alias in audit["aliases"])
    tree = Tree(_create_label(f"{audit['name']}/{audit['version']}{aliases} ({audit['status']})"))
    _add_node(tree, f"{audit['kind']} model, seed {audit['seed']}, digest {audit['digest']}")
    _add_node(tree, f"registered {format_timestamp(audit['registered']['at'])} by {audit['registered']['by']}")
    _add_node(tree, f"signature: {audit['signature']}")
    if card_entries := [f"{key}: {text}" for key, text in audit["model_card"].items() if text]:
        _add_node(tree, "model card", card_entries)
    if audit["policy"]["approvals"]:
        _add_node(tree, f"policy: {describe_policy_terms(audit['policy'])}. Authors: {', '.join(audit['authors'])}")
    _add_data(tree, audit)
    _add_model_inputs(tree, audit)
    _add_code(tree, audit["code"], audit["training_image"])
    _add_run(tree, audit)
    _add_log_entries(tree, audit)
    if "comparison" in audit:
        _add_comparison(tree, audit["comparison"])
    if "record" in audit:
        _add_record(tree, audit["record"])
    if "verification" in audit:
        *findings, status = describe_verification(audit["verification"]).split("\n")
        _add_node(tree, f"verify: {status}", findings)
    return _render_tree(tree)


def _create_label(text: str) -> Text:
    # Rich would parse markup and emoji codes in a plain string.
    return Text(join_escaped_lines(text))


def _add_node(parent: Tree, text: str, leaves: Iterable[str] = ()) -> Tree:
    node = parent.add(_create_label(text))
    for leaf in leaves:
        node.add(_create_label(leaf))
    return node


def _render_tree(tree: Tree) -> str:
    """Render without styles or wrapping, so that the output does not depend on the terminal."""
    console = Console(file=io.StringIO(), legacy_windows=False)
    lines = console.render_lines(tree, console.options.update_width(sys.maxsize), pad=False)
    return "\n".join("".join(segment.text for segment in line) for line in lines)


def _add_data(tree: Tree, audit: Result) -> None:
    if parent := audit["derived_from"]:
        relation = "appended to" if audit["appended_to"] else "reindexed from"
        _add_node(tree, f"{relation} version {parent['version']}", _describe_dataset(audit["indexed_data"]))
    validation = audit["validation"]
    node = _add_node(tree, "data", _describe_dataset(audit["data"]))
    _add_node(node, f"validation {'passed' if validation['passed'] else 'failed'}, warnings: {validation['warnings']}")
    withdrawals = (
        f"{format_timestamp(withdrawal['at'])} {withdrawal['by']}, "
        f"{withdrawal['records']} records: {withdrawal['reason']}"
        for withdrawal in audit["withdrawals"]
    )
    _add_node(node, f"withdrawn since: {len(audit['withdrawn'])}", truncate_list(withdrawals))


def _describe_dataset(dataset: Result) -> list[str]:
    split_counts = ", ".join(f"{count:,} {split}" for split, count in dataset["splits"].items())
    archive_status = f"archived at {dataset['archive']}" if dataset["archive"] else "not archived"
    return [
        f"{dataset['source']} ({archive_status})",
        f"{dataset['records']:,} records ({split_counts}), digest {dataset['digest']}",
    ]


def _add_model_inputs(tree: Tree, audit: Result) -> None:
    encoders = (
        f"{role}: {pin['source']}@{pin['revision'] or 'local'}, license {audit['licenses'][role] or 'unknown'}"
        for role, pin in audit["encoders"].items()
    )
    _add_node(tree, "encoders", encoders)
    settings = [f"{key}: {value}" for key, value in audit["changed_settings"].items()]
    _add_node(tree, "settings that differ from the defaults" if settings else "settings: the defaults", settings)
    _add_node(tree, f"vocabulary {audit['vocabulary']['digest']}")
    if classifier := audit["classifier"]:
        _add_node(tree, f"classifier {classifier['name']}/{classifier['version']}")
    else:
        _add_node(tree, "no classifier was trained")


def _add_code(tree: Tree, provenance: Result, training_image: str | None) -> None:
    packages = provenance["packages"]
    dirty_suffix = ", with uncommitted changes" if provenance["dirty"] else ""
    leaves = [
        f"commit {provenance['commit'] or 'none'}{dirty_suffix}",
        f"source {provenance['source_digest']}",
        f"image {provenance['image_digest'] or 'none'}",
        f"Python {provenance['python']} with {len(packages)} packages, on {provenance['machine']}",
        ", ".join(f"{name} {packages[name]}" for name in _MAIN_PACKAGES if name in packages),
    ]
    if training_image:
        leaves.append(f"training image {training_image}")
    if kubeflow_run := provenance.get("kubeflow_run"):
        leaves.append(f"Kubeflow run {kubeflow_run}")
    _add_node(tree, "code", leaves)


def _add_run(tree: Tree, audit: Result) -> None:
    node = _add_node(tree, f"run {audit['run_id']}")
    for name, step in audit["steps"].items():
        reuse_suffix = f", reused from {step['reused_from']}" if step["reused_from"] else ""
        _add_node(node, f"{name:<10} {step['run_id']}{reuse_suffix}")
    metrics = ", ".join(f"{name} {value:.3f}" for name, value in audit["served_metrics"].items())
    slices = (
        f"{table.column}={row.label}: {audit['evaluation']['headline']} {row.value:.3f} on {row.records:,} records"
        for table in build_slice_tables(audit["evaluation"])
        for row in table.rows
    )
    _add_node(tree, f"test split: {metrics or 'empty'}", truncate_list(slices))


def _add_log_entries(tree: Tree, audit: Result) -> None:
    for entry in audit["key_verdicts"]:
        title = f"{format_timestamp(entry['at'])} gate result {entry['number']}, {describe_log_entry(entry)}"
        _add_node(tree, title, map(_describe_check, entry["checks"]))
    entries = filter(None, [*audit["approvals"], *audit["promotions"], *audit["evaluations"], audit["retired"]])
    for entry in sorted(entries, key=lambda entry: entry["number"]):
        _add_node(tree, f"{format_timestamp(entry['at'])} {entry['by']} {describe_log_entry(entry)}")


def _describe_check(check: Result) -> str:
    if check["passed"]:
        return check["text"]
    # Entries are shown as they are stored, and those of format 1 may have no outcome.
    return f"{check.get('outcome', 'failed').upper()}: {check['text']}"


def _add_comparison(tree: Tree, comparison: Result) -> None:
    node = _add_node(tree, f"changes since {comparison['against']}")
    _add_record_changes(node, "records", comparison["records"])
    if comparison["indexed"] != comparison["records"]:
        _add_record_changes(node, "indexed records", comparison["indexed"])
    for section in ("settings", "encoders", "code"):
        changes = truncate_list(f"{key}: {old} -> {new}" for key, (old, new) in comparison[section].items())
        _add_node(node, section if changes else f"{section}: the same", changes)
    _add_node(node, comparison["metrics_basis"]["text"])
    for name, (old_value, new_value) in comparison["served_metrics"].items():
        if old_value is not None and new_value is not None:
            _add_node(node, f"{name}: {old_value:.3f} -> {new_value:.3f}")


def _add_record_changes(parent: Tree, title: str, changes: Result) -> None:
    changed_records = [f"{record_id} ({', '.join(fields)})" for record_id, fields in changes["changed"].items()]
    for change_type, records in {**changes, "changed": changed_records}.items():
        listing = f": {', '.join(truncate_list(records))}" if records else ""
        _add_node(parent, f"{len(records)} {title} {change_type}{listing}")


def _add_record(tree: Tree, record: Result) -> None:
    membership = f"the {record['split']} split" if record["split"] else "the index only"
    node = _add_node(tree, f"record {record['id']!r}, in {membership}", [f"text {record['text_sha256']}"])
    for image in record["images"]:
        locations = [f"intact at {location}" for location in image["found_at"]]
        _add_node(node, f"image {image['sha256']}", locations or ["NOT FOUND with this hash"])
