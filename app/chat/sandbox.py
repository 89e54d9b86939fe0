"""Bounds on the time and memory of a chat template, which is untrusted code."""

import ctypes
import faulthandler
import sys
import threading
import time
from collections.abc import Iterator, Sized
from contextlib import contextmanager
from functools import partial
from threading import get_ident
from typing import Any

import psutil
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ..protocol.requests import MAX_PROMPT_BYTES

TIME_LIMIT_SECONDS, WATCH_SECONDS = 1.0, 0.05
LAST_RESORT_SECONDS = 20
MEMORY_LIMIT_BYTES = 250_000_000
LARGEST_NUMBER_BITS = 4096


class TooSlow(BaseException):
    """Not an Exception, so that nothing inside Jinja swallows it."""


class Sandbox(ImmutableSandboxedEnvironment):
    """Jinja's sandbox hides Python. This also bounds * and **, which cannot be interrupted."""

    intercepted_binops = frozenset(["*", "**"])

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        """Kimi K2's templates keep the ids of calls in a list, until their results come."""
        is_queue_method = type(obj) is list and attr in ("append", "pop")
        return is_queue_method or super().is_safe_attribute(obj, attr, value)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() * right if operator == "**" else left.bit_length()
            too_large = max(bits, right.bit_length()) > LARGEST_NUMBER_BITS
        else:
            items, count = (left, right) if isinstance(left, Sized) else (right, left)
            too_large = isinstance(items, Sized) and len(items) * count > MAX_PROMPT_BYTES
        if too_large:
            raise MemoryError
        return super().call_binop(context, operator, left, right)


@contextmanager
def bounded(seconds: float) -> Iterator[None]:
    """Raises TooSlow in the block after `seconds` of CPU time, and limits its memory.

    Jinja compiles to Python, so an exception set from another thread stops any of its loops.
    That works on any system, and unlike a trace function it does not slow the template.
    """
    deadline, done = time.process_time() + seconds, threading.Event()
    interrupt = partial(ctypes.pythonapi.PyThreadState_SetAsyncExc, ctypes.c_ulong(get_ident()))

    def watch() -> None:
        while not done.wait(WATCH_SECONDS):
            if time.process_time() > deadline:
                interrupt(ctypes.py_object(TooSlow))
                return

    watcher = threading.Thread(target=watch, name="template watcher", daemon=True)
    watcher.start()
    # A single endless call into C cannot be interrupted, so the process exits as a last resort.
    faulthandler.dump_traceback_later(seconds + LAST_RESORT_SECONDS, exit=True, file=2)
    try:
        with _memory_limit():
            try:
                yield
            finally:
                done.set()
                watcher.join()
    finally:
        faulthandler.cancel_dump_traceback_later()


@contextmanager
def _memory_limit() -> Iterator[None]:
    """Lowers RLIMIT_DATA for the block. Only Linux enforces that limit."""
    if sys.platform != "linux":
        yield
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    wanted = psutil.Process().memory_info().data + MEMORY_LIMIT_BYTES
    resource.setrlimit(resource.RLIMIT_DATA, (wanted if soft < 0 else min(soft, wanted), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
