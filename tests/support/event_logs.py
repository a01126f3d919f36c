"""Writes log entries without `EventLog.append`, as another release would."""

import json
from datetime import UTC, datetime

from diptych.registry.event_log import EventLog
from diptych.tracking.client import get_client
from diptych.utils.files import hash_json


def append_raw_entry(name, event, *, entry_format=1, **fields):
    """Append an unsigned entry with a valid hash and exactly these fields, and return it."""
    log = EventLog.read(name)
    number = len(log.events) + 1
    body = {
        "format": entry_format,
        "log": name,
        "number": number,
        "previous": log.head.partition(":")[2],
        "id": f"{number:032x}",
        "at": datetime.now(UTC).isoformat(timespec="microseconds"),
        "by": "operator",
        "event": event,
        **fields,
    }
    entry = {**body, "hash": hash_json(body)}
    params = {f"{number:09d}": json.dumps({**entry, "signature": None})}
    get_client().log_model_params(log.get_or_create_logged_model(), params)
    return entry
