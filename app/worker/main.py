"""The main loop of the engine's process.

llama.cpp ends its process on a failed assertion, and a busy window would distort the timings that
the controller learns from. So it runs here, behind standard input and output.
"""

import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import msgspec

from ..gguf.model_file import open_model
from ..llama.devices import gpu_backends, local_devices, local_gpus, remote_devices, serve
from ..llama.runtime import Runtime, StopFlag, quantise
from ..llama.weights import dry_run
from ..protocol import pipe
from ..protocol.errors import CROSS_THE_PIPE, DraftscopeError
from ..protocol.events import Progress
from ..protocol.requests import Request
from ..system import cache_folder
from ..system.failures import explained
from .examining import time_passes, trace_logits
from .measuring import drafter_hits, thread_timings
from .runner import Runner
from .scheduler import EngineTask, Scheduler
from .vocabulary import VocabularyWorker

PROGRESS_INTERVAL_SECONDS = 0.1
# Both guessed. The prompt cache is written once the engine has been idle so long, since an agent's
# next request often follows at once; and between others' passes once it has waited so long.
IDLE_SECONDS, OVERDUE_SECONDS = 0.1, 30.0

Send = Callable[[pipe.Report], None]


class Worker:
    def __init__(self, commands: BinaryIO, reports: BinaryIO) -> None:
        self._commands, self._reports = commands, reports
        self._inbox: queue.Queue[pipe.Command] = queue.Queue()
        self._scheduler, self._runtime = Scheduler(StopFlag()), Runtime()
        self._runner: Runner | None = None
        self._vocabulary = VocabularyWorker(self._runtime)
        self._tasks: dict[int, EngineTask] = {}  # by job id
        self._idle_task: EngineTask | None = None  # it gives way to any command
        self._last_progress: dict[int, tuple[str, float]] = {}  # its stage and time, by job id
        self._saved_at = self._busy_at = time.monotonic()

    def serve(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        while True:
            self._save_if_due()
            self._start_idle_work_if_due()
            self._take_commands()
            if self._scheduler.is_busy:
                self._scheduler.step()
                self._busy_at = time.monotonic()

    def _listen(self) -> None:
        decoder = msgspec.json.Decoder(pipe.Command)
        try:
            for line in self._commands:
                self._inbox.put(command := decoder.decode(line))
                # At once too, to abort the pass that is running.
                if isinstance(command, pipe.Stop):
                    self._obey(command)
                elif idle_task := self._idle_task:
                    self._scheduler.cancel(idle_task)
        finally:
            os._exit(0)  # the pipe closes however the parent ends, so nothing outlives it

    def _take_commands(self) -> None:
        """Waits for one only while there is nothing else to do."""
        if not self._scheduler.is_busy:
            delay = max(0.0, self._busy_at + IDLE_SECONDS - time.monotonic())
            has_work = self._has_unsaved or self._has_idle_work
            with suppress(queue.Empty):
                self._obey(self._inbox.get(timeout=delay if has_work else None))
        while not self._inbox.empty():
            self._obey(self._inbox.get())

    def _obey(self, command: pipe.Command) -> None:
        match command:
            case pipe.Start():
                self._stop_idle_work()
                self._tasks[command.job_id] = self._scheduler.spawn(partial(self._attempt, command))
            case pipe.Stop() if task := self._tasks.get(command.job_id):
                self._scheduler.cancel(task)
            case pipe.Forget() if self._runner:
                self._stop_idle_work()
                self._runner.forget(command.owner)
                cache_folder.clear(command.owner)  # it may have written since the client cleared

    @property
    def _has_unsaved(self) -> bool:
        return bool(self._runner and self._runner.pair.has_unsaved)

    @property
    def _has_idle_work(self) -> bool:
        return bool(self._runner and self._runner.idle_work.is_waiting)

    def _start_idle_work_if_due(self) -> None:
        """Once the prompt cache is safe on the disk."""
        is_idle = not self._scheduler.is_busy and time.monotonic() >= self._busy_at + IDLE_SECONDS
        if self._runner and is_idle and self._has_idle_work and not self._has_unsaved:
            self._idle_task = self._scheduler.spawn(self._runner.idle_work.do_next)

    def _stop_idle_work(self) -> None:
        if task := self._idle_task:
            self._scheduler.cancel(task)
            while not task.fiber.dead:
                self._scheduler.step()
            self._idle_task = None

    def _save_if_due(self) -> None:
        """Never beside a reply that runs alone, whose speed is being measured."""
        now, scheduler = time.monotonic(), self._scheduler
        if not (self._runner and self._has_unsaved):
            self._saved_at = now
            return
        is_due = now >= self._busy_at + IDLE_SECONDS or now > self._saved_at + OVERDUE_SECONDS
        if is_due and (scheduler.is_shared or not scheduler.is_busy):
            self._runner.pair.save_next()

    def _attempt(self, start: pipe.Start) -> None:
        """Whatever goes wrong costs this job alone."""
        send = partial(self._send, start.job_id)
        try:
            self._do(start.job, send)
        except Exception as failure:
            error = explained(failure)
            send(pipe.Done(str(error), _public_kind(error), error.details))
        else:
            send(pipe.Done())
        finally:
            del self._tasks[start.job_id]
            self._last_progress.pop(start.job_id, None)

    def _do(self, job: pipe.EngineJob, send: Send) -> None:
        """The client sends only requests while another job is running."""
        match job:
            case pipe.Load():
                self._load(job, send)
            case Request() if self._runner:
                self._runner.generate(job, send)
            case pipe.TeacherForce() if self._runner:
                send(drafter_hits(self._runner.pair, job))
            case pipe.TimeThreads() if self._runner:
                send(thread_timings(self._runner.pair, job))
            case pipe.TraceLogits() if self._runner:
                send(trace_logits(self._runner.pair.target, job))
            case pipe.TimePasses() if self._runner:
                send(time_passes(self._runner.pair.target, job))
            case pipe.FindExactSizes() if self._runner:
                found = self._runner.exact_calibration(send)
                send(pipe.ExactSizes(sorted(found.exact_sizes), found.batch_invariant))
            case pipe.SaveCache():
                while self._runner and self._has_unsaved:
                    self._runner.pair.save_next()
            case pipe.Quantise():
                quantise(self._runtime, job)
            case pipe.DryRun():
                dry_run(self._runtime, open_model(Path(job.path)))
            case pipe.BuildPrompt() | pipe.Tokenize():
                send(self._vocabulary.answer(job))
            case pipe.Survey():
                send(self._survey(job))
            case pipe.Serve():
                self._runtime.use_kernels(job.kernels, job.threads)
                serve(job.address, job.threads)
            case _:
                raise AssertionError("the client loads before it asks")

    def _survey(self, job: pipe.Survey) -> pipe.Surveyed:
        return pipe.Surveyed(
            self._runtime.build(),
            [device.describe() for device in (*local_devices(), *remote_devices(job.rpc))],
            gpu_backends(),
            self._runtime.kernels_problem,
            self._runtime.gpu_problem,
            tuple(gpu.describe().name for gpu in local_gpus() if not gpu.is_used_unasked),
        )

    def _load(self, job: pipe.Load, send: Send) -> None:
        if not self._runner:
            self._runner = Runner(self._runtime, self._scheduler, job.setup, job.parallel, send)
        send(self._runner.pair.loaded)  # so the client knows that the rest is the draft's
        try:
            self._runner.adapt(job.setup, send)
        finally:  # the target is there, whatever became of the draft
            send(self._runner.pair.loaded)

    def _send(self, job_id: int, report: pipe.Report) -> None:
        if isinstance(report, Progress):
            stage, sent = self._last_progress.get(job_id, ("", 0.0))
            if stage == report.stage and time.monotonic() - sent < PROGRESS_INTERVAL_SECONDS:
                return
            self._last_progress[job_id] = report.stage, time.monotonic()
        self._reports.write(msgspec.json.encode((job_id, report)) + b"\n")
        self._reports.flush()


def _public_kind(error: DraftscopeError) -> str:
    return next(kind.__name__ for kind in CROSS_THE_PIPE if isinstance(error, kind))


def main() -> None:
    commands, reports = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # On Windows, a DLL that looks at standard input as it loads would wait for the listener's read.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # whatever a library prints must stay out of the pipe
    try:
        Worker(commands, reports).serve()
    except BaseException:
        sys.excepthook(*sys.exc_info())
        sys.stderr.flush()
    os._exit(1)  # an orderly exit would wait on the listener's hold of the pipe
