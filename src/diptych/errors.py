"""Errors that users can act on. Each message gives the cause, its location and the remedy."""


class DiptychError(Exception):
    """Base class. Raised directly for a failure that the user's input did not cause, such as an unreachable server."""

    exit_code = 1


class InputError(DiptychError):
    """An argument, a config value or the dataset is invalid."""

    exit_code = 2


class BadDataError(InputError):
    """Bad data, with a message that may quote paths or cells. `public` omits them, for MLflow and webhooks."""

    def __init__(self, message: str, public: str) -> None:
        super().__init__(message)
        self.public = public


class RefusedError(DiptychError):
    """A requested promotion, rollback or retirement was refused."""

    exit_code = 3


class IntegrityError(DiptychError):
    """Stored content does not match its recorded hash or signature."""

    exit_code = 3
