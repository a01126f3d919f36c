import pytest
from starlette.datastructures import Headers

from diptych.errors import InputError
from diptych.server.authentication import Session, authenticate_request
from diptych.server.settings import ServerSettings, parse_operator_tokens

USER_TOKEN = "user-token-for-tests"
SHARED_TOKEN = "shared-token-for-tests"
PERSONAL_TOKEN = "personal-token-for-tests=="
ALL_PERMISSIONS = ("read", "train", "release")


@pytest.mark.parametrize(
    ("token", "user_header", "header_values", "expected"),
    [
        ("wrong", "X-User", ["reviewer"], Session(())),
        (USER_TOKEN, "X-User", ["reviewer"], Session(("read",))),
        (PERSONAL_TOKEN, "X-User", ["reviewer"], Session(ALL_PERMISSIONS, "operator")),
        (SHARED_TOKEN, "X-User", ["审核员"], Session(ALL_PERMISSIONS, "审核员")),
        (SHARED_TOKEN, None, ["reviewer"], Session(("read", "train"))),
        (SHARED_TOKEN, "X-User", [], Session(("read", "train"))),
        (SHARED_TOKEN, "X-User", [" "], Session(("read", "train"))),
        (SHARED_TOKEN, "X-User", ["client", "reviewer"], Session(("read", "train"))),
        (SHARED_TOKEN, "X-User", ["client, reviewer"], Session(("read", "train"))),
    ],
)
def test_only_a_personal_token_or_the_configured_proxy_identifies_a_user(token, user_header, header_values, expected):
    settings = ServerSettings(
        token=USER_TOKEN,
        operator_token=SHARED_TOKEN,
        operator_tokens={"operator": PERSONAL_TOKEN},
        user_header=user_header,
    )
    raw_headers = [(b"authorization", f"Bearer {token}".encode()), *((b"x-user", v.encode()) for v in header_values)]
    assert authenticate_request(Headers(raw=raw_headers), settings) == expected


def test_a_server_without_tokens_grants_only_reading():
    assert authenticate_request(Headers({"Authorization": "Bearer None"}), ServerSettings()) == Session(("read",))


def test_operator_tokens_are_separated_by_commas_or_line_breaks():
    assert parse_operator_tokens(f"a=1, b = {PERSONAL_TOKEN}\nc=3\n") == {"a": "1", "b": PERSONAL_TOKEN, "c": "3"}
    assert parse_operator_tokens("") == {}


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (SHARED_TOKEN, "Entry 1 .* NAME=TOKEN"),
        (f"={SHARED_TOKEN}", "Entry 1 .* NAME=TOKEN"),
        (f"a={SHARED_TOKEN},a={PERSONAL_TOKEN}", "Entry 2 .* unique NAME"),
        (PERSONAL_TOKEN, "Token 1 .* at least 16"),
        (f"a={SHARED_TOKEN},b={SHARED_TOKEN}", "Token 1 .* and Token 2 .* the same"),
        (f"a={USER_TOKEN}", "DIPTYCH_TOKEN and Token 1 .* the same"),
    ],
)
def test_invalid_operator_tokens_are_rejected_without_quoting_one(value, message):
    with pytest.raises(InputError, match=message) as error:
        ServerSettings(token=USER_TOKEN, operator_tokens=parse_operator_tokens(value))
    assert "for-tests" not in str(error.value)


def test_the_user_header_needs_the_proxys_token():
    with pytest.raises(InputError, match=r"--user-header .* DIPTYCH_OPERATOR_TOKEN"):
        ServerSettings(user_header="X-User")
