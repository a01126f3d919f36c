"""The pipeline that adds new records to a model's index without training."""

from collections.abc import Mapping

from kfp import dsl

from diptych.components.append import append
from diptych.config import Config
from diptych.pipelines.pods import TaskConfigurator
from diptych.pipelines.retraining import (
    add_invalid_input_branch,
    add_refusal_branch,
    open_exit_handler,
    serialize_settings,
)


def build_append_pipeline(
    config: Config, *, on_cluster: bool, environment: Mapping[str, str] | None = None
) -> dsl.base_component.BaseComponent:
    """Build the KFP pipeline. Its arguments and parameters are those of `build_pipeline`."""
    configurator = TaskConfigurator(config, on_cluster, environment or {})
    default_settings = serialize_settings(config, exclude_defaults=True)

    @dsl.pipeline(name="diptych-append", description="Add new records to a model's index, and gate the new version.")
    def appending(data: str, name: str, settings: str = default_settings, promote: bool = False) -> None:
        context = {"job_id": dsl.PIPELINE_JOB_ID_PLACEHOLDER, "name": name, "settings": settings}
        with open_exit_handler(configurator, context, "Index update", "gate", promote):
            append_task = configurator.configure_step("append", append(**context, data=data, promote=promote))
            add_invalid_input_branch(configurator, append_task)
            add_refusal_branch(configurator, append_task)

    return appending
