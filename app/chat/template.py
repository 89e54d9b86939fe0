"""Renders a conversation with a model's chat template, which is untrusted code."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property, partial
from typing import Any, NoReturn

from jinja2 import Template

from ..protocol.errors import PromptError
from ..protocol.requests import MAX_PROMPT_BYTES, Message, well_formed
from ..protocol.settings import Reasoning
from .sandbox import TIME_LIMIT_SECONDS, Sandbox, TooSlow, bounded
from .turns import alternating, arguments_of

MAX_TEMPLATE_CHARACTERS = 100_000  # of those that llama.cpp ships, only one for speech is longer
COMPILE_SECONDS = 10.0  # its time is bound by the length
SECONDS_PER_MESSAGE = 0.01  # some templates look through all the messages for each one
GENERATION_TAG = re.compile(r"({%[-+]?\s*(?:end)?)generation(?=\s*[-+]?%})")
REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")  # publishers differ
SWITCHES = ("enable_thinking", "thinking")
USE_RAW = "Use raw completion (--raw) with this model, or choose another."
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n{{ '' }}"
)
TRANSCRIPT = (
    "{% for m in messages %}{{ m.role | title }}: {{ m.content }}\n\n{% endfor %}Assistant:"
)

Values = dict[str, Any]


class ChatTemplate:
    def __init__(self, source: str, bos_text: str, eos_text: str) -> None:
        self.source = source
        self._tokens = {"bos_token": bos_text, "eos_token": eos_text}
        self._wants_blocks = "[THINK]" in source and bool(re.search("['\"]thinking['\"]", source))

    def render(
        self,
        messages: Sequence[Message],
        reasoning: Reasoning = "auto",
        *,
        asks: bool = True,
        functions: Sequence[dict[str, Any]] = (),
        extra: Mapping[str, Any] | None = None,
    ) -> str:
        """`asks` adds the generation prompt, and `extra` any other of the template's variables."""
        switch = {} if reasoning == "auto" else dict.fromkeys(SWITCHES, reasoning == "on")
        tools = [{"type": "function", "function": function} for function in functions]
        values = {**switch, **(extra or {}), "add_generation_prompt": asks, "tools": tools or None}
        try:
            template = self._template
            with bounded(TIME_LIMIT_SECONDS + SECONDS_PER_MESSAGE * len(messages)):
                return self._whole(template, messages, values)
        except TooSlow:
            raise PromptError(f"The model's chat template took too long. {USE_RAW}") from None
        except MemoryError:
            raise PromptError(f"The model's chat template wrote too much text. {USE_RAW}") from None
        except Exception as error:  # a template can raise anything
            cause = str(error)[:200] or type(error).__name__
            raise PromptError(f"The model's chat template failed: {cause}. {USE_RAW}") from error

    @cached_property
    def _template(self) -> Template:
        """With what Transformers gives a template."""
        if len(self.source) > MAX_TEMPLATE_CHARACTERS:
            raise ValueError(f"it is over the limit of {MAX_TEMPLATE_CHARACTERS:,} characters")
        loops = ["jinja2.ext.loopcontrols"]
        sandbox = Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=loops)
        sandbox.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
        helpers = {"raise_exception": _refuse, "strftime_now": _now}
        with bounded(COMPILE_SECONDS):
            # A generation block only marks text for training.
            source = GENERATION_TAG.sub(r"\1with", self.source)
            return sandbox.from_string(source, self._tokens | helpers)

    def _whole(self, template: Template, messages: Sequence[Message], values: Values) -> str:
        """Clients send turns in any order, which some templates refuse, or drop without a word."""
        tidy = alternating(messages)
        if tidy != list(messages):
            with suppress(Exception):
                text = self._call(template, self._with_system_text(template, messages), values)
                if all(one.content.strip() in text for one in messages if one.role == "system"):
                    return text
        return self._call(template, self._with_system_text(template, tidy), values)

    def _with_system_text(
        self, template: Template, messages: Sequence[Message]
    ) -> Sequence[Message]:
        """Some templates refuse a system role, and some drop it without a word."""
        if len(messages) < 2 or messages[0].role != "system":
            return messages
        system, first, *rest = messages
        with suppress(Exception):
            samples = ([Message("system", text), Message("user", "Hi")] for text in "AB")
            if len({self._call(template, sample, {}) for sample in samples}) > 1:
                return messages
        if first.role != "user":
            return [Message("user", system.content), first, *rest]
        return [Message("user", f"{system.content}\n\n{first.content}"), *rest]

    def _call(self, template: Template, messages: Sequence[Message], values: Values) -> str:
        names = {call.id: call.name for one in messages for call in one.tool_calls or ()}
        turns = [self._turn(message) | self._tool_fields(message, names) for message in messages]
        dates = {"date_string": _now("%d %b %Y"), "datetime": _now("%b %d %Y")}  # llama-server's
        try:
            prompt = template.render({"tools": None} | dates | values, messages=turns)
        except MemoryError:
            raise
        except Exception:
            # A few templates loop over the tools, or insist on a field for reasoning.
            turns = [dict.fromkeys(REASONING_FIELDS, "") | turn for turn in turns]
            tools = values.get("tools") or []
            prompt = template.render(dates | values, messages=turns, tools=tools, functions="")
        if len(prompt) > 2 * MAX_PROMPT_BYTES:
            raise MemoryError
        return well_formed(prompt)

    def _turn(self, message: Message) -> dict[str, Any]:
        turn: dict[str, Any] = {"role": message.role, "content": message.content}
        if not (reasoning := message.reasoning_content):
            return turn
        if self._wants_blocks:  # Mistral's
            thought = {"type": "thinking", "thinking": reasoning}
            turn["content"] = [thought, {"type": "text", "text": message.content}]
        return turn | dict.fromkeys(REASONING_FIELDS, reasoning)

    def _tool_fields(self, message: Message, names: dict[str, str]) -> Values:
        if message.role == "tool":
            answered = message.tool_call_id or ""
            return {"tool_call_id": self._call_id(answered), "name": names.get(answered, "")}
        calls = [
            {
                "id": self._call_id(call.id),
                "type": "function",
                "function": {"name": call.name, "arguments": arguments_of(call)},
            }
            for call in message.tool_calls or ()
        ]
        return {"tool_calls": calls} if calls else {}

    def _call_id(self, given: str) -> str:
        """Mistral's templates take nine letters and digits, and nothing else."""
        if "[TOOL_CALLS]" not in self.source or re.fullmatch("[A-Za-z0-9]{9}", given):
            return given
        return hashlib.sha256(given.encode()).hexdigest()[:9]


def _now(layout: str) -> str:
    return datetime.now().strftime(layout)


def _refuse(reason: str) -> NoReturn:
    raise ValueError(reason)
