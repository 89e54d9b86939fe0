"""A job that was submitted to the engine, as its submitter sees it."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import UNSET

from ..protocol.errors import DraftscopeError
from ..protocol.events import Progress, RunEvent, RunStarted
from ..protocol.pipe import Report, TeacherForce, TimeThreads
from ..protocol.provenance import Provenance
from ..protocol.requests import Request, Setup
from ..runs.continuation import Continuation
from ..runs.journal import Journal
from ..runs.run import Run
from ..system import cache_folder
from ..system.progress import POLL_SECONDS, Monitor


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
    unloads: bool = False  # the job ends the engine, and has no set-up
    thread: int = field(default_factory=threading.get_ident)
    cancelled: threading.Event = field(default_factory=threading.Event)
    # Not a SimpleQueue, whose get(timeout) can hang for ever after a signal in Python 3.11.
    inbox: queue.Queue[Event] = field(default_factory=queue.Queue)
    run: Run | None = None
    journal_problem: str | None = None
    dropped: tuple[str, ...] = ()  # of a draft that failed to load, for the run's first round

    @property
    def is_served(self) -> bool:
        return bool(self.provenance and self.provenance.served)

    @property
    def can_share(self) -> bool:
        """A rerun with the target alone and a lane of a comparison are timings, so they cannot."""
        origin = self.provenance or Provenance()
        is_timing = origin.baseline_for is not None or origin.lane is not UNSET
        return isinstance(self.question, Request) and not is_timing

    @property
    def cache_owner(self) -> str:
        """A prompt goes into the cache's files only if its session is stored as well."""
        if not self.journal:
            return ""
        return cache_folder.SERVED if self.is_served else cache_folder.owner_of(self.journal.path)

    def record(self, event: RunEvent) -> None:
        """A disk that refuses the journal must not cost the reply."""
        if self.journal:
            try:
                self.journal.append(event)
                self.journal_problem = None
            except DraftscopeError as error:
                self.journal_problem = f"The session was not saved. {error}"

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
