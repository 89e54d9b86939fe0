"""One choice of a response: turns a run's events into the deltas that every API is written from."""

import json
import secrets
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..chat.parts import Part, PartSpan
from ..chat.tool_calls import CallParser
from ..protocol.events import PromptRead, RoundFinished, RunFinished, RunStarted, Token
from ..runs.run import Run

Json = dict[str, Any]


def new_id() -> str:
    return secrets.token_hex(12)


@dataclass(eq=False)
class Block:
    """A stretch of reasoning or of answer, or one tool call."""

    part: Part
    name: str = ""  # a call's
    text: str = ""  # so far; a call's is the JSON of its arguments
    id: str = field(default_factory=new_id)

    @property
    def arguments(self) -> Json | None:
        """A call's, or None if the reply was cut before their end."""
        try:
            parsed: Json = json.loads(self.text)
        except (ValueError, RecursionError):
            return None
        return parsed


class BlockDelta(NamedTuple):
    block: Block
    text: str
    is_first: bool  # it begins its block, and so ends the one before


@dataclass
class Delta:
    """What a round adds to a choice."""

    tokens: list[Token] = field(default_factory=list)
    blocks: list[BlockDelta] = field(default_factory=list)


class ChoiceReader:
    def __init__(self, index: int, started: RunStarted, *, is_silent: bool) -> None:
        """`is_silent` is for max_tokens 0, where the one token that the engine makes is dropped."""
        self.index, self.run, self.is_silent = index, Run(started), is_silent
        self.blocks: list[Block] = []
        self.calls: list[Block] = []  # those of the blocks that are calls
        syntax, tools = self.run.parts.call_syntax, self.run.request.tools
        self._call_parser = CallParser(syntax, tools) if syntax and tools else None
        self._spans_seen = 0
        self._sent_to = 0  # an offset in the reply's text

    def read(self, event: PromptRead | RoundFinished | RunFinished) -> Delta:
        self.run.apply(event)
        if isinstance(event, PromptRead) or self.is_silent:
            return Delta()
        delta, spans = Delta(event.tokens), self.run.parts.spans
        # The last span that was seen may have grown since.
        for number in range(max(0, self._spans_seen - 1), len(spans)):
            part, text = spans[number].part, self._take_unsent(spans[number])
            if text and part == "tool_calls":
                delta.blocks += self._add_calls(text)
            elif text:
                delta.blocks.append(self._add_text(part, text, number >= self._spans_seen))
        self._spans_seen = len(spans)
        return delta

    def _take_unsent(self, span: PartSpan) -> str:
        start = max(span.start, self._sent_to)
        self._sent_to = max(span.end, self._sent_to)
        return self.run.text_between(start, span.end) if start < span.end else ""

    def _add_text(self, part: Part, text: str, is_new_span: bool) -> BlockDelta:
        if is_new_span and any(block.part == part for block in self.blocks):
            text = f"\n\n{text}"  # as `ReplyParser.text_of` joins a part's spans
        is_first = not self.blocks or self.blocks[-1].part != part
        if is_first:
            self.blocks.append(Block(part))
        self.blocks[-1].text += text
        return BlockDelta(self.blocks[-1], text, is_first)

    def _add_calls(self, text: str) -> list[BlockDelta]:
        assert self._call_parser
        deltas = []
        for call in self._call_parser.feed(text):
            if call.name:
                self.calls.append(Block("tool_calls", call.name))
                self.blocks.append(self.calls[-1])
            self.calls[-1].text += call.arguments
            deltas.append(BlockDelta(self.calls[-1], call.arguments, bool(call.name)))
        return deltas

    def text_of(self, part: Part) -> str:
        return "".join(block.text for block in self.blocks if block.part == part)

    @property
    def tokens(self) -> list[Token]:
        return [] if self.is_silent else self.run.tokens

    @property
    def was_cut(self) -> bool:
        """By the token limit or by the context."""
        return self.is_silent or self.run.finish_reason in ("length", "context")

    @property
    def stop_string(self) -> str:
        return (self.run.finished and self.run.finished.stop_string) or ""

    @property
    def prompt_tokens(self) -> int:
        return len(self.run.started.prompt_tokens)

    @property
    def cached_tokens(self) -> int:
        return self.run.prompt_read.cached_tokens if self.run.prompt_read else 0

    @property
    def reasoning_tokens(self) -> int:
        """With their markers."""
        parts = [] if self.is_silent else self.run.tokens_by_part()
        return sum(len(tokens) for part, tokens in parts if part == "reasoning")

    @property
    def timings(self) -> Json:
        """As llama-server's. The first token comes with the prompt, so the speed leaves it out."""
        stats, cached = self.run.stats, self.cached_tokens
        evaluated, speed = self.prompt_tokens - cached, stats.tokens_per_second
        return {
            "cache_n": cached,
            "prompt_n": evaluated,
            "prompt_ms": stats.prompt_ms,
            "prompt_per_token_ms": stats.prompt_ms / max(1, evaluated),
            "prompt_per_second": 1000 * evaluated / stats.prompt_ms if stats.prompt_ms else 0.0,
            "predicted_n": len(self.tokens),
            "predicted_ms": stats.generation_ms,
            "predicted_per_token_ms": 1000 / speed if speed else 0.0,
            "predicted_per_second": speed,
            "draft_n": stats.drafted,
            "draft_n_accepted": stats.accepted,
        }


def joined_text(tokens: list[Token]) -> str:
    """All that they spell, with any markers: what a raw completion answers."""
    return "".join(token.text for token in tokens)
