"""Renders a conversation with a model's chat template, which is untrusted code."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property, partial
from itertools import groupby
from typing import Any, NoReturn

from jinja2 import Template

from ..protocol.errors import PromptError
from ..protocol.requests import MAX_PROMPT_BYTES, Message, well_formed
from ..protocol.settings import Reasoning
from .arguments.json_format import Function
from .families import FAMILIES, mistral
from .family import Turn
from .sandbox import TIME_LIMIT_SECONDS, Sandbox, TooSlow, bounded
from .tool_descriptions import simpler_forms, with_root_shown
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

GREETING = (Message("user", "Hi"),)
HIDDEN_KEY = "7key7"  # a placeholder, which no template contains by itself
HIDDEN_ROOT = {"type": "object", "properties": {}, "anyOf": [{"required": [HIDDEN_KEY]}]}

Values = dict[str, Any]


class ChatTemplate:
    def __init__(self, source: str, bos_text: str, eos_text: str) -> None:
        self.source = source
        self._tokens = {"bos_token": bos_text, "eos_token": eos_text}
        self._wants_thinking_blocks = mistral.wants_thinking_blocks(source)
        self._accepted_forms: dict[str, Function] = {}  # of the last tools that it failed on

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
        values: Values = {**switch, **(extra or {})}
        values |= {"add_generation_prompt": add_generation_prompt}
        try:
            template = self._template
            with bounded(TIME_LIMIT_SECONDS + SECONDS_PER_MESSAGE * len(messages)):
                prompt = self._render_with_any_tools(template, messages, functions, values)
        except TooSlow:
            raise PromptError(f"The model's chat template took too long. {USE_RAW}") from None
        except MemoryError:
            raise PromptError(f"The model's chat template wrote too much text. {USE_RAW}") from None
        except Exception as error:  # a template can raise anything
            cause = str(error)[:200] or type(error).__name__
            raise PromptError(f"The model's chat template failed: {cause}. {USE_RAW}") from error
        for family in FAMILIES:
            if family.adapt_prompt and add_generation_prompt:
                prompt = family.adapt_prompt(self.source, prompt)
        return prompt

    @cached_property
    def _template(self) -> Template:
        """Compiled with the settings, filters and globals that Transformers provides."""
        if len(self.source) > MAX_TEMPLATE_CHARACTERS:
            raise ValueError(f"it is over the limit of {MAX_TEMPLATE_CHARACTERS:,} characters")
        loops = ["jinja2.ext.loopcontrols"]
        sandbox = Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=loops)
        sandbox.filters["tojson"] = partial(json.dumps, ensure_ascii=False, default=_as_list)
        helpers = {"raise_exception": _refuse, "strftime_now": _now}
        with bounded(COMPILE_SECONDS):
            # A generation block only marks text for training.
            source = GENERATION_TAG.sub(r"\1with", self.source)
            return sandbox.from_string(source, self._tokens | helpers)

    def _render_with_any_tools(
        self,
        template: Template,
        messages: Sequence[Message],
        functions: Sequence[Function],
        values: Values,
    ) -> str:
        """Tries the tools as sent, and then each in the first form that the template accepts."""
        shown = list(map(with_root_shown, functions))
        functions = shown if shown != list(functions) and self._hides_roots else list(functions)
        try:
            return self._render_in_any_order(template, messages, values | _tools(functions))
        except MemoryError:
            raise
        except Exception:
            accepted = self._accepted(template, functions)
            if accepted == functions:
                raise
        return self._render_in_any_order(template, messages, values | _tools(accepted))

    @cached_property
    def _hides_roots(self) -> bool:
        """Some templates show only `properties`, and so nothing of an `anyOf` at the root."""
        sample = {"name": "f", "description": "", "parameters": HIDDEN_ROOT}
        with suppress(Exception):
            return HIDDEN_KEY not in self._run(self._template, GREETING, _tools([sample]))
        return True

    def _accepted(self, template: Template, functions: Sequence[Function]) -> list[Function]:
        keys = [repr(function) for function in functions]
        known = self._accepted_forms
        self._accepted_forms = {
            key: known.get(key) or self._first_accepted(template, function)
            for key, function in zip(keys, functions, strict=True)
        }
        return [self._accepted_forms[key] for key in keys]

    def _first_accepted(self, template: Template, function: Function) -> Function:
        for form in simpler_forms(function):
            with suppress(Exception):
                self._run(template, GREETING, _tools([form]))
                return form
        return function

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
        turns = self._turns(messages, [tool["function"] for tool in values.get("tools") or ()])
        # llama-server defines these two variables, and some templates rely on them.
        dates = {"date_string": _now("%d %b %Y"), "datetime": _now("%b %d %Y")}
        failures = []
        for attempt in _attempts(turns, {"tools": None} | dates | values):
            try:
                prompt = template.render(attempt)
            except MemoryError:
                raise
            except Exception as failure:
                failures.append(failure)
                continue
            if len(prompt) > 2 * MAX_PROMPT_BYTES:
                raise MemoryError
            return well_formed(prompt)
        raise failures[1]

    def _turns(self, messages: Sequence[Message], functions: list[Function]) -> list[Turn]:
        names: dict[str, str] = {}  # by the call's id, which some clients use again in each turn
        turns = []
        for message in _with_results_in_order(messages):
            names |= {call.id: call.name for call in message.tool_calls or ()}
            turns.append(self._turn(message) | _tool_fields(message, names))
        for family in FAMILIES:
            if family.adapt_turns:
                family.adapt_turns(self.source, turns, functions)
        return turns

    @cached_property
    def _wants_parts(self) -> bool:
        """Some vision models' templates, as SmolVLM's, drop a content that is no list of parts."""

        def shows(content: object) -> bool:
            with suppress(Exception):
                turns = [{"role": "user", "content": content}]
                return HIDDEN_KEY in self._template.render(messages=turns)
            return False

        return not shows(HIDDEN_KEY) and shows([{"type": "text", "text": HIDDEN_KEY}])

    def _turn(self, message: Message) -> Turn:
        turn: Turn = {"role": message.role, "content": message.content}
        if self._wants_parts:
            turn["content"] = [{"type": "text", "text": message.content}]
        if not (reasoning := message.reasoning_content):
            return turn
        if self._wants_thinking_blocks:
            thought = {"type": "thinking", "thinking": reasoning}
            turn["content"] = [thought, {"type": "text", "text": message.content}]
        return turn | dict.fromkeys(REASONING_FIELDS, reasoning)


def _attempts(turns: list[Turn], values: Values) -> Iterator[Values]:
    """A template's variables, and then other forms of them, for one that fails on those."""
    yield values | {"messages": turns}
    # A few templates loop over the tools, or insist on a field for reasoning.
    turns = [dict.fromkeys(REASONING_FIELDS, "") | turn for turn in turns]
    values = values | {"messages": turns, "tools": values["tools"] or [], "functions": ""}
    yield values
    # Older ones take a call's arguments as OpenAI's API has them, in a string.
    if calls := [call["function"] for turn in turns for call in turn.get("tool_calls", ())]:
        for call in calls:
            call["arguments"] = json.dumps(call["arguments"], ensure_ascii=False)
        yield values


