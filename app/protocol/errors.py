"""Failures that are shown to people. Each message gives the cause, then a remedy."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LOG = logging.getLogger("draftscope")


class DraftscopeError(Exception):
    exit_code = 1
    ran_out_of_memory = False  # a device refused an allocation, and llama.cpp survived

    @property
    def details(self) -> dict[str, int]:
        """The constructor's keyword arguments, which cross the pipe with the message."""
        return {}


class InputError(DraftscopeError):
    """Something that the user gave us cannot be used."""

    exit_code = 2


class PromptError(InputError):
    """This prompt cannot run, though another may."""


class PromptTooLongError(PromptError):
    """The window answers this with a choice of ways to make room."""

    def __init__(self, message: str, *, tokens: int, context: int) -> None:
        super().__init__(message)
        self.tokens, self.context = tokens, context  # the prompt's, and the most that fit

    @property
    def details(self) -> dict[str, int]:
        return {"tokens": self.tokens, "context": self.context}


class EngineDiedError(DraftscopeError):
    """The engine's process ended by itself, so the models must be loaded again."""

    def __init__(self, message: str, log_tail: str) -> None:
        super().__init__(message)
        self.log_tail = log_tail


class CancelledError(DraftscopeError):
    exit_code = 130

    def __init__(self, message: str = "Cancelled.") -> None:
        super().__init__(message)


def warn(message: str) -> None:
    """Reports a problem that does not stop the work. The commands and the window show it."""
    LOG.warning("%s", message)


def listen_for_warnings(show: Callable[[str], object]) -> logging.Handler:
    class Listener(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            show(record.getMessage())

    LOG.addHandler(listener := Listener(logging.WARNING))
    return listener


# The classes that survive the trip from the engine's process, each before its base class.
CROSS_THE_PIPE = (CancelledError, PromptTooLongError, PromptError, InputError, DraftscopeError)


@contextmanager
def reported_to(report: Callable[[DraftscopeError], object]) -> Iterator[None]:
    try:
        yield
    except DraftscopeError as error:
        report(error)
