"""Whether a request would be answered now, which is what /health tells."""

import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from ..client.handle import Ended, Event
from ..client.service import EngineClient
from ..protocol.errors import DraftscopeError, EngineDiedError
from ..protocol.events import RunStarted

LOADING = "The models are loading. Try again shortly."
RETRY_SECONDS = 5.0  # between attempts to load the models again


class Health:
    """A monitor that gets a 503 sends no request, so asking is what starts a lost engine again."""

    def __init__(self, client: EngineClient) -> None:
        self.reload_wanted = threading.Event()  # for the thread that calls `load_again`
        self._client, self._is_lost, self._is_loading = client, True, True
        self._failure, self._failed_at = "", -RETRY_SECONDS
        self.close = client.subscribe(self._note)

    def problem(self, target: str) -> str:
        """Empty if there is none. A request may still have to wait for its turn or its model."""
        if self._client.has_died:
            self._is_lost = True
        if self._is_lost:
            if not self._is_loading and time.monotonic() > self._failed_at + RETRY_SECONDS:
                self.reload_wanted.set()
            return self._failure or LOADING
        loaded = self._client.setup
        if (loaded and loaded.target == target) or os.path.exists(target):
            return ""
        return f"{Path(target).name} is no longer there. Put it back, or serve another model."

    def load(self, warm_up: Callable[[], None]) -> None:
        self._is_loading = self._is_lost = True
        try:
            warm_up()
            self._is_lost, self._failure = False, ""
        finally:
            self._is_loading = False

    def load_again(self, warm_up: Callable[[], None]) -> str:
        """Returns why that failed, if it did."""
        try:
            self.load(warm_up)
        except DraftscopeError as error:
            self._failure = f"The models could not be loaded. {error}"
            self._failed_at = time.monotonic()
        self.reload_wanted.clear()
        return self._failure

    def _note(self, _job_id: int, event: Event) -> None:
        if isinstance(event, Ended) and isinstance(event.error, EngineDiedError):
            self._is_lost = True
        elif isinstance(event, RunStarted) and not self._is_loading:
            self._is_lost, self._failure = False, ""
