"""Escaping of untrusted text for a terminal or a log."""

import re

# Control characters, line separators, bidirectional overrides and isolates, and surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def join_escaped_lines(*lines: str) -> str:
    """Join `lines`, backslash-escaping each character that could control the terminal or forge a log line."""
    return "\n".join(_UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], line) for line in lines)
