"""Starts the engine's process, talks to it, and explains its death."""

import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

import msgspec

from ..protocol.errors import CROSS_THE_PIPE, CancelledError, EngineDiedError
from ..protocol.gpu_start import CRASHED, GPU_VARIABLE, STARTED, STARTING
from ..protocol.pipe import ENGINE_FLAG, Answer, Command, Done, EngineJob, Report, Start, Stop
from ..system.limits import memory_limit, process_limit
from ..system.progress import POLL_SECONDS, Monitor

STOP_SECONDS = 8.0  # guessed: a pass on a GPU or over RPC cannot be aborted
LAST_WORDS_SECONDS = 2.0  # guessed: a child of the engine, such as a console, may hold its pipes
LOG_TAIL_LINES, LOG_TAIL_BYTES = 100, 4000
TUNING = {
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # weights in huge pages stream faster
    "GGML_NO_BACKTRACE": "1",  # or a failed assertion starts a debugger
}
TRY_AGAIN = "Load the models again; if it recurs, try another file or fewer GPU layers."
WINDOWS_CRASHES = {
    0xC0000005: "an access violation",
    0xC0000017: "a lack of memory",
    0xC000001D: "an illegal instruction",
    0xC00000FD: "a stack overflow",
    0xC0000135: "a missing DLL",
    0xC0000409: "a failed assertion",  # the UCRT's abort
}
REMEDIES = {
    "rpc server crashed": "An RPC server went away: start it again, then load the models again.",
    "timeout (0:": "The chat template never finished: use raw completion (--raw).",
    "out of memory": "Memory ran out: use fewer GPU layers or a smaller context.",
    "outofdevicememory": "The GPU's memory ran out: use fewer GPU layers or a smaller context.",
}


class _Job(NamedTuple):
    cancel: threading.Event
    reports: queue.Queue[Report | None]  # None once the process has ended


