"""One choice of an answer: a run, as the pieces that a client is sent."""

from dataclasses import dataclass, field
from typing import Any

from ..chat.call_syntaxes import CALL_SYNTAXES
from ..chat.parts import Part, ReplyParser
from ..chat.tool_calls import CallParser, ToolCallDelta
from ..protocol.events import PromptRead, RoundFinished, RunFinished, RunStarted, Token
from ..runs.run import Run

Json = dict[str, Any]


@dataclass
class Delta:
    """What a round adds to a choice."""

    tokens: list[Token] = field(default_factory=list)
    parts: dict[Part, str] = field(default_factory=dict)
    calls: list[ToolCallDelta] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(token.text for token in self.tokens)


class ChoiceReader:
    def __init__(self, index: int, started: RunStarted, *, is_silent: bool) -> None:
        """A silent one was asked for no tokens. The one that the engine makes is left out."""
        self.index, self.run, self.is_silent = index, Run(started), is_silent
        self.whole = Delta()
        syntax, tools = CALL_SYNTAXES.get(started.call_syntax or ""), started.request.tools
        self._parser = ReplyParser(started.markers or None, started.rendered_prompt, syntax)
        self._calls = CallParser(syntax, tools) if syntax and tools else None
        self._spans_begun = self._sent_to = 0

    def read(self, event: PromptRead | RoundFinished | RunFinished) -> Delta:
        self.run.apply(event)
        if isinstance(event, PromptRead) or self.is_silent:
            return Delta()
        piece, parser = Delta(event.tokens), self._parser
        parser.feed(piece.text, is_last=isinstance(event, RunFinished))
        for number in range(max(0, self._spans_begun - 1), len(parser.spans)):
            span = parser.spans[number]
            gap = "\n\n" * (number >= self._spans_begun and span.part in self.whole.parts)
            if text := self._unsent(span.start, span.end):
                for parts in (piece.parts, self.whole.parts):
                    parts[span.part] = parts.get(span.part, "") + gap + text
        self._spans_begun = len(parser.spans)
        if self._calls and parser.calls_start is not None:
            piece.calls = self._calls.feed(self._unsent(parser.calls_start, parser.length))
        self.whole.tokens += piece.tokens
        self.whole.calls += piece.calls
        return piece

    def _unsent(self, start: int, end: int) -> str:
        start, self._sent_to = max(start, self._sent_to), max(end, self._sent_to)
        return self.run.text_between(start, end) if start < end else ""

    @property
    def finish_reason(self) -> str:
        if self.is_silent or self.run.finish_reason in ("length", "context"):
            return "length"
        return "tool_calls" if self.whole.calls and self.run.finish_reason == "end" else "stop"

    @property
    def cached_tokens(self) -> int:
        return self.run.prompt_read.cached_tokens if self.run.prompt_read else 0

    @property
    def timings(self) -> Json:
        """llama-server's. The first token comes with the prompt, so the speed leaves it out."""
        stats, cached = self.run.stats, self.cached_tokens
        read, speed = len(self.run.started.prompt_tokens) - cached, stats.tokens_per_second
        return {
            "cache_n": cached,
            "prompt_n": read,
            "prompt_ms": stats.prompt_ms,
            "prompt_per_token_ms": stats.prompt_ms / max(1, read),
            "prompt_per_second": 1000 * read / stats.prompt_ms if stats.prompt_ms else 0.0,
            "predicted_n": len(self.whole.tokens),
            "predicted_ms": stats.generation_ms,
            "predicted_per_token_ms": 1000 / speed if speed else 0.0,
            "predicted_per_second": speed,
            "draft_n": stats.drafted,
            "draft_n_accepted": stats.accepted,
        }


def usage_of(choices: list[ChoiceReader], per_prompt: int) -> Json:
    """A prompt counts once, however many choices it has."""
    firsts = choices[::per_prompt]
    prompt = sum(len(one.run.started.prompt_tokens) for one in firsts)
    completion = sum(len(one.whole.tokens) for one in choices)
    guesses = (guess for one in choices for made in one.run.rounds for guess in made.guesses)
    kept = [guess.outcome == "accepted" for guess in guesses if guess.drafter == "prediction"]
    reasoning = (one.run.part_stats().get("reasoning") for one in choices)
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
        "prompt_tokens_details": {"cached_tokens": sum(one.cached_tokens for one in firsts)},
        "completion_tokens_details": {
            "reasoning_tokens": min(completion, sum(part.tokens for part in reasoning if part)),
            "accepted_prediction_tokens": sum(kept),
            "rejected_prediction_tokens": len(kept) - sum(kept),
        },
    }
