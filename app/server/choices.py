"""One choice of a response: turns a run's events into the deltas that a client is sent."""

from dataclasses import dataclass, field
from typing import Any

from ..chat.parts import Part, PartSpan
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
        """`is_silent` is for max_tokens 0, where the one token that the engine makes is dropped."""
        self.index, self.run, self.is_silent = index, Run(started), is_silent
        self.whole = Delta()  # the sum of all the deltas so far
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
            if not text:
                continue
            if part == "tool_calls":
                assert self._call_parser
                delta.calls += self._call_parser.feed(text)
                continue
            if number >= self._spans_seen and part in self.whole.parts:
                text = f"\n\n{text}"  # as `ReplyParser.text_of` joins a part's spans
            for parts in (delta.parts, self.whole.parts):
                parts[part] = parts.get(part, "") + text
        self._spans_seen = len(spans)
        self.whole.tokens += delta.tokens
        self.whole.calls += delta.calls
        return delta

    def _take_unsent(self, span: PartSpan) -> str:
        start = max(span.start, self._sent_to)
        self._sent_to = max(span.end, self._sent_to)
        return self.run.text_between(start, span.end) if start < span.end else ""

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
        """As llama-server's. The first token comes with the prompt, so the speed leaves it out."""
        stats, cached = self.run.stats, self.cached_tokens
        evaluated, speed = len(self.run.started.prompt_tokens) - cached, stats.tokens_per_second
        return {
            "cache_n": cached,
            "prompt_n": evaluated,
            "prompt_ms": stats.prompt_ms,
            "prompt_per_token_ms": stats.prompt_ms / max(1, evaluated),
            "prompt_per_second": 1000 * evaluated / stats.prompt_ms if stats.prompt_ms else 0.0,
            "predicted_n": len(self.whole.tokens),
            "predicted_ms": stats.generation_ms,
            "predicted_per_token_ms": 1000 / speed if speed else 0.0,
            "predicted_per_second": speed,
            "draft_n": stats.drafted,
            "draft_n_accepted": stats.accepted,
        }


def usage_of(choices: list[ChoiceReader], per_prompt: int) -> Json:
    """A prompt counts once, however many choices it has."""
    first_choices = choices[::per_prompt]
    prompt = sum(len(choice.run.started.prompt_tokens) for choice in first_choices)
    completion = sum(len(choice.whole.tokens) for choice in choices)
    predicted = [
        guess
        for choice in choices
        for finished in choice.run.rounds
        for guess in finished.guesses
        if guess.drafter == "prediction"
    ]
    accepted = sum(guess.outcome == "accepted" for guess in predicted)
    reasoning = (choice.run.part_stats().get("reasoning") for choice in choices)
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
        "prompt_tokens_details": {
            "cached_tokens": sum(choice.cached_tokens for choice in first_choices)
        },
        "completion_tokens_details": {
            "reasoning_tokens": min(completion, sum(part.tokens for part in reasoning if part)),
            "accepted_prediction_tokens": accepted,
            "rejected_prediction_tokens": len(predicted) - accepted,
        },
    }
