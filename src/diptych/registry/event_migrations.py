"""Migrations of log entries. Each returns a new dictionary, because the hash chain covers the entry as it is stored.

A new kind of event also needs a new format, so that earlier releases require an upgrade and do not report corruption.
"""

from diptych.utils.documents import Document


def _migrate_format_1(entry: Document) -> Document:
    """Add the keys that are optional in format 1 and required from format 2."""
    match entry["event"]:
        case "upload" | "register":
            return {"weights": None, **entry}
        case "move":
            return {"withdrawn_count": 0, **entry}
        case "withdraw":
            group_keys = [entry["key"]] if "key" in entry else []
            return {"group_keys": group_keys, "model": None, "content": None, "sources": [], **entry}
        case "verdict" if "outcome" in entry:
            return {"config_format": 1, **entry}
        case "verdict":
            # That gate compared the models on the challenger's own data, and had no inconclusive outcome.
            checks = [_add_outcome(check) for check in entry["checks"]]
            return {**_add_outcome(entry), "checks": checks, "reference": None, "config_format": 1, "is_obsolete": True}
    return entry


def _add_outcome(result: Document) -> Document:
    return {**result, "outcome": "passed" if result["passed"] else "failed"}


EVENT_MIGRATIONS = (_migrate_format_1,)
EVENT_FORMAT_VERSION = len(EVENT_MIGRATIONS) + 1
