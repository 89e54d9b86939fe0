"""The main loop of the engine's process.

llama.cpp ends its process on a failed assertion, and a busy window would distort the timings that
the controller learns from. So it runs here, behind standard input and output.
"""

import os
import queue
import sys
import threading
import time
from pathlib import Path
from typing import BinaryIO

import msgspec

from ..gguf.model_file import open_model
from ..llama.devices import gpu_backends, local_devices, remote_devices, serve
from ..llama.runtime import Runtime, StopFlag, quantise
from ..llama.weights import dry_run
from ..protocol import pipe
from ..protocol.errors import CROSS_THE_PIPE, DraftscopeError
from ..protocol.events import Progress
from ..protocol.requests import Request, Setup
from ..system.failures import explained
from .runner import Runner

PROGRESS_INTERVAL_SECONDS = 0.1


class Worker:
    def __init__(self, commands: BinaryIO, reports: BinaryIO) -> None:
        self._commands, self._reports = commands, reports
        self._jobs: queue.SimpleQueue[pipe.EngineJob] = queue.SimpleQueue()
        self._stop = StopFlag()
        self._runtime = Runtime()
        self._runner: Runner | None = None
        self._last_progress = ("", 0.0)

    def serve(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        while True:
            job = self._jobs.get()
            try:
                self._do(job)
            except (DraftscopeError, MemoryError, OSError) as failure:
                error = explained(failure)
                self._send(pipe.Done(str(error), _public_kind(error)))
            else:
                self._send(pipe.Done())

    def _listen(self) -> None:
        decoder = msgspec.json.Decoder(pipe.Command)
        try:
            for line in self._commands:
                command = decoder.decode(line)
                if isinstance(command, pipe.Stop):
                    self._stop.set()
                else:
                    self._stop.clear()
                    self._jobs.put(command)
        finally:
            os._exit(0)  # the pipe closes however the parent ends, so nothing outlives it

    def _do(self, job: pipe.EngineJob) -> None:
        match job:
            case Setup():
                self._runner = self._runner or Runner(self._runtime, self._stop, job, self._send)
                self._send(self._runner.loaded)  # so the client knows that the rest is the draft's
                try:
                    self._runner.adapt(job)
                finally:  # the target is there, whatever became of the draft
                    self._send(self._runner.loaded)
            case Request() if self._runner:
                self._runner.generate(job, self._send)
            case pipe.TeacherForce() if self._runner:
                self._send(self._runner.teacher_force(job))
            case pipe.TimeThreads() if self._runner:
                self._send(self._runner.time_threads(job))
            case pipe.Quantise():
                quantise(self._runtime, job)
            case pipe.DryRun():
                dry_run(self._runtime, open_model(Path(job.path)))
            case pipe.Survey():
                devices = [*local_devices(), *remote_devices(job.rpc)]
                described = [one.describe() for one in devices]
                build, problem = self._runtime.build(), self._runtime.kernels_problem
                self._send(pipe.Surveyed(build, described, gpu_backends(), problem))
            case pipe.Serve():
                self._runtime.use_kernels(job.kernels, job.threads)
                serve(job.address, job.threads)
            case _:
                raise AssertionError("the client loads before it asks")

    def _send(self, report: pipe.Report) -> None:
        if isinstance(report, Progress):
            stage, sent = self._last_progress
            if stage == report.stage and time.monotonic() - sent < PROGRESS_INTERVAL_SECONDS:
                return
            self._last_progress = (report.stage, time.monotonic())
        self._reports.write(msgspec.json.encode(report) + b"\n")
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
