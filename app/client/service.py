"""The engine's one owner. The window and the commands submit jobs to it, from any thread."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path

from msgspec.structs import replace

from ..protocol.drafters import DRAFTERS, dropped_sentence
from ..protocol.errors import CancelledError, DraftscopeError, warn
from ..protocol.events import Loaded, Progress, RoundFinished, RunEvent, RunFinished, RunStarted
from ..protocol.pipe import Forget, Load, Report
from ..protocol.provenance import Provenance
from ..protocol.requests import Request, Setup, images_in
from ..runs.continuation import Continuation
from ..runs.journal import Journal
from ..runs.stored_images import KnownImages
from ..system import cache_folder
from ..system.failures import explained
from ..system.progress import Monitor
from .engine import Engine
from .handle import Ended, Event, Handle, Question, Subscriber

HEALTH_SECONDS = 1.0  # between looks at an idle engine
CLOSING_SECONDS = 0.5  # guessed: for running jobs to stop, so that the prompt cache can be written
NO_JOB = 0  # the id under which an idle engine's death is told


class EngineClient:
    """Runs jobs on one engine, which stays loaded between them.

    They run one at a time and in order, except that the server's requests run beside each other,
    and beside one request of any other origin. Once a model is loaded, the server's requests that
    were waiting for it go first, so that two clients with two models do not reload at each request.
    """

    def __init__(self, *, has_chat: bool = False) -> None:
        """With `has_chat`, the engine keeps a sequence for a reply beside the server's."""
        self._engine, self._has_chat = Engine(), has_chat
        self._lock = threading.Condition()  # over the rest
        self._ids = count(NO_JOB + 1)
        self._waited_for_load: set[int] = set()  # the jobs that were queued when it last ended
        self._queue: list[Handle] = []
        self._running: list[Handle] = []
        self._served_at_once = 0  # while no server runs
        self._holder: int | None = None  # the thread that has the engine to itself
        self._subscribers: list[Subscriber] = []
        self._closed = False
        self._thread = threading.Thread(target=self._watch, name="engine client", daemon=True)
        self._thread.start()

    @property
    def loaded(self) -> Loaded | None:
        return self._engine.loaded

    @property
    def setup(self) -> Setup | None:
        """What `loaded` answers, unless a draft failed to load."""
        return self._engine.setup

    @property
    def pid(self) -> int | None:
        return process.pid if (process := self._engine.process) else None

    @property
    def has_died(self) -> bool:
        """Until its death has been told, which for an idle engine takes a moment."""
        return bool((process := self._engine.process) and not process.is_alive and self.setup)

    def context_of(self, setup: Setup) -> int | None:
        """None until it has been loaded, unless the set-up names one."""
        return self._engine.context_of(setup)

    def submit(
        self,
        setup: Setup | None,
        question: Question | None = None,
        journal: Journal | None = None,
        continuation: Continuation | None = None,
        provenance: Provenance | None = None,
    ) -> Handle:
        job = setup, question, journal, self._withdraw, continuation, provenance
        return self._enqueue(Handle(next(self._ids), *job))

    def eject(self) -> Handle:
        """In its turn, ends the engine, which frees the models' memory. Any job loads again."""
        return self._enqueue(
            Handle(next(self._ids), None, None, None, self._withdraw, unloads=True)
        )

    def _enqueue(self, handle: Handle) -> Handle:
        with self._lock:
            self._queue.append(handle)
            if self._closed:
                handle.cancel()
            self._start_jobs()
            if handle in self._queue:
                self._publish(handle, Progress("Waiting for the models, which are in use"))
        return handle

    def subscribe(self, subscriber: Subscriber) -> Callable[[], None]:
        """To every event of every job, from now on. Returns what ends the subscription."""
        self._subscribers.append(subscriber)
        return partial(self._subscribers.remove, subscriber)

    @contextmanager
    def serving(self, parallel: int) -> Iterator[None]:
        """Meanwhile so many of the server's requests run at once. More may take a reload."""
        self._served_at_once = parallel
        try:
            yield
        finally:
            self._served_at_once = 0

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
                    self._start_jobs()

    def forget_prompts(self, owner: str | None = None) -> None:
        """Deletes an owner's cached prompts, or all, from the disk and from the engine."""
        cache_folder.clear(owner)
        if process := self._engine.process:
            process.send(Forget(owner))

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for handle in [*self._queue, *self._running]:
                handle.cancel()
            while not self._lock.wait_for(lambda: not self._running, CLOSING_SECONDS):
                if process := self._engine.process:
                    process.kill()
            self._lock.notify_all()
        self._thread.join()

    @property
    def _parallel(self) -> int:
        return max(1, self._served_at_once + int(self._has_chat))

    def _withdraw(self, handle: Handle) -> None:
        with self._lock:
            if handle in self._queue:
                self._queue.remove(handle)
                self._publish(handle, Ended(CancelledError()))
                self._start_jobs()

    def _watch(self) -> None:
        """Tells of an idle engine's death, and ends the engine when the client is closed."""
        with self._lock:
            while not self._lock.wait_for(
                lambda: self._closed and not self._running, HEALTH_SECONDS
            ):
                process = self._engine.process
                if process and not (process.is_alive or self._running):
                    death = process.death()
                    self._engine.unload()
                    self._publish(None, Ended(death))
        self._engine.unload()

    def _start_jobs(self) -> None:
        while not self._closed and (handle := self._next_in_turn()):
            self._queue.remove(handle)
            if not (handle.setup or handle.unloads):
                self._holder = handle.thread
            run = partial(self._run, handle, is_alone=not self._running)
            try:
                threading.Thread(target=run, name="engine job", daemon=True).start()
            except RuntimeError as error:  # a limit on memory or on threads
                self._publish(handle, Ended(explained(error)))
            else:
                self._running.append(handle)

    def _next_in_turn(self) -> Handle | None:
        """A job that needs the engine to itself holds back all later ones, or it might starve."""
        for handle in sorted(self._queue, key=self._goes_first, reverse=True):
            if self._holder not in (None, handle.thread):
                continue
            if not self._running:
                return handle
            if not all(map(self._fits_loaded_engine, (handle, *self._running))):
                return None
            alike = sum(other.is_served == handle.is_served for other in self._running)
            has_place = alike < (self._served_at_once if handle.is_served else 1)
            if has_place and len(self._running) < self._parallel:
                return handle
        return None

    def _goes_first(self, handle: Handle) -> bool:
        has_waited = handle.is_served and handle.id in self._waited_for_load
        return has_waited and self._fits_loaded_engine(handle)

    def _fits_loaded_engine(self, handle: Handle) -> bool:
        if not (handle.setup and handle.can_share):
            return False
        setup = self._engine.without_failed_draft(handle.setup)
        return self._engine.is_ready_for(Load(setup, self._parallel))

    def _run(self, handle: Handle, *, is_alone: bool) -> None:
        """On a thread of the job's own."""
        error = None
        try:
            if handle.unloads:
                self._engine.unload()
            elif handle.setup:
                if isinstance(handle.question, Request):
                    handle.question.options.check()
                if is_alone:
                    self._load(handle, handle.setup)
                if handle.question:
                    self._ask(handle, self._prepared(handle, handle.setup, handle.question))
        except Exception as failure:  # the queue must go on
            error = explained(failure)
        with self._lock:
            self._running.remove(handle)
            if error and not (self._running or (self.loaded and self._engine.is_alive)):
                self._engine.unload()
            self._publish(handle, Ended(error))
            self._start_jobs()
            self._lock.notify_all()

    def _load(self, handle: Handle, setup: Setup) -> None:
        """A request goes on without a draft that fails, even if that took the engine down."""
        engine, is_request = self._engine, isinstance(handle.question, Request)

        def load(chosen: Setup) -> None:
            engine.load(
                Load(chosen, self._parallel), handle.cancelled, partial(self._publish, handle)
            )

        first = engine.without_failed_draft(setup) if is_request else setup
        was_loaded = engine.is_ready_for(Load(first, self._parallel))
        try:
            load(first)
        except DraftscopeError:
            if not (is_request and engine.draft_failure(first)):
                raise
            load(replace(setup, draft=None))
        with self._lock:
            if not was_loaded:
                self._waited_for_load = {waiting.id for waiting in self._queue}
            self._start_jobs()

    def _prepared(self, handle: Handle, setup: Setup, question: Question) -> Question:
        if not isinstance(question, Request):
            return question
        options = question.options
        if failure := self._engine.draft_failure(setup):
            handle.dropped = (dropped_sentence(Path(setup.draft or "").name, str(failure)),)
            kind = DRAFTERS.get(options.speculation)
            is_built_in = kind and kind.name == "head" and self.loaded and self.loaded.has_head
            if kind and kind.uses_file and not is_built_in:
                options = replace(options, speculation="off")
        may_share = handle.can_share and self._parallel > 1 and self._holder is None
        return replace(
            question, options=options, cache_owner=handle.cache_owner, may_share=may_share
        )

    def _ask(self, handle: Handle, question: Question) -> None:
        """A run that has started always gets its RunFinished, even if the engine dies."""
        assert self._engine.process
        running = False
        reports: Iterator[Report] = filter(
            None, self._engine.process.run(question, handle.cancelled)
        )
        try:
            for report in handle.continuation.spliced(reports) if handle.continuation else reports:
                if isinstance(report, RunStarted) and isinstance(question, Request):
                    # Else each turn's record would hold its own copy of every earlier image.
                    report = KnownImages(images_in(question.messages)).put_back_into(report)
                if handle.provenance and isinstance(report, RunStarted):
                    stored = report.request.with_provenance(handle.provenance)
                    report = replace(report, request=stored)
                if handle.dropped and isinstance(report, RoundFinished):
                    dropped, handle.dropped = (*handle.dropped, *(report.round.dropped or ())), ()
                    report = replace(report, round=replace(report.round, dropped=dropped))
                if isinstance(report, RunEvent):
                    running = not isinstance(report, RunFinished)
                    handle.record(report)
                self._publish(handle, report)
        except DraftscopeError as error:
            if running:
                stopped = isinstance(error, CancelledError)
                end = RunFinished("cancelled") if stopped else RunFinished("error", [], str(error))
                handle.record(end)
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
