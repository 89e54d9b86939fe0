"""The engine's one owner. The window and the commands submit jobs to it, from any thread."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ..gguf.model_file import open_model
from ..gguf.pairing import check_setup
from ..protocol.drafters import DRAFTERS, dropped_sentence
from ..protocol.errors import CancelledError, DraftscopeError, warn
from ..protocol.events import Loaded, Progress, RoundFinished, RunEvent, RunFinished, RunStarted
from ..protocol.pipe import Report, TeacherForce, TimeThreads
from ..protocol.provenance import Provenance
from ..protocol.requests import Request, Setup
from ..runs.continuation import Continuation
from ..runs.journal import Journal
from ..runs.run import Run
from ..system.failures import explained
from ..system.progress import POLL_SECONDS, Monitor
from .process import EngineProcess

HEALTH_SECONDS = 1.0  # between looks at an idle engine
NO_JOB = 0  # the id under which an idle engine's death is told


class Ended(NamedTuple):
    """The last event of every job."""

    error: DraftscopeError | None = None


Question = Request | TeacherForce | TimeThreads
Event = Report | Ended
Subscriber = Callable[[int, Event], None]  # called with a job's id, in order; it must not block


@dataclass(eq=False)
class Handle:
    """A submitted job. Its events fold into `run` on the thread that takes them."""

    id: int
    setup: Setup | None  # None asks for the engine itself: see EngineClient.exclusive
    question: Question | None  # None only loads
    journal: Journal | None
    withdraw: Callable[["Handle"], None]
    continuation: Continuation | None = None  # whose request the question is
    provenance: Provenance | None = None  # recorded with the run, and kept from the engine
    thread: int = field(default_factory=threading.get_ident)
    cancelled: threading.Event = field(default_factory=threading.Event)
    inbox: queue.SimpleQueue[Event] = field(default_factory=queue.SimpleQueue)
    run: Run | None = None
    journal_problem: str | None = None
    dropped: tuple[str, ...] = ()  # of a draft that failed to load, for the run's first round

    def cancel(self) -> None:
        """A job that waits leaves the queue. One that runs stops, and the models stay loaded."""
        self.cancelled.set()
        self.withdraw(self)

    def take(self, wait_seconds: float = 0.0) -> Event | None:
        try:
            event = self.inbox.get(timeout=wait_seconds)
        except queue.Empty:
            return None
        if isinstance(event, RunStarted):
            self.run = Run(event)
        elif self.run and isinstance(event, RunEvent):
            self.run.apply(event)
        return event

    def follow(self, monitor: Monitor) -> Iterator[Report]:
        """Blocks for each event, and raises the job's error. Walking away cancels the job."""
        try:
            while not isinstance(event := self.take(POLL_SECONDS), Ended):
                if monitor.cancel.is_set():
                    self.cancel()
                if isinstance(event, Progress):
                    monitor.report(event)
                elif event:
                    yield event
        finally:
            self.cancel()
        if event.error:
            raise event.error

    def wait(self, monitor: Monitor) -> Report | None:
        """The job's last report, which is its answer."""
        return next(iter(deque(self.follow(monitor), maxlen=1)), None)

    def finished_run(self, monitor: Monitor) -> Run:
        self.wait(monitor)
        assert self.run
        self.run.require_success()
        return self.run


