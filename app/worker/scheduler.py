"""Runs several jobs at once on one thread, and puts their tokens into shared passes.

Each job is a greenlet that runs the same plain loop as it would alone. When it asks a model for a
pass, it is suspended. Once all are, a step runs one pass for as many as fit, and resumes them.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count

from greenlet import greenlet

from ..decoding.control.costs import PassLoad
from ..llama.context import CacheFullError
from ..llama.model import Model, Work
from ..llama.runtime import StopFlag
from ..protocol.errors import CancelledError
from .batching import choose_batch

# Frees a task's cells, calls the function to wait for room, gets them back, and returns their id.
Swap = Callable[[Callable[[], None]], int]


class PreemptedError(Exception):
    """Tells a task that an older one needs its cells."""


@dataclass(eq=False)
class EngineTask:
    fiber: greenlet
    is_cancelled: bool = False
    is_ready: Callable[[], bool] = lambda: True  # or else it waits for that
    model: Model | None = None  # with `work`: the pass that it waits for
    work: Work | None = None
    ticket: int = 0  # when it began to wait for that pass
    swap: Swap | None = None
    own_seconds: float = 0.0
    most_others: int = 0
    last_span: int = 1  # its tokens in its last pass of the target
    is_writing: bool = False  # its prompt is read, and its reply has begun


class Scheduler:
    """All but `cancel` belongs to the engine's main thread.

    Outside any task, as while a test drives a model, passes run at once and nothing waits.
    """

    def __init__(self, stop: StopFlag) -> None:
        self.stop, self._lock = stop, threading.Lock()
        self._tasks: list[EngineTask] = []
        self._queue: list[EngineTask] = []  # those that wait to be admitted, in order
        self._running: list[EngineTask] = []  # those that were admitted, the oldest first
        self._is_held = False  # by a task that runs alone
        self._current: EngineTask | None = None
        self._stoppable: EngineTask | None = None  # the one task that llama.cpp is working for
        self._resumed_at, self._tickets, self._ended = 0.0, count(), 0
        self._drafts_have_read = False  # since the target's last pass
        self._target: Model | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._tasks)

    @property
    def is_shared(self) -> bool:
        return len(self._running) > 1

    def manage(self, model: Model) -> None:
        model.submit = partial(self._submit, model)
        if model.is_target:
            self._target = model

    def spawn(self, job: Callable[[], None]) -> EngineTask:
        """`job` must raise nothing."""
        self._tasks.append(task := EngineTask(greenlet(job)))
        return task

    def cancel(self, task: EngineTask) -> None:
        """Safe from any thread. A pass is aborted only if it is this task's alone."""
        with self._lock:
            task.is_cancelled = True
            if task is self._stoppable:
                self.stop.set()

    def step(self) -> None:
        for task in list(self._tasks):
            if not task.fiber:  # it has not begun
                self._resume(task)
            elif task.is_cancelled:
                self._resume(task, CancelledError())
            elif not task.work and task.is_ready():
                self._resume(task)
        if model := self._next_model():
            waiting = sorted((t for t in self._tasks if t.model is model), key=lambda t: t.ticket)
            spans = [task.work for task in waiting if task.work]
            beside_reply = self.is_shared and any(task.is_writing for task in self._running)
            batch = choose_batch(model, spans, beside_reply=beside_reply)
            self._run(model, [task for task in waiting if task.work in batch])

    # What follows is for a task to call.

    @contextmanager
    def admitted(self, *, alone: bool) -> Iterator[None]:
        """Waits its turn, in order of arrival: for a free sequence, or for the whole engine."""
        if not (task := self._current):
            yield
            return
        self._queue.append(task)
        try:
            self.wait_until(lambda: self._queue[0] is task and self._has_place(alone=alone))
        finally:
            self._queue.remove(task)
        self._running.append(task)
        self._is_held, task.is_writing = alone, False
        self._note_others()
        try:
            yield
        finally:
            self._running.remove(task)
            self._is_held, self._ended, task.swap = False, self._ended + 1, None

    def allow_preemption(self, swap: Swap) -> None:
        if self._current:
            self._current.swap = swap

    def wait_until(self, condition: Callable[[], bool]) -> None:
        if self._current and not condition():
            self._current.is_ready = condition
            self._suspend(self._current)

    def wait_while(self, condition: Callable[[], bool]) -> None:
        self.wait_until(lambda: not condition())

    def pause(self) -> None:
        """Lets the others have a step."""
        self.stop.check()
        if self._current:
            self._current.is_ready = lambda: True
            self._suspend(self._current)

    def load(self) -> PassLoad:
        others = [task for task in self._running if task is not self._current]
        if self._target and self._target.is_recurrent:
            return PassLoad(len(others), len(others), needs_equal_spans=True)
        return PassLoad(len(others), sum(task.last_span for task in others))

    def count_others(self) -> int:
        if not (task := self._current):
            return 0
        most, task.most_others = task.most_others, len(self._running) - 1
        return most

    def own_clock(self) -> float:
        if not self._current:
            return time.perf_counter()
        return self._current.own_seconds + time.perf_counter() - self._resumed_at

    def _has_place(self, *, alone: bool) -> bool:
        places = 1 if alone or self._is_held or not self._target else self._target.pool.parallel
        return len(self._running) < places

    def _note_others(self) -> None:
        for task in self._running:
            task.most_others = max(task.most_others, len(self._running) - 1)

    def _submit(self, model: Model, work: Work) -> None:
        if not (task := self._current):
            return model.run([work])
        while True:
            task.model, task.work, task.ticket = model, work, next(self._tickets)
            try:
                return self._suspend(task)
            except PreemptedError:
                pass
            finally:
                task.model = task.work = None
            assert task.swap
            seq_id = task.swap(partial(self._wait_for_room, task))
            if model.is_target:
                work.seq_id = seq_id

    def _wait_for_room(self, task: EngineTask) -> None:
        """Until another task ends. It heads the queue meanwhile, so that no new one comes in."""
        ended = self._ended
        self._running.remove(task)
        self._queue.insert(0, task)
        try:
            self.wait_until(lambda: self._ended > ended or not self._running)
        finally:
            self._queue.remove(task)
            self._running.append(task)
            self._note_others()

    def _suspend(self, task: EngineTask) -> None:
        if task.is_cancelled:
            raise CancelledError
        assert task.fiber.parent
        task.fiber.parent.switch()

    def _resume(self, task: EngineTask, error: Exception | None = None) -> None:
        self._current, self._resumed_at = task, time.perf_counter()
        with self._working_for(task):
            task.fiber.throw(error) if error else task.fiber.switch()
        task.own_seconds += time.perf_counter() - self._resumed_at
        self._current = None
        if task.fiber.dead:
            self._tasks.remove(task)

    @contextmanager
    def _working_for(self, task: EngineTask | None) -> Iterator[None]:
        with self._lock:
            self._stoppable = task
            if task and task.is_cancelled:
                self.stop.set()
        try:
            yield
        finally:
            with self._lock:
                self._stoppable = None
                self.stop.clear()

    def _next_model(self) -> Model | None:
        """Guesses come first, so that every reply's draft is in the target's next pass.

        A draft model reads a prompt by turns with the target's passes.
        """
        waiting = [(task.model, task.work) for task in self._tasks if task.model and task.work]
        target = next((model for model, _ in waiting if model.is_target), None)
        drafts = [(model, work) for model, work in waiting if not model.is_target]
        if guessing := [model for model, work in drafts if work.rows]:
            return guessing[0]
        self._drafts_have_read = bool(drafts) and not (target and self._drafts_have_read)
        return drafts[0][0] if self._drafts_have_read else target

    def _run(self, model: Model, tasks: list[EngineTask]) -> None:
        batch, began = [task.work for task in tasks if task.work], time.perf_counter()
        try:
            with self._working_for(tasks[0] if len(tasks) == 1 else None):
                model.run(batch)
        except Exception as error:
            if not (isinstance(error, CacheFullError) and model.is_target and self._preempt()):
                for task in tasks:
                    self._resume(task, error)
            return
        seconds_per_token = (time.perf_counter() - began) / sum(len(work.tokens) for work in batch)
        # At once, while the logits and a recurrent model's snapshots are still this pass's.
        for task, work in zip(tasks, batch, strict=True):
            task.own_seconds += seconds_per_token * len(work.tokens)
            if model.is_target:
                task.last_span = len(work.tokens)
                task.is_writing |= work.rows > 0
            self._resume(task)

    def _preempt(self) -> bool:
        """The youngest gives up its cells. False if that would help nobody."""
        able = [task for task in self._running if task.swap and task.work]
        if not able or len(self._running) == 1:
            return False
        self._resume(able[-1], PreemptedError())
        return True
