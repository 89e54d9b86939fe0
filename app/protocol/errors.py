"""Failures that are shown to people. Each message gives the cause, then a remedy."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class DraftscopeError(Exception):
    exit_code = 1
    ran_out_of_memory = False  # a device refused an allocation, and llama.cpp survived


class InputError(DraftscopeError):
    """Something that the user gave us cannot be used."""

    exit_code = 2


class PromptTooLongError(InputError):
    """The window answers this with a choice of ways to make room."""


class EngineDiedError(DraftscopeError):
    """The engine's process ended by itself, so the models must be loaded again."""

    def __init__(self, message: str, log_tail: str) -> None:
        super().__init__(message)
        self.log_tail = log_tail


class CancelledError(DraftscopeError):
    exit_code = 130

    def __init__(self, message: str = "Cancelled.") -> None:
        super().__init__(message)


def unexpected(error: Exception) -> DraftscopeError:
    """Logs a fault of ours, and gives what to show for it."""
    logging.getLogger("draftscope").error("Unexpected error", exc_info=error)
    return DraftscopeError(f"Something went wrong: {error}. Try again.")


CROSS_THE_PIPE = (CancelledError, PromptTooLongError, InputError, DraftscopeError)


@contextmanager
def reported_to(report: Callable[[DraftscopeError], object]) -> Iterator[None]:
    try:
        yield
    except DraftscopeError as error:
        report(error)