def _tools(functions: Sequence[Function]) -> Values:
    return {"tools": [{"type": "function", "function": function} for function in functions] or None}


def _tool_fields(message: Message, names: dict[str, str]) -> Values:
    if message.role == "tool":
        call_id = message.tool_call_id or ""
        return {"tool_call_id": call_id, "name": names.get(call_id, "")}
    calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": arguments_of(call)},
        }
        for call in message.tool_calls or ()
    ]
    return {"tool_calls": calls} if calls else {}


def _with_results_in_order(messages: Sequence[Message]) -> list[Message]:
    """Most templates write no ids, so only its place says which call a result answers."""
    ordered: list[Message] = []
    for is_result, group in groupby(messages, key=lambda message: message.role == "tool"):
        run = list(group)
        if is_result and ordered:
            places = {call.id: place for place, call in enumerate(ordered[-1].tool_calls or ())}
            if all(result.tool_call_id in places for result in run):
                run.sort(key=lambda result: places[result.tool_call_id or ""])
        ordered += run
    return ordered


def _as_list(value: object) -> list[Any]:
    """For `tojson`, since Jinja's `map` and `select` give generators."""
    if not isinstance(value, Iterator):
        raise TypeError(f"{type(value).__name__} cannot be written as JSON")
    return list(value)


def _now(layout: str) -> str:
    return datetime.now().strftime(layout)


def _refuse(reason: str) -> NoReturn:
    raise ValueError(reason)
