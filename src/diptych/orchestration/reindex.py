"""Register a version with the same weights and a new index, to add or remove records without training."""

import uuid
from typing import Any

from diptych.execution.reindexing import resolve_reindex_parent, run_reindex_steps
from diptych.registry.datasets import DataOverrides, build_data_config
from diptych.tracking.pipeline_runs import PipelineRunContext, close_run
from diptych.tracking.run_locks import hold_run_lock


def reindex(model: str, data: Any, *, append: bool = False, reading: DataOverrides = None) -> dict[str, Any]:
    """Register the weights of `model` with an index of `data`. Only new and changed records are embedded.

    Args:
        append: Keep the indexed records that `data` lacks, and store only its new and changed ones. If it has none,
            nothing is registered. Otherwise the index has exactly `data`, and the version is self-contained.
        reading: Overrides of the `data` config with which the version was trained.

    Returns:
        The `version`, whether it was `created`, the version that it is `derived_from`, and the counts `records`,
        `added`, `removed`, `changed`, `unchanged` and `withdrawn`.

    Raises:
        InputError: The version is retired, or `data` is invalid or empty.
    """
    parent = resolve_reindex_parent(model, append=append)
    config = parent.config.model_copy(update={"data": build_data_config(parent, reading)})
    context = PipelineRunContext(uuid.uuid4().hex, parent.name, config)
    with hold_run_lock(context) as export_directory:
        summary = run_reindex_steps(context, parent, data, export_directory, append=append)
        close_run(context.name, context.job_id, None)
    return summary
