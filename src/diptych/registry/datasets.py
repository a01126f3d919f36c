"""Reading a dataset for a registered version: with its data settings, and without withdrawn records."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from diptych.config.data import DataConfig
from diptych.data.dataset import Dataset
from diptych.data.readers.loader import read_dataset
from diptych.data.readers.metadata_columns import MissingMetadataError
from diptych.errors import InputError
from diptych.registry.model_version import ModelVersion
from diptych.registry.withdrawals import build_withdrawal_filter

DataOverrides = Mapping[str, Any] | None
"""Settings of the config's `data` section that replace those of a version."""


def build_data_config(version: ModelVersion, overrides: DataOverrides) -> DataConfig:
    """Return the settings of the version's indexed data with `overrides`. Raises InputError if they are invalid."""
    metadata = version.retrieval_metadata
    try:
        return DataConfig.model_validate({**metadata.indexed_data.settings, **(overrides or {}), "kind": metadata.kind})
    except ValidationError as error:
        raise InputError(f"The data settings are not valid: {error.errors()[0]['msg']}") from None


def read_dataset_without_withdrawals(name: str, data: Any, config: DataConfig) -> tuple[Dataset, int]:
    """Return `data` without the records that are withdrawn for the model `name`, and the count of those."""
    dataset = read_dataset(data, config, exclude=build_withdrawal_filter(name))
    return dataset, dataset.excluded_count


def read_external_dataset(version: ModelVersion, data: Any, overrides: DataOverrides) -> tuple[Dataset, int]:
    """Like `read_dataset_without_withdrawals`, for data that `version` embeds or scores but does not index.

    Such data may lack the version's metadata columns. Those that `overrides` names are required.
    """
    config = build_data_config(version, overrides)
    while True:
        try:
            return read_dataset_without_withdrawals(version.name, data, config)
        except MissingMetadataError as error:
            if "metadata" in (overrides or {}):
                raise
            columns = [column for column in config.metadata if column != error.column]
            config = build_data_config(version, {**(overrides or {}), "metadata": columns})
