"""A model's event log and champion, now or at an earlier time."""

from datetime import UTC, datetime

from diptych.errors import InputError
from diptych.lineage.heads import LogHeads
from diptych.lineage.results import HistoryResult
from diptych.registry.aliases import read_state_and_alias, warn_on_alias_drift
from diptych.registry.event_log import EventLog
from diptych.registry.model_state import ModelState
from diptych.registry.withdrawals import WithdrawalLog


def history(name: str, at: str | datetime | None = None) -> HistoryResult:
    """Return a model's log entries and its champion.

    Args:
        name: The model's name.
        at: Return the state at this time instead of the current one. A string is in ISO 8601. Without a time zone,
            the time is local.

    Raises:
        InputError: No model has this name, or `at` is not a valid time.
    """
    current_state, alias_version = read_state_and_alias(ModelState.read_registered(name))
    alias_warning = warn_on_alias_drift(current_state, alias_version)
    cutoff = None if at is None else _parse_timestamp(at)
    state = current_state if cutoff is None else _rewind_state(current_state, cutoff)
    return {
        "name": name,
        "at": cutoff.isoformat() if cutoff else None,
        "champion": state.champion,
        "promotions": [event.entry for event in state.transitions],
        "entries": [event.entry for event in state.log.events],
        "alias": alias_version,
        "alias_warning": alias_warning,
        "head": str(LogHeads(current_state.log.head, WithdrawalLog.read().log.head)),
    }


def _rewind_state(state: ModelState, cutoff: datetime) -> ModelState:
    # Take a prefix: with clock skew between writers, filtering by timestamp could leave a gap in the hash chain.
    events = state.log.events
    event_count = max((event.number for event in events if _parse_timestamp(event.timestamp) <= cutoff), default=0)
    return ModelState(EventLog(state.name, events=events[:event_count]))


def _parse_timestamp(value: str | datetime) -> datetime:
    try:
        timestamp = datetime.fromisoformat(value.strip()) if isinstance(value, str) else value
        return timestamp.astimezone(UTC)
    except (ValueError, OverflowError):
        raise InputError(
            f"at={value!r} is not a valid time. Use ISO 8601, such as 2027-03-31T14:05, with the suffix Z for UTC."
        ) from None
