"""Renders a conversation with a model's chat template, which is untrusted code."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import NoReturn

from jinja2 import Template

from ..protocol.errors import PromptError
from ..protocol.requests import MAX_PROMPT_BYTES, Message, well_formed
from .sandbox import Sandbox, TooSlow, bounded

MAX_TEMPLATE_CHARACTERS = 100_000  # of those that llama.cpp ships, only one for speech is longer
COMPILE_SECONDS = 10.0  # compiling is slow while traced, and its time is bound by the length
GENERATION_TAG = re.compile(r"({%[-+]?\s*(?:end)?)generation(?=\s*[-+]?%})")
USE_RAW = "Use raw completion (--raw) with this model, or choose another."
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n{{ '' }}"
)
TRANSCRIPT = (
    "{% for m in messages %}{{ m.role | title }}: {{ m.content }}\n\n{% endfor %}Assistant:"
)


class ChatTemplate:
    def __init__(self, source: str, bos_text: str, eos_text: str) -> None:
        self._source = source
        self._values = {"bos_token": bos_text, "eos_token": eos_text, "add_generation_prompt": True}
        self._template: Template | None = None

    def render(self, messages: Sequence[Message]) -> str:
        try:
            template = self._template = self._template or _compiled(self._source, self._values)
            with bounded():
                return _render(template, messages)
        except TooSlow:
            raise PromptError(f"The model's chat template took too long. {USE_RAW}") from None
        except MemoryError:
            raise PromptError(f"The model's chat template wrote too much text. {USE_RAW}") from None
        except Exception as error:  # a template can raise anything
            cause = str(error)[:200] or type(error).__name__
            raise PromptError(f"The model's chat template failed: {cause}. {USE_RAW}") from error


def _compiled(source: str, values: dict[str, object]) -> Template:
    """With what Transformers gives a template."""
    if len(source) > MAX_TEMPLATE_CHARACTERS:
        raise ValueError(f"it is over the limit of {MAX_TEMPLATE_CHARACTERS:,} characters")
    sandbox = Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    sandbox.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
    helpers = {"raise_exception": _refuse, "strftime_now": lambda how: datetime.now().strftime(how)}
    with bounded(COMPILE_SECONDS):
        # A generation block only marks text for training.
        return sandbox.from_string(GENERATION_TAG.sub(r"\1with", source), values | helpers)


def _refuse(reason: str) -> NoReturn:
    raise ValueError(reason)


def _render(template: Template, messages: Sequence[Message]) -> str:
    if len(messages) < 2 or messages[0].role != "system":
        return _call(template, messages)
    system, first, *rest = messages
    with suppress(Exception):
        # Some templates refuse a system role, and some drop it without a word.
        prompt = _call(template, messages)
        if prompt != _call(template, [Message("system", f"{system.content}."), first, *rest]):
            return prompt
    return _call(template, [Message(first.role, f"{system.content}\n\n{first.content}"), *rest])


def _call(template: Template, messages: Sequence[Message]) -> str:
    turns = [{"role": turn.role, "content": turn.content} for turn in messages]
    try:
        prompt = template.render(messages=turns, tools=None)
    except MemoryError:
        raise
    except Exception:
        # A few templates loop over the tools, or insist on a thinking field.
        turns = [turn | {"reasoning_content": "", "thinking": ""} for turn in turns]
        prompt = template.render(messages=turns, tools=[])
    if len(prompt) > 2 * MAX_PROMPT_BYTES:
        raise MemoryError
    return well_formed(prompt)