class EngineClient:
    """Runs jobs one at a time, in order, on one engine, which stays loaded between them."""

    def __init__(self) -> None:
        self.loaded: Loaded | None = None
        self.setup: Setup | None = None  # what `loaded` answers, unless a draft failed to load
        self._process: EngineProcess | None = None
        self._started_for: Setup | None = None  # the one that the process loaded its target for
        self._lock = threading.Condition()  # over the rest
        self._ids = count(NO_JOB + 1)
        self._queue: list[Handle] = []
        self._running: Handle | None = None
        self._holder: int | None = None  # the thread that has the engine to itself
        self._subscribers: list[Subscriber] = []
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name="engine client", daemon=True)
        self._thread.start()

    @property
    def pid(self) -> int | None:
        return process.pid if (process := self._process) else None

    def submit(
        self,
        setup: Setup | None,
        question: Question | None = None,
        journal: Journal | None = None,
        continuation: Continuation | None = None,
        provenance: Provenance | None = None,
    ) -> Handle:
        with self._lock:
            handle = Handle(
                next(self._ids), setup, question, journal, self._withdraw, continuation, provenance
            )
            self._queue.append(handle)
            if self._closed:
                handle.cancel()
            elif self._running or self._next_in_turn() is not handle:
                self._publish(handle, Progress("Waiting for the models, which are in use"))
            self._lock.notify()
        return handle

    def subscribe(self, subscriber: Subscriber) -> Callable[[], None]:
        """To every event of every job, from now on. Returns what ends the subscription."""
        self._subscribers.append(subscriber)
        return partial(self._subscribers.remove, subscriber)

    @contextmanager
    def exclusive(self, monitor: Monitor) -> Iterator[None]:
        """Waits its turn, then holds other threads' jobs back, since they would spoil a timing."""
        try:
            self.submit(None).wait(monitor)
            yield
        finally:
            with self._lock:
                if self._holder == threading.get_ident():
                    self._holder = None
                    self._lock.notify()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for handle in filter(None, [*self._queue, self._running]):
                handle.cancel()
            if process := self._process:
                process.kill()
            self._lock.notify()
        self._thread.join()

    def _withdraw(self, handle: Handle) -> None:
        with self._lock:
            if handle in self._queue:
                self._queue.remove(handle)
                self._publish(handle, Ended(CancelledError()))

    def _next_in_turn(self) -> Handle | None:
        return next((one for one in self._queue if self._holder in (None, one.thread)), None)

    def _serve(self) -> None:
        while not self._closed:
            with self._lock:
                self._lock.wait_for(lambda: self._closed or self._next_in_turn(), HEALTH_SECONDS)
                if handle := self._next_in_turn():
                    self._queue.remove(handle)
                    self._holder = self._holder if handle.setup else handle.thread
                self._running = handle
            error = self._attempt(handle)
            with self._lock:
                self._running = None
                if handle or (error and not self._closed):
                    self._publish(handle, Ended(error))
        self._unload()

    def _attempt(self, handle: Handle | None) -> DraftscopeError | None:
        try:
            if handle and handle.setup:
                if isinstance(handle.question, Request):
                    handle.question.options.check()
                self._load(handle, handle.setup)
                if handle.question:
                    self._ask(handle, handle.question)
            elif not handle and self._process and not self._process.is_alive:
                raise self._process.death()
        except DraftscopeError as error:
            if not (self.loaded and self._process and self._process.is_alive):
                self._unload()
            return error
        except Exception as error:  # the queue must go on
            self._unload()
            return explained(error)
        return None

    def _load(self, handle: Handle, setup: Setup) -> None:
        alive = self._process is not None and self._process.is_alive
        if alive and setup == self.setup:
            return
        check_setup(setup)  # from headers, so that a bad choice unloads nothing
        if not alive or self._needs_new_process(setup):
            self._unload()
            with self._lock:
                if handle.cancelled.is_set():
                    raise CancelledError
                self._process, self._started_for = EngineProcess(), setup
        self.setup = None
        try:
            self._ask(handle, setup)
            self.setup = setup
        except DraftscopeError as error:
            is_drafts = setup.draft and self.loaded and not handle.cancelled.is_set()
            if not (is_drafts and isinstance(handle.question, Request)):
                raise
            self._go_on_without_draft(handle, setup, handle.question, error)

    def _go_on_without_draft(
        self, handle: Handle, setup: Setup, request: Request, error: DraftscopeError
    ) -> None:
        """Even if the draft took the engine down with it."""
        handle.dropped = (dropped_sentence(Path(setup.draft or "").name, str(error)),)
        self._load(handle, replace(setup, draft=None))
        kind = DRAFTERS.get(request.options.speculation)
        is_built_in = kind and kind.name == "head" and self.loaded and self.loaded.has_head
        if kind and kind.uses_file and not is_built_in:
            handle.question = replace(request, options=replace(request.options, speculation="off"))

    def _needs_new_process(self, setup: Setup) -> bool:
        assert self._started_for
        gains_head = setup.head and not self._started_for.head
        return setup.needs_reload_from(self._started_for) or (
            gains_head and open_model(Path(setup.target)).profile.has_head
        )

    def _ask(self, handle: Handle, job: Setup | Question) -> None:
        """A run that has started always gets its RunFinished, even if the engine dies."""
        assert self._process
        running = False
        reports: Iterator[Report] = filter(None, self._process.run(job, handle.cancelled))
        try:
            for report in handle.continuation.spliced(reports) if handle.continuation else reports:
                if handle.provenance and isinstance(report, RunStarted):
                    stored = report.request.with_provenance(handle.provenance)
                    report = replace(report, request=stored)
                if handle.dropped and isinstance(report, RoundFinished):
                    dropped, handle.dropped = (*handle.dropped, *(report.round.dropped or ())), ()
                    report = replace(report, round=replace(report.round, dropped=dropped))
                if isinstance(report, Loaded):
                    self.loaded = report
                elif isinstance(report, RunEvent):
                    running = not isinstance(report, RunFinished)
                    _record(handle, report)
                self._publish(handle, report)
        except DraftscopeError as error:
            if running:
                stopped = isinstance(error, CancelledError)
                end = RunFinished("cancelled") if stopped else RunFinished("error", [], str(error))
                _record(handle, end)
                self._publish(handle, end)
            raise

    def _publish(self, handle: Handle | None, event: Event) -> None:
        with self._lock:
            for subscriber in list(self._subscribers):
                try:
                    subscriber(handle.id if handle else NO_JOB, event)
                except Exception as error:  # one subscriber's fault must not cost the run
                    warn(str(explained(error)))
            if handle:
                handle.inbox.put(event)

    def _unload(self) -> None:
        if self._process:
            self._process.close()
        self._process = self.setup = self.loaded = None


def _record(handle: Handle, event: RunEvent) -> None:
    """A disk that refuses the journal must not cost the reply."""
    if handle.journal:
        try:
            handle.journal.append(event)
            handle.journal_problem = None
        except DraftscopeError as error:
            handle.journal_problem = f"The session was not saved. {error}"
