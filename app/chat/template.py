"""Renders a conversation with a model's chat template, which is untrusted code."""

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
from .families import mistral
from .sandbox import TIME_LIMIT_SECONDS, Sandbox, TooSlow, bounded
from .turns import alternating, arguments_of

MAX_TEMPLATE_CHARACTERS = 100_000  # of those that llama.cpp ships, only one for speech is longer
COMPILE_SECONDS = 10.0  # generous, since the limit on length already bounds compiling
SECONDS_PER_MESSAGE = 0.01  # some templates look through all the messages for each one
GENERATION_TAG = re.compile(r"({%[-+]?\s*(?:end)?)generation(?=\s*[-+]?%})")
REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")  # publishers differ
REASONING_SWITCHES = ("enable_thinking", "thinking")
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
        self._wants_thinking_blocks = mistral.wants_thinking_blocks(source)

    def render(
        self,
        messages: Sequence[Message],
        reasoning: Reasoning = "auto",
        *,
        add_generation_prompt: bool = True,
        functions: Sequence[dict[str, Any]] = (),
        extra: Mapping[str, Any] | None = None,
    ) -> str:
        """`extra` sets further variables of the template, as `chat_template_kwargs` does."""
        switch = {} if reasoning == "auto" else dict.fromkeys(REASONING_SWITCHES, reasoning == "on")
        tools = [{"type": "function", "function": function} for function in functions]
        values: Values = {**switch, **(extra or {})}
        values |= {"add_generation_prompt": add_generation_prompt, "tools": tools or None}
        try:
            template = self._template
            with bounded(TIME_LIMIT_SECONDS + SECONDS_PER_MESSAGE * len(messages)):
                return self._render_in_any_order(template, messages, values)
        except TooSlow:
            raise PromptError(f"The model's chat template took too long. {USE_RAW}") from None
        except MemoryError:
            raise PromptError(f"The model's chat template wrote too much text. {USE_RAW}") from None
        except Exception as error:  # a template can raise anything
            cause = str(error)[:200] or type(error).__name__
            raise PromptError(f"The model's chat template failed: {cause}. {USE_RAW}") from error

    @cached_property
    def _template(self) -> Template:
        """Compiled with the settings, filters and globals that Transformers provides."""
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

    def _render_in_any_order(
        self, template: Template, messages: Sequence[Message], values: Values
    ) -> str:
        """Tries the turns as sent, and makes them alternate if the template fails or drops one."""
        alternated = alternating(messages)
        if alternated != list(messages):
            with suppress(Exception):
                text = self._run(template, self._with_system_kept(template, messages), values)
                if all(turn.content.strip() in text for turn in messages if turn.role == "system"):
                    return text
        return self._run(template, self._with_system_kept(template, alternated), values)

    def _with_system_kept(
        self, template: Template, messages: Sequence[Message]
    ) -> Sequence[Message]:
        """Moves the system prompt into a user turn, if the template refuses or ignores its role."""
        if len(messages) < 2 or messages[0].role != "system":
            return messages
        system, first, *rest = messages
        with suppress(Exception):
            # Two different system prompts render differently only if the template uses them.
            samples = ([Message("system", text), Message("user", "Hi")] for text in "AB")
            if len({self._run(template, sample, {}) for sample in samples}) > 1:
                return messages
        if first.role != "user":
            return [Message("user", system.content), first, *rest]
        return [Message("user", f"{system.content}\n\n{first.content}"), *rest]

    def _run(self, template: Template, messages: Sequence[Message], values: Values) -> str:
        names = {call.id: call.name for message in messages for call in message.tool_calls or ()}
        turns = [self._turn(message) | self._tool_fields(message, names) for message in messages]
        # llama-server defines these two variables, and some templates rely on them.
        dates = {"date_string": _now("%d %b %Y"), "datetime": _now("%b %d %Y")}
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
        if self._wants_thinking_blocks:
            thought = {"type": "thinking", "thinking": reasoning}
            turn["content"] = [thought, {"type": "text", "text": message.content}]
        return turn | dict.fromkeys(REASONING_FIELDS, reasoning)

    def _tool_fields(self, message: Message, names: dict[str, str]) -> Values:
        if message.role == "tool":
            call_id = message.tool_call_id or ""
            return {"tool_call_id": self._call_id(call_id), "name": names.get(call_id, "")}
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
        return mistral.acceptable_call_id(self.source, given)


def _now(layout: str) -> str:
    return datetime.now().strftime(layout)


def _refuse(reason: str) -> NoReturn:
    raise ValueError(reason)
