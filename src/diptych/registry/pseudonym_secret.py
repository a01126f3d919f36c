"""Enforces one group secret per registry. With two, `trace` and `withdraw` would miss some records of a group."""

from diptych.data.pseudonyms import check_comparable, compute_group_key
from diptych.registry.event_log import LOG_EXPERIMENT
from diptych.tracking.client import get_client, get_or_create_experiment

_SECRET_TAG = "diptych.group_secret"


def check_group_secret() -> bool:
    """Return whether the registry has a group secret. Raises InputError if it differs from this machine's."""
    experiment = get_client().get_experiment_by_name(LOG_EXPERIMENT)
    stored_keys = [experiment.tags[_SECRET_TAG]] if experiment and _SECRET_TAG in experiment.tags else []
    check_comparable(stored_keys)
    return bool(stored_keys)


def claim_group_secret() -> None:
    """Register this machine's group secret unless the registry has one. Only the key of the empty group is stored."""
    if not check_group_secret():
        get_client().set_experiment_tag(get_or_create_experiment(LOG_EXPERIMENT), _SECRET_TAG, compute_group_key(""))
