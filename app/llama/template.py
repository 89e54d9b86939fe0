"""Renders a conversation with a model's chat template, which is untrusted code."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any

from llama_cpp.llama_chat_format import Jinja2ChatFormatter

from ..core.errors import InputError
from ..core.requests import MAX_PROMPT_BYTES, Message

TIME_LIMIT_SECONDS = 1.5
USE_RAW = "Use raw completion (--raw) with this model, or choose another."
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n{{ '' }}"
)
TRANSCRIPT = (
    "{% for m in messages %}{{ m.role | title }}: {{ m.content }}\n\n{% endfor %}Assistant:"
)


class _TooSlow(BaseException):
    """Not an Exception, so that nothing inside Jinja swallows it."""


class ChatTemplate:
    def __init__(self, source: str, bos_text: str, eos_text: str) -> None:
        self._arguments = (source, eos_text, bos_text)
        self._formatter: Jinja2ChatFormatter | None = None

    def render(self, messages: Sequence[Message]) -> str:
        try:
            if self._formatter is None:
                with _deadline(4 * TIME_LIMIT_SECONDS):  # compiling is slow while traced
                    self._formatter = Jinja2ChatFormatter(*self._arguments)
            with _deadline(TIME_LIMIT_SECONDS):
                prompt = _render(self._formatter, messages)
        except _TooSlow:
            raise InputError(f"The model's chat template took too long. {USE_RAW}") from None
        except Exception as error:  # a template can raise anything
            cause = str(error)[:200] or type(error).__name__
            raise InputError(f"The model's chat template failed: {cause}. {USE_RAW}") from error
        if len(prompt) > 2 * MAX_PROMPT_BYTES:
            raise InputError(f"The model's chat template wrote too much text. {USE_RAW}")
        return prompt


def _render(formatter: Jinja2ChatFormatter, messages: Sequence[Message]) -> str:
    if len(messages) < 2 or messages[0].role != "system":
        return _call(formatter, messages)
    system, first, *rest = messages
    try:
        # Some templates refuse a system role, and some drop it without a word.
        prompt = _call(formatter, messages)
        if prompt != _call(formatter, [Message("system", f"{system.content}."), first, *rest]):
            return prompt
    except Exception:
        pass
    return _call(formatter, [Message(first.role, f"{system.content}\n\n{first.content}"), *rest])


def _call(formatter: Jinja2ChatFormatter, messages: Sequence[Message]) -> str:
    turns: list[Any] = [{"role": turn.role, "content": turn.content} for turn in messages]
    try:
        return formatter(messages=turns).prompt
    except Exception:
        # A few templates loop over the tools, or insist on a thinking field.
        turns = [turn | {"reasoning_content": "", "thinking": ""} for turn in turns]
        return formatter(messages=turns, tools=[]).prompt


@contextmanager
def _deadline(seconds: float) -> Iterator[None]:
    """Jinja compiles to Python, so a trace function can stop any of its loops, on any system."""
    end = time.process_time() + seconds

    def check(_frame: FrameType, _event: str, _argument: object) -> Any:
        if time.process_time() > end:
            raise _TooSlow
        return check if _frame.f_code.co_filename == "<template>" else None

    previous = sys.gettrace()
    sys.settrace(check)
    try:
        yield
    finally:
        sys.settrace(previous)