class EngineProcess:
    """Jobs may run on it from several threads at once."""

    _has_driver_crashed = False  # in any of them, so that later ones start without the GPU

    def __init__(self, **environment: str) -> None:
        self._environment = environment
        self._lock, self._sending = threading.Lock(), threading.Lock()
        self._ids = count(1)
        self._jobs: dict[int, _Job] = {}
        self._start()

    def _start(self) -> None:
        without_gpu = {GPU_VARIABLE: CRASHED} if EngineProcess._has_driver_crashed else {}
        self._process = subprocess.Popen(
            _command_line(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=TUNING | dict(os.environ) | self._environment | without_gpu,
            # Ctrl-C belongs to the parent, which stops the run in good order.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        self._has_ended = False  # its reports have
        self._is_starting_driver = False
        self._log: deque[bytes] = deque(maxlen=LOG_TAIL_LINES)  # in memory: the disk may be full
        self._readers = [
            threading.Thread(target=read, name="engine reader", daemon=True)
            for read in (self._read, self._read_log)
        ]
        for reader in self._readers:
            reader.start()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def run(
        self, job: EngineJob, cancel: threading.Event, patience_seconds: float = STOP_SECONDS
    ) -> Generator[Report | None, None, None]:
        """Yields the job's reports, and None now and then while it is silent.

        A job that is left unread ends the process. So does one that ignores `cancel` for
        `patience_seconds`, unless another job is still wanted: a shared pass is not aborted.
        If a GPU's driver kills the process as it starts, the job runs in another, on the CPU.
        """
        try:
            yield from self._run(job, cancel, patience_seconds)
        except EngineDiedError:
            if not self._is_starting_driver:
                raise
            EngineProcess._has_driver_crashed = True
            self._start()
            yield from self._run(job, cancel, patience_seconds)

    def _run(
        self, job: EngineJob, cancel: threading.Event, patience_seconds: float
    ) -> Generator[Report | None, None, None]:
        job_id, own, deadline, finished = next(self._ids), _Job(cancel, queue.Queue()), None, False
        with self._lock:
            self._jobs[job_id] = own
            if self._has_ended:
                own.reports.put(None)
        self.send(Start(job_id, job))
        try:
            while True:
                if cancel.is_set() and deadline is None:
                    self.send(Stop(job_id))
                if cancel.is_set() and (deadline is None or self._has_wanted_job):
                    deadline = time.monotonic() + patience_seconds
                elif deadline is not None and time.monotonic() >= deadline:
                    raise CancelledError
                try:
                    report = own.reports.get(timeout=POLL_SECONDS)
                except queue.Empty:
                    yield None
                    continue
                if report is None:
                    raise CancelledError if cancel.is_set() else self.death()
                if isinstance(report, Done):
                    finished = True
                    return _raise_for(report)
                yield report
        finally:
            with self._lock:
                del self._jobs[job_id]
            if not finished:
                self.close()

    def send(self, command: Command) -> None:
        assert self._process.stdin
        line = msgspec.json.encode(command) + b"\n"
        with self._sending, suppress(OSError, ValueError):  # the reader reports a dead process
            self._process.stdin.write(line)
            self._process.stdin.flush()

    def kill(self) -> None:
        """Safe from any thread."""
        self._process.kill()

    def close(self) -> None:
        self.kill()
        self._wait()
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()

    def death(self) -> EngineDiedError:
        code = self._wait()
        log_tail = b"".join(self._log.copy())[-LOG_TAIL_BYTES:].decode("utf-8", "replace").strip()
        how, remedy = explain_exit(code)
        remedy = next((said for sign, said in REMEDIES.items() if sign in log_tail.lower()), remedy)
        return EngineDiedError(f"The engine stopped unexpectedly, {how}. {remedy}", log_tail)

    def _wait(self) -> int:
        code = self._process.wait()
        for reader in self._readers:
            reader.join(LAST_WORDS_SECONDS)
        return code

    @property
    def _has_wanted_job(self) -> bool:
        with self._lock:
            return not all(job.cancel.is_set() for job in self._jobs.values())

    def _read(self) -> None:
        assert self._process.stdout
        decoder = msgspec.json.Decoder(Answer)
        try:
            with self._process.stdout as lines:
                for line in lines:
                    job_id, report = decoder.decode(line)
                    if job := self._jobs.get(job_id):
                        job.reports.put(report)
        except msgspec.DecodeError:  # its last line, torn by its death
            self.kill()
        finally:
            with self._lock:
                self._has_ended = True
                for job in self._jobs.values():
                    job.reports.put(None)

    def _read_log(self) -> None:
        assert self._process.stderr
        with self._process.stderr as lines:
            for line in lines:
                sign = line.decode("utf-8", "replace").strip()
                if sign in (STARTING, STARTED):
                    self._is_starting_driver = sign == STARTING
                else:
                    self._log.append(line)


def explain_exit(code: int) -> tuple[str, str]:
    """How the engine ended, and what to do. A signal is negative, and Windows has its NTSTATUS."""
    name = signal.Signals(-code).name if code < 0 else WINDOWS_CRASHES.get(code)
    remedy = str(process_limit() or TRY_AGAIN)
    if name in ("SIGKILL", "a lack of memory"):
        remedy = f"Memory may have run out: try a smaller model or context. {memory_limit() or ''}"
    elif name in ("SIGILL", "an illegal instruction"):
        remedy = "llama.cpp was built for another processor: reinstall it on this one."
    elif name == "a missing DLL":
        remedy = "Install Draftscope again, and check that no antivirus removed a part of it."
    return f"on {name}" if name else f"with exit code {code}", remedy.strip()


def _raise_for(done: Done) -> None:
    for kind in CROSS_THE_PIPE:
        if kind.__name__ == done.kind:
            raise kind(done.error or "", **done.details)


def _command_line() -> list[str]:
    if getattr(sys, "frozen", False):
        return [sys.executable, ENGINE_FLAG]
    # The package's name is generic, so the working folder must not get to supply it.
    root = str(Path(__file__).parents[2])
    start = "import sys; sys.path.insert(0, sys.argv.pop(1)); from app.__main__ import main; main()"
    return [sys.executable, "-P", "-c", start, root, ENGINE_FLAG]


def run_apart(job: EngineJob, monitor: Monitor) -> Iterator[Report | None]:
    """In an engine of its own, which holds no model for others and so need not wait its turn."""
    with closing(EngineProcess()) as process:
        yield from process.run(job, monitor.cancel, patience_seconds=0)
