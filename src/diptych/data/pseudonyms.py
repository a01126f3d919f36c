"""Pseudonymous keys that replace groups in MLflow.

A plain hash of a patient number could be reversed by brute force, so keys are HMACs under a secret that is never
logged to MLflow.
"""

import functools
import hmac
import os
import re
import secrets
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock

from diptych.errors import InputError
from diptych.utils.files import write_atomically
from diptych.utils.paths import get_home_directory

SECRET_VARIABLE = "DIPTYCH_GROUP_SECRET"
SECRET_FILE = "group.secret"

_DASH = re.compile("[\u2010-\u2015\u2212]")
# A space between two digits separates two numbers, so it stays.
_OPTIONAL_SPACE = re.compile(r"(?<![0-9]) | (?![0-9])")
_ZERO_FRACTION = re.compile(r"([0-9]+)\.0+")
_PADDED_NUMBER = re.compile(r"([^0-9.]*)0+([0-9]+[^0-9]*)")


def normalize_group(group: str) -> str:
    """Return the canonical form of `group`, which all of its spellings share.

    It ignores Unicode form, case, white space, invisible characters, the kind of dash, a spreadsheet's leading
    apostrophe, the `.0` of a whole number, and the leading zeros of a group's only number (`P003` is `p3`).
    """
    text = unicodedata.normalize("NFKC", group).casefold()
    if not text.isascii():
        visible = (character for character in text if unicodedata.category(character) != "Cf")
        text = _DASH.sub("-", "".join(str(unicodedata.decimal(character, character)) for character in visible))
    text = _OPTIONAL_SPACE.sub("", " ".join(text.split())).lstrip("'")
    if match := _ZERO_FRACTION.fullmatch(text):
        text = match[1]
    if match := _PADDED_NUMBER.fullmatch(text):
        text = match[1] + match[2]
    return text or group


def compute_group_keys(group: str) -> set[str]:
    """Return the keys under which `group` may be stored: those of its normalized and its raw spelling."""
    return {compute_group_key(spelling) for spelling in {group, normalize_group(group)}}


def compute_group_key(group: str) -> str:
    """Return the key of `group` as `FINGERPRINT-HMAC`. The fingerprint identifies the secret."""
    secret = get_group_secret()
    return f"{_compute_fingerprint(secret)}-{hmac.digest(secret, b'group:' + group.encode(), 'sha256')[:16].hex()}"


def uses_current_secret(key: str) -> bool:
    """Return whether `key` was computed with the current secret. If not, it matches no key computed here."""
    return key.startswith(_compute_fingerprint(get_group_secret()))


def check_comparable(keys: Iterable[str]) -> None:
    """Raise InputError if any of `keys` was computed with another secret, since its group would silently not match."""
    if not all(map(uses_current_secret, keys)):
        raise InputError(
            f"Groups were recorded under another secret, so they cannot be matched. Set {SECRET_VARIABLE} to the "
            f"value that was used then, or to the content of {SECRET_FILE} in the home that recorded them."
        )


def get_group_secret() -> bytes:
    """Return `DIPTYCH_GROUP_SECRET`, or else the home directory's secret, which is created on first use."""
    if secret := os.environ.get(SECRET_VARIABLE, "").strip():
        return secret.encode()
    return _load_home_secret(os.environ.get("DIPTYCH_HOME"), Path.cwd())


@functools.cache
def _load_home_secret(*_cache_key: object) -> bytes:
    """Read or create the secret file. `_cache_key` has the values that determine the home directory."""
    path = get_home_directory() / SECRET_FILE
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            if not path.exists():
                with write_atomically(path) as temporary_path:
                    temporary_path.touch(mode=0o600)
                    temporary_path.write_text(secrets.token_hex(32))
    return path.read_bytes().strip()


@functools.cache
def _compute_fingerprint(secret: bytes) -> str:
    return hmac.digest(secret, b"fingerprint", "sha256")[:4].hex()
