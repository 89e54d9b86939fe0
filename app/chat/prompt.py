"""From a conversation to the target's prompt tokens."""

import json
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from ..protocol.errors import InputError, PromptError, PromptTooLongError
from ..protocol.requests import (
    EXTRA_LEFT_OUT,
    MAX_PROMPT_BYTES,
    Message,
    Request,
    ToolCall,
    well_formed,
)
from ..system.sequences import common_prefix
from ..system.units import format_bytes
from .call_syntaxes import CALL_SYNTAXES
from .dialect import Dialect
from .infill import infill_tokens
from .parts import ReplyParser, families_for
from .template import CHATML, TRANSCRIPT, ChatTemplate
from .tokenizer import ChatTokenizer
from .turns import arguments_of, one_call_a_turn, with_tools_as_text

PRIVATE_USE = range(0xF0000, 0x10FFFE)
SAMPLE_CHARACTERS = 200_000
GREETING = (Message("user", "Hi"),)
NO_SWITCH = "This model's chat template has no switch for reasoning, so that setting does nothing."


@dataclass(frozen=True)
class RenderedPrompt:
    text: str
    tokens: list[int]
    notices: list[str]
    dialect: Dialect
    turn_start: int  # the tokens before the generation prompt, which the next turn will keep


class PromptBuilder:
    def __init__(self, tokenizer: ChatTokenizer, template_source: str, context: int) -> None:
        self._tokenizer = tokenizer
        self._context = context
        self._notices: list[str] = []
        if not template_source:
            chatml = "<|im_start|>" in tokenizer.controls
            template_source = CHATML if chatml else TRANSCRIPT
            stand_in = "ChatML" if chatml else "a plain transcript"
            self._notices.append(
                f"This model has no chat template, so {stand_in} stands in. For a base model, use "
                "raw completion (--raw)."
            )
        bos_text, eos_text = tokenizer.label(tokenizer.bos), tokenizer.label(tokenizer.eos)
        self._template = ChatTemplate(template_source, bos_text, eos_text)

    def build(self, request: Request) -> RenderedPrompt:
        if request.options.raw:
            return self._raw(request)
        typed = _typed(request)
        self._refuse_huge(typed)
        # Typed control tokens and markers get a mark that nobody typed, which keeps them text.
        used, reasoning = set(typed), request.options.reasoning
        mark = next(chr(code) for code in PRIVATE_USE if chr(code) not in used)
        extra = self._marked_values(request.template_values or {}, mark)
        bare = self._template.render(GREETING, reasoning, asks=False, extra=extra)
        asking = self._template.render(GREETING, reasoning, extra=extra)
        text = self._render(request, mark, extra)
        self._refuse_huge(text)
        tokens = self._checked(self._tokenizer.encode_marked(text, mark))
        ask = self._tokenizer.encode_marked(asking[common_prefix(bare, asking) :], mark)
        turn_start = len(tokens) - max(1, common_prefix(tokens[::-1], ask[::-1]))
        notices = self._notices + [NO_SWITCH] * (reasoning != "auto" and not self._has_switch)
        return RenderedPrompt(text.replace(mark, ""), tokens, notices, self._dialect, turn_start)

    def _render(self, request: Request, mark: str, extra: dict[str, Any]) -> str:
        turns = [self._marked(self._with_reasoning_apart(m), mark) for m in request.messages]
        functions = self._marked_values(
            list(request.tools.functions if request.tools else ()), mark
        )
        if not self._dialect.has_tools:
            turns, functions = with_tools_as_text(turns, functions), []
        elif not CALL_SYNTAXES[self._dialect.call_syntax].again:
            turns = list(one_call_a_turn(turns))
        reasoning = request.options.reasoning
        render = partial(self._template.render, functions=functions, extra=extra)
        if not request.has_assistant_prefill:
            return render(turns, reasoning)
        cut = f"{mark}end{mark}"  # where the reply takes over from the assistant's own turn
        turns[-1] = replace(turns[-1], content=turns[-1].content + cut)
        return render(turns, reasoning, asks=False).partition(cut)[0]

    def _raw(self, request: Request) -> RenderedPrompt:
        tokenizer, notices = self._tokenizer, []
        text = "".join(m.content + "\n\n" * (m.role == "system") for m in request.messages)
        self._refuse_huge(text)
        if request.prompt_tokens:
            tokens = list(request.prompt_tokens)
            if not 0 <= min(tokens) <= max(tokens) < tokenizer.size:
                raise PromptError(f"A prompt's token ids must be from 0 to {tokenizer.size - 1}.")
        elif infill := request.infill:
            for part in (infill.suffix, *(text for _, text in infill.extra)):
                self._refuse_huge(part)
            reply = min(request.options.max_tokens or self._context, self._context // 4)
            tokens, is_cut = infill_tokens(tokenizer, text, infill, self._context - reply - 1)
            tokens, notices = self._checked(tokens), [EXTRA_LEFT_OUT] * is_cut
        else:
            encode = tokenizer.encode_special if request.parse_special else tokenizer.encode
            tokens = self._checked(encode(text))
        if request.prompt_tokens or request.infill:
            text = b"".join(map(tokenizer.spelling, self.fitting(tokens))).decode(errors="replace")
        return RenderedPrompt(text, tokens, notices, self._raw_dialect, len(tokens) - 1)

    def first_turn(self, request: Request, prompt: RenderedPrompt) -> RenderedPrompt:
        """The prompt as it was when the conversation began."""
        roles = [message.role for message in request.messages]
        if "assistant" not in roles[1:] or "user" not in roles[: roles.index("assistant")]:
            return prompt
        opening = request.messages[: roles.index("assistant")]
        return self.build(replace(request, messages=opening))

    def fitting(self, tokens: list[int]) -> list[int]:
        """Refuses tokens that leave no room for a reply."""
        if len(tokens) >= self._context:
            raise self._too_long(str(len(tokens)))
        return tokens

    @cached_property
    def _dialect(self) -> Dialect:
        return Dialect(self._tokenizer, self._template)

    @cached_property
    def _raw_dialect(self) -> Dialect:
        return Dialect(self._tokenizer, None)

    @cached_property
    def _has_switch(self) -> bool:
        return self._template.render(GREETING, "on") != self._template.render(GREETING, "off")

    def _with_reasoning_apart(self, message: Message) -> Message:
        """Older sessions and other programs leave it in the content, perhaps with no opening."""
        own, text = self._dialect.markers, message.content
        closed = [one for one in families_for(own) if one.close in text or one.open in text]
        if message.role != "assistant" or message.reasoning_content is not UNSET or not closed:
            return message
        was_opened = closed[0] == own and not own.body and own.open not in text
        parser = ReplyParser(own, closed[0].open if was_opened else "")
        parser.feed(text, is_last=True)
        answer, reasoning = (parser.text_of(one, text) for one in ("answer", "reasoning"))
        return replace(message, content=answer, reasoning_content=reasoning)

    def _marked(self, message: Message, mark: str) -> Message:
        dialect, texts = self._dialect, (message.content, message.reasoning_content or "")
        kept = dialect.kept_in_replies if message.role == "assistant" else dialect.kept_in_typing
        content, reasoning = (self._tokenizer.marked(text, kept, mark) for text in texts)
        calls = []
        for call in message.tool_calls or ():
            values = self._marked_values([call.id, call.name, arguments_of(call)], mark)
            calls.append(ToolCall(values[0], values[1], json.dumps(values[2])))
        answered = self._marked_values(message.tool_call_id, mark)
        return Message(message.role, content, reasoning, tuple(calls) or UNSET, answered)

    def _marked_values(self, value: Any, mark: str) -> Any:
        """Every string in a JSON value."""
        if isinstance(value, str):
            return self._tokenizer.marked(well_formed(value), self._dialect.kept_in_typing, mark)
        if isinstance(value, dict):
            return dict(self._marked_values([list(item) for item in value.items()], mark))
        if isinstance(value, list):
            return [self._marked_values(one, mark) for one in value]
        return value

    def _checked(self, tokens: list[int]) -> list[int]:
        bos = self._tokenizer.bos
        if self._tokenizer.wants_bos and tokens[:1] != [bos]:
            tokens.insert(0, bos)
        while tokens[:2] == [bos, bos]:
            del tokens[0]
        if not tokens:
            raise PromptError("The prompt is empty, and this model needs some text to continue.")
        return self.fitting(tokens)

    def _refuse_huge(self, text: str) -> None:
        """Tokenising megabytes takes long, and a sample shows that they cannot fit."""
        if len(text) > 2 * SAMPLE_CHARACTERS:
            sampled = len(self._tokenizer.encode(text[:SAMPLE_CHARACTERS]))
            estimate = sampled * len(text) // SAMPLE_CHARACTERS
            if sampled > self._context or estimate > 8 * self._context:
                raise self._too_long(f"about {estimate}")
        if len(text) > MAX_PROMPT_BYTES:
            raise PromptError(f"The prompt is over {format_bytes(MAX_PROMPT_BYTES)}. Shorten it.")

    def _too_long(self, count: str) -> InputError:
        return PromptTooLongError(
            f"The prompt has {count} tokens, and the context holds {self._context}, reply "
            "included. Shorten the prompt, start a new chat or raise the context (--context)."
        )


def _typed(request: Request) -> str:
    """All the text that goes into the template."""
    texts = [m.content + (m.reasoning_content or "") for m in request.messages]
    texts += [c.name + c.arguments for m in request.messages for c in m.tool_calls or ()]
    values = filter(None, (request.tools, request.template_values))
    return "".join([*texts, *(msgspec.json.encode(value).decode() for value in values)])
