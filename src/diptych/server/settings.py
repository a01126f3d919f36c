"""The server's settings and its request limits."""

import ipaddress
import re
from dataclasses import dataclass, field

from diptych.errors import InputError

TOKEN_VARIABLE = "DIPTYCH_TOKEN"
OPERATOR_TOKEN_VARIABLE = "DIPTYCH_OPERATOR_TOKEN"
OPERATOR_TOKENS_VARIABLE = "DIPTYCH_OPERATOR_TOKENS"
TOKEN_VARIABLES = (TOKEN_VARIABLE, OPERATOR_TOKEN_VARIABLE, OPERATOR_TOKENS_VARIABLE)

MAX_REQUEST_BYTES = 64 * 2**20
MAX_REQUEST_IMAGES = 64
MAX_REQUEST_PIXELS = 400_000_000
MAX_QUERIES = 64
MAX_RESULTS = 100
MAX_OFFSET = 1_000

_MIN_TOKEN_LENGTH = 16
_MAX_USER_NAME_LENGTH = 200


@dataclass(frozen=True)
class ServerSettings:
    """The options of `diptych serve`. Construction raises InputError for an unsafe combination."""

    host: str = "127.0.0.1"
    shadow_model: str | None = None
    """A model reference. That version repeats each search, for comparison only."""
    feedback_directory: str | None = None
    """Where POST /feedback stores judgments: a path or a URL in object storage. None disables the route."""
    allowed_hosts: tuple[str, ...] = ()
    """Host names to accept in the Host and Origin headers. IP addresses and localhost need no entry."""
    token: str | None = field(default=None, repr=False)
    operator_token: str | None = field(default=None, repr=False)
    operator_tokens: dict[str, str] = field(default_factory=dict, repr=False)
    """Personal tokens: user name -> token."""
    user_header: str | None = None
    """The header in which a proxy that sends `operator_token` names the user."""
    datasets: dict[str, str] = field(default_factory=dict)
    """The datasets that the console can train on: display name -> path or URL."""
    config_file: str | None = None
    mlflow_url: str | None = None

    def __post_init__(self) -> None:
        if not is_loopback(self.host) and not self.token:
            raise InputError(
                f"Serving on {self.host!r} lets other machines read records. Set {TOKEN_VARIABLE} to a secret."
            )
        if self.datasets and not (self.operator_token or self.operator_tokens):
            raise InputError(f"Starting a run needs an operator's token. Set {OPERATOR_TOKEN_VARIABLE} to a secret.")
        if self.user_header and not self.operator_token:
            raise InputError(
                f"--user-header is trusted only in requests with {OPERATOR_TOKEN_VARIABLE}. Set that to a secret, and "
                "give it to the proxy alone."
            )
        self._check_tokens()

    def _check_tokens(self) -> None:
        shared_tokens = {TOKEN_VARIABLE: self.token, OPERATOR_TOKEN_VARIABLE: self.operator_token}
        tokens = {name: token for name, token in shared_tokens.items() if token}
        # Entries are identified by position: in a malformed one, the name may be a token.
        for position, token in enumerate(self.operator_tokens.values(), 1):
            tokens[f"Token {position} of {OPERATOR_TOKENS_VARIABLE}"] = token
        names_by_token: dict[str, str] = {}
        for name, token in tokens.items():
            if not (len(token) >= _MIN_TOKEN_LENGTH and all("!" <= character <= "~" for character in token)):
                raise InputError(
                    f"{name} must be at least {_MIN_TOKEN_LENGTH} ASCII characters, without spaces. "
                    "`openssl rand -hex 24` generates one."
                )
            if names_by_token.setdefault(token, name) != name:
                raise InputError(
                    f"{names_by_token[token]} and {name} are the same, so each would grant the other's rights. "
                    "Change one."
                )


def parse_operator_tokens(value: str) -> dict[str, str]:
    """Parse NAME=TOKEN entries, separated by commas or line breaks. Raises InputError if one is malformed."""
    tokens: dict[str, str] = {}
    for position, entry in enumerate(filter(str.strip, re.split(r"[,\n]", value)), 1):
        user, _, token = map(str.strip, entry.partition("="))
        if not (token and is_valid_user_name(user)) or user in tokens:
            raise InputError(f"Entry {position} of {OPERATOR_TOKENS_VARIABLE} must be NAME=TOKEN, with a unique NAME.")
        tokens[user] = token
    return tokens


def is_valid_user_name(user: str) -> bool:
    """Return whether `user` can be logged as one person's name. A comma joins the values of a repeated header."""
    return 0 < len(user.strip()) <= _MAX_USER_NAME_LENGTH and user.isprintable() and "," not in user


def is_loopback(host: str) -> bool:
    """Return whether `host` is localhost or a loopback address. No name is resolved."""
    return host == "localhost" or (is_ip_address(host) and ipaddress.ip_address(host).is_loopback)


def is_ip_address(host: str) -> bool:
    """Return whether `host` is an IPv4 or IPv6 literal."""
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
