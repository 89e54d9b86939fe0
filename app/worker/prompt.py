"""From a conversation to the target's prompt tokens."""

from dataclasses import dataclass
from functools import cached_property

from msgspec import UNSET

from ..decoding.interfaces import common_prefix
from ..llama.tokenizer import Tokenizer
from ..protocol.errors import InputError, PromptError, PromptTooLongError
from ..protocol.requests import MAX_PROMPT_BYTES, Message, Request
from ..runs.parts import ReplyParser, families_for
from ..system.units import format_bytes
from .dialect import Dialect
from .template import CHATML, TRANSCRIPT, ChatTemplate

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
    def __init__(self, tokenizer: Tokenizer, template_source: str, context: int) -> None:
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
        typed = "".join(m.content + (m.reasoning_content or "") for m in request.messages)
        self._refuse_huge(typed)
        if request.options.raw:
            text = "".join(
                message.content + ("\n\n" if message.role == "system" else "")
                for message in request.messages
            )
            tokens = self._checked(self._tokenizer.encode(text))
            return RenderedPrompt(text, tokens, [], self._raw_dialect, len(tokens) - 1)
        # Typed control tokens and markers get a mark that nobody typed, which keeps them text.
        used, reasoning = set(typed), request.options.reasoning
        mark = next(chr(code) for code in PRIVATE_USE if chr(code) not in used)
        bare = self._template.render(GREETING, reasoning, asks=False)
        asking = self._template.render(GREETING, reasoning)
        marked = [self._marked(self._with_reasoning_apart(m), mark) for m in request.messages]
        text = self._template.render(marked, reasoning)
        self._refuse_huge(text)
        tokens = self._checked(self._tokenizer.encode_marked(text, mark))
        ask = self._tokenizer.encode_marked(asking[common_prefix(bare, asking) :], mark)
        turn_start = len(tokens) - max(1, common_prefix(tokens[::-1], ask[::-1]))
        notices = self._notices + [NO_SWITCH] * (reasoning != "auto" and not self._has_switch)
        return RenderedPrompt(text.replace(mark, ""), tokens, notices, self._dialect, turn_start)

    def first_turn(self, request: Request, prompt: RenderedPrompt) -> RenderedPrompt:
        """The prompt as it was when the conversation began."""
        roles = [message.role for message in request.messages]
        if "assistant" not in roles[1:] or "user" not in roles[: roles.index("assistant")]:
            return prompt
        opening = request.messages[: roles.index("assistant")]
        return self.build(Request(messages=opening, options=request.options))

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
        return Message("assistant", *(parser.text_of(one, text) for one in ("answer", "reasoning")))

    def _marked(self, message: Message, mark: str) -> Message:
        dialect, texts = self._dialect, (message.content, message.reasoning_content or "")
        kept = dialect.kept_in_replies if message.role == "assistant" else dialect.kept_in_typing
        return Message(message.role, *(self._tokenizer.marked(text, kept, mark) for text in texts))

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
