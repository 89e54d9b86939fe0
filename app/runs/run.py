"""The record of one run: a fold over its events, and the one place that computes statistics."""

import statistics
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise, starmap, zip_longest
from operator import attrgetter
from typing import Any

from msgspec import UNSET, Struct, UnsetType

from ..chat.parts import Part, ReplyParser
from ..protocol.errors import CancelledError, DraftscopeError
from ..protocol.events import (
    FinishReason,
    Guess,
    Origin,
    PromptRead,
    Round,
    RoundFinished,
    RunEvent,
    RunFinished,
    RunStarted,
    Token,
)
from ..protocol.requests import images_in
from .plain_speed import TIME_RESOLUTION_MS, PlainSpeed
from .speed_up import Baseline, SpeedUp

SPEED_WINDOW_TOKENS, SPEED_WINDOW_MS = 12, 400  # guessed: the live speed spans at least both


class Stats(Struct, frozen=True, kw_only=True):
    tokens: int
    tokens_per_second: float  # 0 until there is a second pass to time
    drafted: int
    accepted: int
    acceptance: float | None
    agreement: float | None  # as acceptance, but counting guesses that were not sent as well
    tokens_per_pass: float
    prompt_ms: float
    generation_ms: float
    draft_ms: float
    verify_ms: float
    baseline: Baseline | None
    speed_up: float | None  # never above tokens_per_pass
    speed_up_range: tuple[float, float] | None = None
    shared_with: int | UnsetType = UNSET  # the most other replies beside any timed round


class PartStats(Struct, frozen=True):
    """The figures of the rounds that began in one part of the reply."""

    tokens: int
    tokens_per_second: float
    drafted: int
    accepted: int

    @property
    def acceptance(self) -> float | None:
        return self.accepted / self.drafted if self.drafted else None


