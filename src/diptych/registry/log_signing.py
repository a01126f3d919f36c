"""Signing a registry's existing logs with a new key."""

from typing import Any

from diptych.errors import InputError
from diptych.registry import signing
from diptych.registry.event_log import EventLog, list_log_names, validate_text
from diptych.registry.events import SignEvent


def sign(reason: str = "") -> dict[str, Any]:
    """Append a signed entry to every log that the current key has not signed, to adopt or to rotate a key.

    Returns:
        In `endorsed`, the new head of each of those logs, by name.

    Raises:
        InputError: DIPTYCH_SIGNING_KEY is not set, or names no usable key.
    """
    if not signing.can_sign():
        raise InputError(f"Set {signing.SIGNING_KEY_VARIABLE} to the path of the team's private key.")
    event = SignEvent(reason=validate_text(reason, "reason"))
    heads = {}
    for name in list_log_names():
        while not (log := EventLog.read(name, check_signature=False)).is_signed():
            if log.append(event):
                heads[name] = log.head
                break
    return {"endorsed": heads}
