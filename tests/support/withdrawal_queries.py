"""Which records of the `registry` fixture a group has, a search returns and a run excludes."""

import diptych
from diptych.data.readers.loader import read_dataset
from diptych.registry.resolution import resolve_version
from diptych.registry.withdrawals import build_withdrawal_filter


def get_group_ids(registry, group):
    return {row["id"] for row in registry.rows if row["group"] == group}


def get_searchable_ids(model="scans"):
    return {hit["id"] for hit in diptych.load(model).search("nodule", k=100, content=False)["results"]}


def get_excluded_ids(registry, name="scans"):
    """Return the ids of the current manifest's records that a run of the model `name` would exclude."""
    records = read_dataset(registry.data, resolve_version("scans/1").config.data).records
    return {records[index].id for index in build_withdrawal_filter(name).select(records)}
