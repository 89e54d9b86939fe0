"""The server's jobs in the engine's queue, and their events on the server's own loop."""

import asyncio
import queue
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count

from msgspec.structs import replace

from ..client.handle import Ended, Event, Handle
from ..client.service import EngineClient
from ..protocol.errors import CancelledError, DraftscopeError, warn
from ..protocol.events import RunStarted
from ..protocol.provenance import Provenance, Served
from ..protocol.requests import Request, Setup
from ..runs.served import ServedStore
from .refusals import RefusalError
from .traffic import Note

MOST_JOBS = 64  # waiting or running


@dataclass(eq=False)
class ServedJob:
    number: int
    served: Served
    handle: Handle
    notices: Sequence[str]  # the server's own, which join the engine's
    events: asyncio.Queue[Event] = field(default_factory=asyncio.Queue)


class ServedJobs:
    """All but `close` runs on the loop."""

    def __init__(self, client: EngineClient, store: ServedStore) -> None:
        self.notes: queue.Queue[Note] = queue.Queue()
        self._client, self._store, self._numbers = client, store, count(1)
        self._jobs: dict[int, ServedJob] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        self._told: str | None = None  # the last problem of the disk's
        self._evicting = ThreadPoolExecutor(1)  # which reads the folder, and so stays off the loop
        self._unsubscribe = client.subscribe(self._carry)

    def submit(
        self,
        setup: Setup,
        requests: list[Request],
        served: Served,
        notices: Sequence[str] = (),
        *,
        is_stored: bool,
    ) -> list[ServedJob]:
        if len(self._jobs) + len(requests) > MOST_JOBS:
            message = f"The queue is full, at {MOST_JOBS} replies. Try again when some have ended."
            raise RefusalError(message, 429, code="queue_full")
        self._loop, jobs = asyncio.get_running_loop(), []
        for request in requests:
            journal = self._store.journal() if is_stored else None
            handle = self._client.submit(
                setup, request, journal, provenance=Provenance(served=served)
            )
            self._jobs[handle.id] = job = ServedJob(next(self._numbers), served, handle, notices)
            jobs.append(job)
        return jobs

    def note_refusal(self, served: Served, error: DraftscopeError) -> None:
        self.notes.put(Note(next(self._numbers), served, Ended(error)))

    def cancel_all(self) -> None:
        cancel(list(self._jobs.values()))

    def close(self) -> None:
        """Once the loop has stopped."""
        self._unsubscribe()
        self.cancel_all()
        for job in self._jobs.values():
            self.notes.put(Note(job.number, job.served, Ended(CancelledError())))
            self._settle(job.handle)
        self._evicting.shutdown()

    def _carry(self, job_id: int, event: Event) -> None:
        if self._loop:
            with suppress(RuntimeError):  # it has closed
                self._loop.call_soon_threadsafe(self._deliver, job_id, event)

    def _deliver(self, job_id: int, event: Event) -> None:
        if job := self._jobs.get(job_id):
            if isinstance(event, RunStarted):
                event = replace(event, notices=[*event.notices, *job.notices])
            job.events.put_nowait(event)
            self.notes.put(Note(job.number, job.served, event))
            if isinstance(event, Ended):
                self._settle(self._jobs.pop(job_id).handle)

    def _settle(self, handle: Handle) -> None:
        if handle.journal:
            self._evicting.submit(self._store.add, handle.journal.path)
            if (problem := handle.journal_problem) and not self._told:
                warn(problem)
            self._told = problem


def cancel(jobs: list[ServedJob]) -> None:
    for job in reversed(jobs):  # the last first, so that none gets to start
        job.handle.cancel()
