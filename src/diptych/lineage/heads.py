"""The head that a user exports: NUMBER:HASH of a model's log, a plus sign, and NUMBER:HASH of the withdrawal log."""

import re
from typing import NamedTuple, Self

from diptych.errors import InputError

_HEAD_PATTERN = re.compile(r"(\d+:[0-9a-f]*)\+(\d+:[0-9a-f]*)")


class LogHeads(NamedTuple):
    model_log: str
    withdrawal_log: str

    @classmethod
    def parse(cls, head: str) -> Self:
        """Parse the result of `str`. Raises InputError if `head` has another format."""
        match = _HEAD_PATTERN.fullmatch(head.strip())
        if match is None:
            raise InputError(
                f"head={head!r} is not a valid head. Pass the complete output of `diptych history NAME --head`."
            )
        return cls(*match.groups())

    def __str__(self) -> str:
        return f"{self.model_log}+{self.withdrawal_log}"
