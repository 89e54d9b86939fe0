"""Runs native code that recurses deeply, where an overflow of the stack would end the process."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")


def on_stack_of(size_bytes: int, call: Callable[[], Result]) -> Result:
    """The stack is only reserved, so a shallow call touches a few pages of it."""
    usual = threading.stack_size(size_bytes)
    try:
        with ThreadPoolExecutor(1) as pool:
            try:
                outcome = pool.submit(call)
            except RuntimeError as error:  # the thread could not start
                raise MemoryError from error
            return outcome.result()
    finally:
        threading.stack_size(usual)
