"""Hot reloading: polls the registry, and switches to the version that the model reference currently resolves to."""

import logging
import threading
import time
from typing import TYPE_CHECKING

from diptych.errors import DiptychError
from diptych.registry.aliases import get_aliases
from diptych.registry.loading import build_retriever
from diptych.registry.model_state import ModelState
from diptych.registry.resolution import get_serving_version, resolve_version_number
from diptych.tracking.client import check_reachable

if TYPE_CHECKING:
    from diptych.retrieval.retriever import Retriever

logger = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 2.0
RETRY_DELAY_SECONDS = 30.0


class UnavailableError(DiptychError):
    """The server cannot handle the request now. Clients receive status 503."""


class ModelWatcher:
    """Holds the served retriever. The old version serves until a new one is loaded, verified and warmed up.

    Args:
        model: `NAME` (its champion), `NAME@alias` or `NAME/VERSION`.

    Attributes:
        name: The registered model's name.
        warning: Why the served version may be out of date, or None. It is public, so it contains no path or URL.
    """

    def __init__(self, model: str) -> None:
        state, version = resolve_version_number(model)
        self.name = state.name
        self.warning: str | None = None
        self._model = model
        self._tracks_champion = model.removeprefix("models:/") in (self.name, f"{self.name}@champion")
        self._failed_version: int | None = None
        self._retry_time = 0.0
        self._stop_event = threading.Event()
        self._retriever: Retriever | None = _load_retriever(state, version)

    @property
    def retriever(self) -> "Retriever":
        """The current retriever. Raises UnavailableError if no version can be served."""
        # Read once, because the polling thread may replace it.
        retriever = self._retriever
        if retriever is None:
            raise UnavailableError(f"{self.name} has no version in production that can be served. Promote one.")
        return retriever

    @property
    def version(self) -> int | None:
        retriever = self._retriever
        return retriever.version if retriever else None

    def start(self) -> None:
        """Call `refresh` every `POLL_INTERVAL_SECONDS` on a background thread, until `stop` is called."""
        # A daemon thread, so that an unresponsive tracking server cannot block the exit.
        threading.Thread(target=self._poll, name="model-watcher", daemon=True).start()

    def stop(self) -> None:
        self._stop_event.set()

    def refresh(self) -> None:
        """Read the registry once, and switch versions if needed. A failure sets `warning` and is not raised."""
        try:
            state, target_version = self._resolve_target_version()
        except Exception as error:
            self._set_warning("The promotion log cannot be read, so this version may be out of date.", error)
            return
        if target_version == self.version and target_version in state.retired:
            self._set_warning(
                f"Version {target_version} is retired, and must not be used in production.",
                "It was requested explicitly.",
            )
        elif target_version is None or target_version == self.version:
            self._clear_failure()
        elif target_version != self._failed_version or time.monotonic() > self._retry_time:
            self._switch_version(state, target_version)
        if self.version != target_version and self.version in state.retired:
            logger.warning("%s/%s is retired, and nothing replaces it. Searches stop.", self.name, self.version)
            self._retriever = None

    def _poll(self) -> None:
        while not self._stop_event.wait(POLL_INTERVAL_SECONDS):
            self.refresh()

    def _resolve_target_version(self) -> tuple[ModelState, int | None]:
        check_reachable()
        state = ModelState.read_registered(self.name)
        if self._tracks_champion:
            return state, state.champion
        alias = self._model.partition("@")[2]
        if alias and (self.version is None or self.version in state.retired):
            # `retire` deletes a version's aliases, so a missing alias is expected here.
            return state, get_aliases(self.name).get(alias)
        return resolve_version_number(self._model)

    def _switch_version(self, state: ModelState, version: int) -> None:
        try:
            self._retriever = _load_retriever(state, version)
        except Exception as error:
            self._failed_version = version
            self._retry_time = time.monotonic() + RETRY_DELAY_SECONDS
            self._set_warning(f"Version {version} failed its checks, and is not served.", error)
        else:
            self._clear_failure()
            logger.info("Now serving %s/%d.", self.name, version)

    def _set_warning(self, warning: str, cause: Exception | str) -> None:
        if warning != self.warning:
            logger.warning("%s %s", warning, cause)
        self.warning = warning

    def _clear_failure(self) -> None:
        self.warning = None
        self._failed_version = None


def _load_retriever(state: ModelState, version: int) -> "Retriever":
    retriever = build_retriever(get_serving_version(state, version))
    retriever.warm_up()
    return retriever
