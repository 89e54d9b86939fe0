"""From a conversation to the target's prompt tokens."""

import re
from dataclasses import dataclass

from ..llama.tokenizer import Tokenizer
from ..protocol.errors import InputError, PromptError, PromptTooLongError
from ..protocol.requests import MAX_PROMPT_BYTES, Message, Request
from ..system.units import format_bytes
from .template import CHATML, TRANSCRIPT, ChatTemplate

PRIVATE_USE = range(0xF0000, 0x10FFFE)
SAMPLE_CHARACTERS = 200_000


@dataclass(frozen=True)
class RenderedPrompt:
    text: str
    tokens: list[int]
    notices: list[str]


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
        typed = "".join(message.content for message in request.messages)
        self._refuse_huge(typed)
        if request.options.raw:
            text = "".join(
                message.content + ("\n\n" if message.role == "system" else "")
                for message in request.messages
            )
            return RenderedPrompt(text, self._checked(self._tokenizer.encode(text)), [])
        # Typed control tokens get a mark that nobody typed, which keeps them text.
        used = set(typed)
        mark = next(chr(code) for code in PRIVATE_USE if chr(code) not in used)
        marked = [Message(m.role, self._marked(m.content, mark)) for m in request.messages]
        text = self._template.render(marked)
        self._refuse_huge(text)
        tokens = self._checked(self._tokenizer.encode_marked(text, mark))
        return RenderedPrompt(text.replace(mark, ""), tokens, self._notices)

    def first_turn_length(self, request: Request, prompt: RenderedPrompt) -> int:
        """How many tokens the prompt had when the conversation began."""
        roles = [message.role for message in request.messages]
        if "assistant" not in roles:
            return len(prompt.tokens)
        opening = request.messages[: roles.index("assistant")]
        return len(self.build(Request(messages=opening, options=request.options)).tokens)

    def _marked(self, content: str, mark: str) -> str:
        pattern = self._tokenizer.control_pattern(content)
        return re.sub(f"(?={pattern})", mark, content) if pattern else content

    def _checked(self, tokens: list[int]) -> list[int]:
        bos = self._tokenizer.bos
        if self._tokenizer.wants_bos and tokens[:1] != [bos]:
            tokens.insert(0, bos)
        while tokens[:2] == [bos, bos]:
            del tokens[0]
        if not tokens:
            raise PromptError("The prompt is empty, and this model needs some text to continue.")
        if len(tokens) >= self._context:
            raise self._too_long(str(len(tokens)))
        return tokens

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
