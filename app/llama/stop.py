"""A stop flag that llama.cpp can poll in the middle of a pass."""

import ctypes
import sys

import llama_cpp

from ..core.errors import CancelledError


class StopFlag:
    """llama.cpp polls after every operation, where a Python callback would fight for the GIL.

    C's strlen serves as the callback: it is true once its argument is not empty.
    """

    def __init__(self) -> None:
        self._text = ctypes.create_string_buffer(2)
        libc = ctypes.CDLL("msvcrt" if sys.platform == "win32" else None)
        self.callback = ctypes.cast(libc.strlen, llama_cpp.ggml_abort_callback)
        self.argument = ctypes.cast(self._text, ctypes.c_void_p)

    @property
    def is_set(self) -> bool:
        return bool(self._text.value)

    def set(self) -> None:
        self._text.value = b"!"

    def clear(self) -> None:
        self._text.value = b""

    def check(self) -> None:
        if self.is_set:
            raise CancelledError
