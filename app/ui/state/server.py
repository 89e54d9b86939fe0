"""The server as the window runs it: on whichever page is shown, with a target of its own."""

import os
import time
from collections import deque
from collections.abc import Iterator
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

from msgspec.structs import replace
from PySide6.QtCore import QObject, Signal

from ...client.service import EngineClient
from ...experiments.tune.applied import tuned_for
from ...models.measured import remember_in_background
from ...protocol.errors import DraftscopeError, reported_to
from ...protocol.requests import Setup
from ...protocol.settings import MAX_PARALLEL, Options
from ...runs.served import ServedStore
from ...server.models import Defaults, Offering, with_best_draft
from ...server.recall import stored_exchanges
from ...server.settings import ServerSettings, address_of
from ...server.traffic import Exchange, Listening, Note
from ...system import cache_folder
from ...system.progress import Monitor
from .preferences import LivePreferences
from .task import Task

MOST_SHOWN = 100  # requests
_needed_to_start = attrgetter("host", "port", "key", "allowed", "parallel", "target")


def _speculation_of(options: Options) -> Options:
    return Options(
        speculation=options.speculation, draft_tokens=options.draft_tokens, exact=options.exact
    )


class LiveServer(QObject):
    changed = Signal()  # its settings, or whether it listens
    arrived = Signal(object)  # a list of new Exchanges
    advanced = Signal(object)  # the set of those that changed
    relisted = Signal()  # stored requests have joined `exchanges`, or left it
    failed = Signal(object)
    recovered = Signal(str)  # the message of a failure that no longer holds

    def __init__(self, client: EngineClient, preferences: LivePreferences, parent: QObject) -> None:
        super().__init__(parent)
        stored = ServerSettings.load()
        self.settings = replace(stored, parallel=max(1, min(stored.parallel, MAX_PARALLEL)))
        self.listening: Listening | None = None
        self.exchanges = deque[Exchange](maxlen=MOST_SHOWN)
        self.is_stopping = False
        self.problem = ""  # why it could not start, or could not load its model
        self._client, self._preferences = client, preferences
        self._open: dict[int, Exchange] = {}
        self._opened_at, self._recalled = time.time(), list[Exchange]()
        self._task = Task(self, produced=self._take, failed=self._fail, busy_changed=self._settle)
        self._recalling = Task(self, succeeded=self._relist)

    @cached_property
    def store(self) -> ServedStore:
        return ServedStore(is_on=self.settings.store, megabytes=self.settings.store_megabytes)

    @property
    def is_on(self) -> bool:
        return self._task.is_busy

    @property
    def is_ready(self) -> bool:
        return bool(self.listening and self.listening.is_ready and not self.is_stopping)

    @property
    def status(self) -> str:
        if self.is_stopping or not self.is_on:
            return "Stopping…" if self.is_stopping else "Stopped"
        if self.listening and self.listening.problem:
            return "No model"
        return "Running" if self.is_ready else "Starting…"

    @property
    def target(self) -> str | None:
        """The chat's, until the server has been started or given one."""
        return self.settings.target or self._preferences.now.target

    def defaults(self, path: str | None = None) -> Defaults:
        """For a model of the library, or for the target. Safe on any thread.

        The chat's own model is served with the chat's draft, so that the two share one engine.
        The chat's sampling and system prompt stay its own, and so does its model's Tune.
        """
        target = path or self.target or ""
        chat, now = self._preferences.setup, self._preferences.now
        if chat and chat.target == target:
            return Defaults(chat, _speculation_of(now.options))
        options, placement = now.settings_with(tuned_for(target) if target else None)
        blank = Setup(target=target, placement=placement)
        defaults = with_best_draft(target, Defaults(blank, _speculation_of(options)))
        if defaults.setup.draft and target in now.drafts_by_target:
            draft = now.drafts_by_target[target]
            if draft is None or os.path.exists(draft):
                return defaults._replace(setup=replace(defaults.setup, draft=draft))
        return defaults

    def choose_target(self, target: str | None) -> None:
        self.update(target=target or self.settings.target)

    @property
    def address(self) -> str:
        settings = self.settings
        return (
            self.listening.address if self.listening else address_of(settings.host, settings.port)
        )

    @property
    def in_progress(self) -> int:
        """The requests that wait, are being read or are being answered."""
        return len(self._open)

    def recall(self) -> None:
        """Lists the requests that were stored before this window opened."""
        self._recalling.start(partial(stored_exchanges, self._opened_at, MOST_SHOWN))

    def delete_stored(self) -> None:
        """Deletes the stored requests, and has the engine forget their prompts."""
        self._recalling.abandon()
        self._relist([])
        self.store.clear()
        self._client.forget_prompts(cache_folder.SERVED)

    def resume(self) -> None:
        """If it was left on."""
        if self.settings.is_on and self.target:
            self.switch(True)

    def switch(self, on: bool) -> None:
        self._recover()
        self.update(is_on=on, target=self.target)
        if on and not self.is_on:
            self._task.start(partial(self._serve, self.settings, self.store))
        elif self.is_on and not on:
            self.is_stopping = True
            self._task.cancel()
            self.changed.emit()

    def update(self, **changes: Any) -> None:
        if (updated := replace(self.settings, **changes)) != self.settings:
            if _needed_to_start(updated) != _needed_to_start(self.settings):
                self._recover()
            self.settings = updated
            self.store.is_on, self.store.megabytes = updated.store, updated.store_megabytes
            with reported_to(self.failed.emit):
                updated.save()
            self.changed.emit()

    def _serve(
        self, settings: ServerSettings, store: ServedStore, monitor: Monitor
    ) -> Iterator[Listening | Note]:
        from ...server import serving  # these bring Starlette and Uvicorn
        from ...server.guards import Access

        access = Access(
            settings.host, settings.port, settings.key, settings.hosts, settings.origins
        )
        listener = serving.listen(access)
        offering = Offering(self.defaults, lambda: self.settings.any_model)
        return serving.serve(
            listener, access, self._client, offering, store, settings.parallel, monitor
        )

    def _take(self, news: list[Listening | Note]) -> None:
        new, changed = [], set()
        for item in news:
            if isinstance(item, Listening):
                self.listening = item
                self.changed.emit()
                if item.problem:
                    self._fail(DraftscopeError(item.problem))
                elif item.is_ready:
                    self._recover()
                continue
            if item.number not in self._open:
                new.append(self._open.setdefault(item.number, Exchange(item.served)))
            changed.add(exchange := self._open[item.number])
            exchange.apply(item.event)
            if exchange.ended:
                del self._open[item.number]
                if exchange.run:
                    remember_in_background(exchange.run)
        self.exchanges += new
        self.arrived.emit(new)
        self.advanced.emit(changed)

    def _relist(self, recalled: list[Exchange]) -> None:
        live = [exchange for exchange in self.exchanges if exchange not in self._recalled]
        self._recalled, self.exchanges = recalled, deque([*recalled, *live], MOST_SHOWN)
        self.relisted.emit()

    def _fail(self, error: DraftscopeError) -> None:
        self.problem = str(error)
        self.failed.emit(error)

    def _recover(self) -> None:
        problem, self.problem = self.problem, ""
        if problem:
            self.recovered.emit(problem)

    def _settle(self, _is_busy: bool) -> None:
        self.listening, self.is_stopping = None, False
        self._open.clear()  # each start numbers its requests from 1
        self.changed.emit()
