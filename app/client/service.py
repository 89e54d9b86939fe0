"""Runs requests on a pair of models and journals them. The window and `generate` both use it."""

import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from ..gguf.model_file import open_model
from ..gguf.pairing import check_setup
from ..protocol.errors import CancelledError, DraftscopeError
from ..protocol.events import Loaded, Progress, RunEvent, RunFinished
from ..protocol.pipe import EngineJob, Report
from ..protocol.requests import Options, Request, Setup
from ..runs.journal import Journal
from ..runs.run import Run
from ..runs.session import Session
from ..system.progress import Monitor
from .process import EngineProcess

Update = Progress | Loaded | RunEvent
Answer = TypeVar("Answer")


def without_idle_drafters(setup: Setup, options: Options) -> Setup:
    """What may not run need not be loaded."""
    draft = None if options.speculation in ("off", "lookup") else setup.draft
    return replace(setup, draft=draft, head=options.speculation in ("auto", "head"))


class Chat:
    """Keeps the models loaded between runs. One thread drives it; any may call `kill`."""

    def __init__(self) -> None:
        self._process: EngineProcess | None = None
        self._setup: Setup | None = None
        self._head_was_wanted = False
        self.loaded: Loaded | None = None
        self.journal_problem: str | None = None

    @property
    def engine_pid(self) -> int | None:
        return self._process.pid if self._process else None

    def load(self, setup: Setup, cancel: threading.Event) -> Iterator[Update]:
        alive = self._process is not None and self._process.is_alive
        if alive and setup == self._setup:
            return
        check_setup(setup)
        if not alive or self._needs_new_process(setup):
            self.close()
            self._process, self._head_was_wanted = EngineProcess(), setup.head
        self._setup = None
        try:
            for update in self._updates(setup, cancel):
                self.loaded = update if isinstance(update, Loaded) else self.loaded
                yield update
        except DraftscopeError:
            self.close()
            raise
        self._setup = setup

    def generate(
        self, setup: Setup, request: Request, journal: Journal | None, cancel: threading.Event
    ) -> Iterator[Update]:
        """A run that has started always gets its RunFinished, even if the engine dies."""
        request.options.check()
        yield from self.load(setup, cancel)
        self.journal_problem, running = None, False
        try:
            for update in self._updates(request, cancel):
                if not isinstance(update, Progress | Loaded):
                    running = not isinstance(update, RunFinished)
                    self._record(journal, update)
                yield update
        except DraftscopeError as error:
            if running:
                stopped = isinstance(error, CancelledError)
                end = RunFinished("cancelled") if stopped else RunFinished("error", [], str(error))
                self._record(journal, end)
                yield end
            raise

    def prepare(self, setup: Setup, monitor: Monitor) -> None:
        for update in self.load(setup, monitor.cancel):
            if isinstance(update, Progress):
                monitor.report(update)

    def complete(self, setup: Setup, request: Request, monitor: Monitor) -> Run:
        """A whole run, with no journal."""
        session = Session()
        for update in self.generate(setup, request, None, monitor.cancel):
            if isinstance(update, Progress):
                monitor.report(update)
            elif not isinstance(update, Loaded):
                session.apply(update)
        session.runs[0].require_success()
        return session.runs[0]

    def ask(self, setup: Setup, job: EngineJob, kind: type[Answer], monitor: Monitor) -> Answer:
        self.prepare(setup, monitor)
        [answer] = [one for one in self._reports(job, monitor.cancel) if isinstance(one, kind)]
        return answer

    def check_alive(self) -> None:
        """Raises if the engine died while idle."""
        if self._process and self._setup and not self._process.is_alive:
            death = self._process.death()
            self.close()
            raise death

    def kill(self) -> None:
        if process := self._process:
            process.kill()

    def close(self) -> None:
        if self._process:
            self._process.close()
        self._process = self._setup = self.loaded = None

    def _needs_new_process(self, setup: Setup) -> bool:
        if self._setup is None or setup.needs_reload_from(self._setup):
            return True
        return setup.head and not self._head_was_wanted and open_model(Path(setup.target)).has_head

    def _updates(self, job: Setup | Request, cancel: threading.Event) -> Iterator[Update]:
        return (report for report in self._reports(job, cancel) if isinstance(report, Update))

    def _reports(self, job: EngineJob, cancel: threading.Event) -> Iterator[Report | None]:
        assert self._process
        try:
            yield from self._process.run(job, cancel)
        finally:
            if not self._process.is_alive:
                self.close()

    def _record(self, journal: Journal | None, event: RunEvent) -> None:
        """A disk that refuses the journal must not cost the reply."""
        if journal:
            try:
                journal.append(event)
                self.journal_problem = None
            except DraftscopeError as error:
                self.journal_problem = f"The session was not saved. {error}"
