"""Starts the engine's process, talks to it, and explains its death."""

import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import msgspec

from ..protocol.errors import CROSS_THE_PIPE, CancelledError, EngineDiedError
from ..protocol.pipe import ENGINE_FLAG, Command, Done, EngineJob, Report, Stop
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


class EngineProcess:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            _command_line(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=TUNING | dict(os.environ),
            # Ctrl-C belongs to the parent, which stops the run in good order.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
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
    ) -> Iterator[Report | None]:
        """Yields the job's reports, and None now and then while it is silent.

        A job that ignores `cancel` for `patience_seconds`, or is left unread, ends the process.
        """
        decoder, deadline, finished = msgspec.json.Decoder(Report), None, False
        self._send(job)
        try:
            while True:
                if cancel.is_set() and deadline is None:
                    self._send(Stop())
                    deadline = time.monotonic() + patience_seconds
                if deadline is not None and time.monotonic() >= deadline:
                    raise CancelledError
                try:
                    line = self._lines.get(timeout=POLL_SECONDS)
                except queue.Empty:
                    yield None
                    continue
                if not line.endswith(b"\n"):
                    raise CancelledError if cancel.is_set() else self.death()
                report = decoder.decode(line)
                if isinstance(report, Done):
                    finished = True
                    return _raise_for(report)
                yield report
        finally:
            if not finished:
                self.close()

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

    def _send(self, command: Command) -> None:
        assert self._process.stdin
        with suppress(OSError):  # the reader reports a dead process
            self._process.stdin.write(msgspec.json.encode(command) + b"\n")
            self._process.stdin.flush()

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                self._lines.put(line)
        self._lines.put(b"")

    def _read_log(self) -> None:
        assert self._process.stderr
        with self._process.stderr as lines:
            self._log.extend(lines)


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
            raise kind(done.error or "")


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
