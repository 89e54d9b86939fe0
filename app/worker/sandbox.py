"""Bounds on the time and memory of a chat template, which is untrusted code."""

import faulthandler
import sys
import time
from collections.abc import Iterator, Sized
from contextlib import contextmanager
from types import FrameType
from typing import Any

import psutil
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ..protocol.requests import MAX_PROMPT_BYTES

TIME_LIMIT_SECONDS = 1.0
LAST_RESORT_SECONDS = 20
MEMORY_LIMIT_BYTES = 250_000_000
LARGEST_NUMBER_BITS = 4096


class TooSlow(BaseException):
    """Not an Exception, so that nothing inside Jinja swallows it."""


class Sandbox(ImmutableSandboxedEnvironment):
    """Jinja's sandbox hides Python. This adds the operators that run long in a single step."""

    intercepted_binops = frozenset(["*", "**"])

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
def bounded(seconds: float = TIME_LIMIT_SECONDS) -> Iterator[None]:
    """Jinja compiles to Python, so a trace function can stop any of its loops, on any system."""
    end = time.thread_time() + seconds

    def check(frame: FrameType, _event: str, _argument: object) -> Any:
        if time.thread_time() > end:
            raise TooSlow
        return check if frame.f_code.co_filename == "<template>" else None

    previous = sys.gettrace()
    # One endless call into C is beyond tracing, and ends the engine's process instead.
    faulthandler.dump_traceback_later(LAST_RESORT_SECONDS, exit=True, file=2)
    try:
        with _memory_limit():
            sys.settrace(check)
            yield
    finally:
        sys.settrace(previous)
        faulthandler.cancel_dump_traceback_later()


@contextmanager
def _memory_limit() -> Iterator[None]:
    """Only Linux enforces one."""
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