class Run:
    def __init__(self, started: RunStarted) -> None:
        self.started = started
        self.request = started.request.to_request()
        self.provenance = started.request.to_provenance()
        self.prefill = self.request.edited_reply or ""  # the user's text, which no token wrote
        self.prompt_read: PromptRead | None = None
        self.tokens: list[Token] = []
        self.rounds: list[Round] = []
        self.finished: RunFinished | None = None
        self.rerun: Run | None = None  # the same request on the target alone
        self.lanes: list[Run] = []  # the runs of its comparison, which share one baseline
        self.dropped: list[str] = []  # a sentence for each drafter that failed
        # The most other replies beside any timed round. With any, its times include their work.
        self.shared_with = 0
        self.origins: defaultdict[Origin, int] = defaultdict(int)
        self.guesses_by_drafter: defaultdict[str, int] = defaultdict(int)
        # Running sums keep a live update cheap however long the run gets.
        self.offsets = [len(self.prefill)]  # where each token starts in the text, then its end
        # Keyed by (accepted, drafted), from which by_position follows.
        self._rounds_by_outcome: defaultdict[tuple[int, int], int] = defaultdict(int)
        self._drafted = self._accepted = self._offered = self._agreed = self._guessed_rounds = 0
        self._draft_ms = self._verify_ms = 0.0
        # Cumulative, up to and including each round. A generated token is released later if its
        # text is uncertain: it may be part of a character, or the start of a stop string.
        self._tokens_by_round: list[int] = []
        self._drafted_by_round: list[int] = []
        self._released_by_round: list[int] = []
        self._plain_speed = PlainSpeed(started.pass_ms)
        self._parser = ReplyParser.for_run(started)

    def apply(self, event: PromptRead | RoundFinished | RunFinished) -> None:
        match event:
            case PromptRead():
                self.prompt_read = event
                self._plain_speed.time_before(event.baseline_pass_ms)
            case RoundFinished():
                self._add_round(event.round)
                self._add_tokens(event.tokens)
                self._released_by_round.append(len(self.tokens))
            case RunFinished(tokens=[*_, last]) if last.round == len(self.rounds):
                self.apply(RoundFinished(self._lost_round(event.tokens), event.tokens))
                self.finished = RunFinished(event.reason, [], event.error)
            case RunFinished():
                self._add_tokens(event.tokens)
                self.finished = event
                self._plain_speed.time_after(event.baseline_pass_ms or ())

    def _lost_round(self, tokens: list[Token]) -> Round:
        """Up to 0.3.0, a stop during a rollback stored a round's tokens without the round.

        Its time is unknown, so it ends where the run's speed stays what it was.
        """
        lost = [token for token in tokens if token.round == len(self.rounds)]
        kept = tuple(token.id for token in lost if token.origin == "accepted")
        end_ms = self.stats.generation_ms * (1 + len(lost) / max(1, self._generated - 1))
        times: dict[str, Any] = {"draft_ms": 0.0, "verify_ms": 0.0, "end_ms": round(end_ms, 3)}
        return Round(drafted=kept, accepted=len(kept), draft_end="limit", **times)

    def _add_round(self, finished: Round) -> None:
        if self.rounds:  # the first round belongs to prompt time
            self._draft_ms += finished.draft_ms
            self._verify_ms += finished.verify_ms
            self.shared_with = max(self.shared_with, finished.shared_with or 0)
        self.rounds.append(finished)
        self._plain_speed.add(finished)
        for guess in finished.guesses:
            self.guesses_by_drafter[guess.drafter] += 1
        self.dropped += finished.dropped or ()
        self._drafted += len(finished.drafted)
        self._accepted += finished.accepted
        self._offered += finished.offered
        self._agreed += finished.agreed
        if finished.offered:
            self._guessed_rounds += 1
        self._rounds_by_outcome[finished.accepted, len(finished.drafted)] += 1
        self._drafted_by_round.append(self._drafted)
        self._tokens_by_round.append(len(self.rounds) + self._accepted)

    def _add_tokens(self, tokens: list[Token]) -> None:
        self.tokens += tokens
        for token in tokens:
            self.origins[token.origin] += 1
            self.offsets.append(self.offsets[-1] + len(token.text))

    @property
    def by_position(self) -> list[tuple[int, int]]:
        """For each draft position, the guesses that were kept and that the target reached."""
        kept, reached = Counter[int](), Counter[int]()
        for (accepted, drafted), rounds in self._rounds_by_outcome.items():
            for position in range(min(accepted + 1, drafted)):
                reached[position] += rounds
                if position < accepted:
                    kept[position] += rounds
        return [(kept[position], reached[position]) for position in range(len(reached))]

    def events(self) -> Iterator[RunEvent]:
        """The events that fold to this run."""
        yield self.started
        if self.prompt_read:
            yield self.prompt_read
        released = self._released_by_round
        for finished, start, end in zip(self.rounds, [0, *released], released, strict=False):
            yield RoundFinished(finished, self.tokens[start:end])
        if self.finished:
            yield self.finished

    @property
    def settled_rounds(self) -> int:
        """The number of rounds up to the last one after which no token was held back."""
        ends = zip(self._released_by_round, self._tokens_by_round, strict=True)
        settled = (count for count, (released, made) in enumerate(ends, 1) if released == made)
        return max(settled, default=0)

    @property
    def text(self) -> str:
        return self.prefill + self.generated_text

    @property
    def generated_text(self) -> str:
        return "".join(token.text for token in self.tokens)

    @property
    def parts(self) -> ReplyParser:
        """The reply's parser, brought up to date. It holds back what may become a marker."""
        if (parsed := self._parser.length) < self.offsets[-1]:
            self._parser.feed(self.text_between(parsed, self.offsets[-1]))
        return self._parser.finished() if self.finished else self._parser

    @property
    def reasoning(self) -> str:
        return self.parts.finished().text_of("reasoning", self.text)

    @property
    def answer(self) -> str:
        return self.parts.finished().text_of("answer", self.text)

    @property
    def tool_calls_text(self) -> str:
        """The calls as the model wrote them, in its family's syntax."""
        return self.parts.finished().text_of("tool_calls", self.text)

    def tokens_by_part(self) -> list[tuple[Part, range]]:
        """The tokens, cut where the part changes. Markers go with the part before them."""
        spans = self.parts.spans
        cuts = [0, *(max(0, self.token_at(span.start)) for span in spans[1:]), len(self.tokens)]
        parts: list[Part] = [span.part for span in spans] or ["answer"]
        return list(zip(parts, starmap(range, pairwise(cuts)), strict=True))

    def part_stats(self) -> dict[Part, PartStats]:
        """Empty for a reply without reasoning."""
        rounds: dict[Part, list[tuple[int, int]]] = {}
        for part, tokens in self.tokens_by_part():
            first, end = (self._rounds_before(token) for token in (tokens.start, tokens.stop))
            rounds.setdefault(part, []).append((first, end))
        if "reasoning" not in rounds:
            return {}
        return {part: self._stats_of(ranges) for part, ranges in rounds.items()}

    def _rounds_before(self, token: int) -> int:
        """How many rounds began before the token with this index."""
        if token == 0:
            return 0
        return min(len(self.rounds), 1 + bisect_left(self._tokens_by_round, token))

    def _stats_of(self, ranges: list[tuple[int, int]]) -> PartStats:
        def total(before: Callable[[int], Any]) -> Any:
            """Sums a figure over the ranges of rounds, given its cumulative value by round."""
            return sum(before(end) - before(first) for first, end in ranges)

        tokens = total(lambda index: min(self.first_token_of(index), self._generated))
        untimed = total(lambda index: min(index, 1))  # the first token counts as prompt time
        elapsed_ms = total(lambda index: self.rounds[index - 1].end_ms if index else 0.0)
        # Each round gives its accepted tokens and one more.
        accepted = total(lambda index: self.first_token_of(index) - index)
        speed = _per_second(tokens - untimed, elapsed_ms)
        return PartStats(tokens, speed, total(self.drafted_before), accepted)

    def token_at(self, offset: int) -> int:
        """-1 within the prefill."""
        return bisect_right(self.offsets, offset) - 1

    def text_between(self, start: int, end: int) -> str:
        if start < (edited := len(self.prefill)):
            return self.prefill[start:end] + self.text_between(edited, max(edited, end))
        first = self.token_at(start)
        text = "".join(token.text for token in self.tokens[first : self.token_at(end) + 1])
        return text[start - self.offsets[first] : end - self.offsets[first]]

    @property
    def coverage(self) -> float:
        """The share of rounds for which some drafter had a guess."""
        return self._guessed_rounds / max(1, len(self.rounds) - 1)

    @property
    def finish_reason(self) -> FinishReason:
        """A run with no recorded end was interrupted, or is being exported as it goes."""
        return self.finished.reason if self.finished else "cancelled"

    def require_success(self) -> None:
        if self.finish_reason == "cancelled":
            raise CancelledError
        if self.finished and self.finished.error:
            raise DraftscopeError(self.finished.error)

    @property
    def is_prompt_shared(self) -> bool:
        """Whether the prompt's time, which ends with the first round, includes others' work."""
        timed = [self.prompt_read, *self.rounds[:1]]
        return any(step.shared_with for step in timed if step)

    @property
    def has_images(self) -> bool:
        """In any message of its prompt."""
        return bool(images_in(self.request.messages))

    @property
    def encoder_ms(self) -> float:
        """Of the prompt's time. 0 where the cache had every image."""
        return (self.prompt_read and self.prompt_read.encoder_ms) or 0.0

    @property
    def context_used(self) -> int:
        return len(self.started.prompt_tokens) + len(self.tokens)

    def first_token_of(self, round_index: int) -> int:
        return self._tokens_by_round[round_index - 1] if round_index else 0

    def drafted_before(self, round_index: int) -> int:
        return self._drafted_by_round[round_index - 1] if round_index else 0

    def guess_for(self, token_index: int) -> Guess | None:
        """The guess that this token kept or replaced."""
        round_index = self.tokens[token_index].round
        guesses = self.rounds[round_index].guesses
        position = token_index - self.first_token_of(round_index)
        return guesses[position] if position < len(guesses) else None

    def pairs_of(self, round_index: int) -> list[tuple[Guess | None, Token | None]]:
        """A round's guesses, each with the token that the target chose in its place."""
        first, end = self.first_token_of(round_index), self.first_token_of(round_index + 1)
        return list(zip_longest(self.rounds[round_index].guesses, self.tokens[first:end]))

    def speed_at(self, round_index: int) -> float:
        """Tokens per second over the last few rounds, since a single one is too jumpy to read."""
        counts, end_ms = self._tokens_by_round, self.rounds[round_index].end_ms
        by_tokens = bisect_left(counts, counts[round_index] - SPEED_WINDOW_TOKENS)
        by_time = bisect_left(self.rounds, end_ms - SPEED_WINDOW_MS, key=attrgetter("end_ms"))
        start = max(0, min(by_tokens, by_time, round_index - 1))
        tokens = min(counts[round_index], self._generated) - counts[start]
        return _per_second(tokens, end_ms - self.rounds[start].end_ms)

    @property
    def _generated(self) -> int:
        """The tokens so far. While it runs, that includes those that are held back."""
        return len(self.tokens) if self.finished else len(self.rounds) + self._accepted

    @property
    def _generation_ms(self) -> float:
        return self.rounds[-1].end_ms if self.rounds else 0.0

    @property
    def _speed(self) -> float:
        return _per_second(self._generated - 1, self._generation_ms)

    @property
    def _tokens_per_pass(self) -> float:
        return self._generated / max(1, len(self.rounds))

    def _is_timed_like(self, other: "Run") -> bool:
        return self.started.engine.is_timed_like(other.started.engine)

    @property
    def timed_alone(self) -> "Run | None":
        """Its rerun, or a lane with its prompt and the target alone, if that was timed fairly."""
        others = [self.rerun] if self.rerun else []
        if self.request.options.speculation != "off":
            alone = (lane for lane in self.lanes if lane.request.options.speculation == "off")
            others += (lane for lane in alone if lane.request.messages == self.request.messages)
        for other in others:
            is_whole = other.finish_reason not in ("cancelled", "error") and other._speed
            if is_whole and not other.shared_with and self._is_timed_like(other):
                return other
        return None

    @property
    def baseline(self) -> Baseline | None:
        if self.shared_with:
            return None
        lanes = [lane for lane in self.lanes if self._is_timed_like(lane) and not lane.shared_with]
        lanes = lanes or [self]
        if reruns := [alone._speed for lane in lanes if (alone := lane.timed_alone)]:
            return Baseline(statistics.median(reruns), "rerun")
        if timed := list(filter(None, (lane._plain_speed.timed for lane in lanes))):
            # Alone, the target makes at least as many passes a second as it did with drafts.
            least = max(lane._speed / max(1, lane._tokens_per_pass) for lane in lanes)
            return Baseline(max(statistics.median(timed), least), "passes")
        return None

    @property
    def speed_up(self) -> SpeedUp | None:
        if not ((baseline := self.baseline) and self._speed):
            return None
        estimates = self._plain_speed.estimates
        if alone := self.timed_alone:
            estimates = [alone._speed, *self._plain_speed.estimates_with(alone.rounds)]
        return SpeedUp.of(self._speed, baseline.tokens_per_second, estimates, self._tokens_per_pass)

    @property
    def stats(self) -> Stats:
        read, speed_up = self.prompt_read, self.speed_up
        prompt_ms = read.target_ms + read.draft_ms if read else 0.0
        return Stats(
            tokens=len(self.tokens),
            tokens_per_second=self._speed,
            drafted=self._drafted,
            accepted=self._accepted,
            acceptance=self._accepted / self._drafted if self._drafted else None,
            agreement=self._agreed / self._offered if self._offered else None,
            tokens_per_pass=self._tokens_per_pass,
            prompt_ms=round(prompt_ms + sum(first.verify_ms for first in self.rounds[:1]), 3),
            generation_ms=self._generation_ms,
            draft_ms=round(self._draft_ms, 3),
            verify_ms=round(self._verify_ms, 3),
            baseline=self.baseline,
            speed_up=speed_up.value if speed_up else None,
            speed_up_range=(speed_up.low, speed_up.high) if speed_up else None,
            shared_with=self.shared_with or UNSET,
        )


def _per_second(count: int, elapsed_ms: float) -> float:
    return 1000 * count / elapsed_ms if elapsed_ms >= TIME_RESOLUTION_MS else 0.0
