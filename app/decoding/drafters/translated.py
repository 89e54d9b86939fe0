"""Guesses with a model of another tokenizer, by way of text."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Protocol

from ...protocol.settings import Sampling
from ..sampling import Sampler
from .base import PricedDrafter, Proposal
from .model import ModelDrafter

# All of these are guessed.
LOOKAHEAD_STEPS = 4  # of the draft, to see where one of the target's tokens ends
LONGEST_STREAM = 16  # of the draft's own tokens, before they are tokenised afresh from the text
LONGEST_WORD = 8  # in the target's tokens
FIRST_STEPS_PER_GUESS, STEPS_RATE = 1.3, 0.1  # a running mean's start and weight
# Looking ahead costs a step, which pays only where the tokenizers often cut the text differently.
MISALIGNED_THRESHOLD, MISALIGNED_RATE, RETRY_RATE = 0.15, 0.1, 0.001


class TextTokenizer(Protocol):
    bos: int
    eos: int
    wants_bos: bool

    def spelling(self, token: int) -> bytes:
        """The token's bytes, or a control token's name."""

    def encode_continuation(self, text: str) -> list[int]: ...

    def is_end(self, token: int) -> bool: ...


@dataclass
class TranslationRates:
    """Running means over all runs on one pair of tokenizers."""

    steps_per_guess: float = FIRST_STEPS_PER_GUESS
    misaligned_share: float = 2 * MISALIGNED_THRESHOLD


class TranslatedDrafter(PricedDrafter):
    """The draft writes on in its own tokens for as long as the target's text agrees with it.

    It is greedy at any temperature, since noise cannot be shared across vocabularies.
    """

    name = "model"
    is_translated = True

    def __init__(
        self,
        inner: ModelDrafter,
        target: TextTokenizer,
        draft: TextTokenizer,
        rates: TranslationRates,
    ) -> None:
        self._inner, self._target, self._draft = inner, target, draft
        self._settled: list[int] = []  # the draft's ids for history[:self._settled_length]
        self._settled_length = 0
        self._tail: list[int] = []  # and for the rest, up to self._stream_start
        self._stream: list[Proposal] = []
        self._stream_start: tuple[int, list[int]] = (0, [])  # history's length, and the draft
        self._rates = rates

    def start(self, prompt: Sequence[int], sampler: Sampler) -> None:
        self._settled = [self._draft.bos] if self._draft.wants_bos else []
        self._settled_length = int(self._target.wants_bos)
        self._restart(prompt, [])
        self._settled = self._settled or [max(0, self._draft.bos)]
        self._inner.start(self._settled, Sampler(Sampling(temperature=0)))

    def finish(self) -> None:
        self._inner.finish()

    def cost_ms(self, count: int) -> float:
        return self._rates.steps_per_guess * self._inner.cost_ms(count)

    def token_prefill_ms(self) -> float:
        return self._inner.token_prefill_ms()

    def prefill_ms(self, history: Sequence[int]) -> float:
        unsettled = range(len(self._settled) + len(history) - self._settled_length)
        return self._inner.prefill_ms(unsettled)

    def prefill_chunk(self, history: Sequence[int]) -> bool:
        return self._inner.prefill_chunk(self._settled)

    def rest(self) -> None:
        self._inner.rest()

    def propose(self, history: Sequence[int], draft: Sequence[int], limit: int) -> list[Proposal]:
        used = self._agreed_bytes(history, draft)
        if used is None or (not draft and self._is_long_and_between_tokens(used)):
            self._restart(history, draft)
            used = 0
        known = len(self._stream)
        tokens = self._tokens_from(used)
        # Never under one, since a step that is free now was paid for by an earlier guess.
        steps = max(1, len(self._stream) - known)
        self._rates.steps_per_guess += STEPS_RATE * (steps - self._rates.steps_per_guess)
        source = self._proposal_at(used)
        if source is None or not (tokens or self._has_ended):
            return []
        token = tokens[0] if tokens else self._target.eos
        proposal = Proposal(self.name, token, source.probability, source.signals)
        return [proposal] if token >= 0 else []

    def _tokens_from(self, used: int) -> list[int]:
        """The first is certain only once the text has gone on into another of the target's."""
        for steps in range(LOOKAHEAD_STEPS + 1):
            tokens = self._target.encode_continuation(_text(self._written()[used:]))
            if tokens and self._rates.misaligned_share < MISALIGNED_THRESHOLD:
                self._rates.misaligned_share += RETRY_RATE
                return tokens
            if len(tokens) > 1 or steps == LOOKAHEAD_STEPS or not self._write_on():
                break
        if tokens:
            end = used + len(self._target.spelling(tokens[0]))
            misaligned = self._token_ends(used, end) != [end]
            self._rates.misaligned_share += MISALIGNED_RATE * (
                misaligned - self._rates.misaligned_share
            )
        return tokens

    def _token_ends(self, after: int, up_to: int) -> list[int]:
        """Where the draft's tokens end in what it has written, in bytes."""
        ends = accumulate(len(self._draft.spelling(proposal.token)) for proposal in self._stream)
        return [end for end in ends if after < end <= up_to]

    @property
    def _has_ended(self) -> bool:
        return bool(self._stream) and self._draft.is_end(self._stream[-1].token)

    def _is_long_and_between_tokens(self, used: int) -> bool:
        return len(self._stream) > LONGEST_STREAM and bool(self._token_ends(used - 1, used))

    def _write_on(self) -> bool:
        guessed = [*self._tail, *(proposal.token for proposal in self._stream)]
        block = [] if self._has_ended else self._inner.propose(self._settled, guessed, 1)
        self._stream += block
        return bool(block)

    def _written(self) -> bytes:
        stream = self._stream[: len(self._stream) - self._has_ended]
        return b"".join(self._draft.spelling(proposal.token) for proposal in stream)

    def _proposal_at(self, offset: int) -> Proposal | None:
        for proposal in self._stream:
            offset -= len(self._draft.spelling(proposal.token))
            if offset < 0:
                return proposal
        return None

    def _agreed_bytes(self, history: Sequence[int], draft: Sequence[int]) -> int | None:
        length, guessed = self._stream_start
        since = [*history[length:], *draft]
        text = self._spelt(since[len(guessed) :])
        agrees = since[: len(guessed)] == guessed and self._written().startswith(text)
        return len(text) if agrees else None

    def _restart(self, history: Sequence[int], draft: Sequence[int]) -> None:
        """Settles up to the last word, whose tokens may yet change as it grows."""
        recent = range(len(history) - 1, max(self._settled_length, len(history) - LONGEST_WORD), -1)
        words = (at for at in recent if self._target.spelling(history[at]).startswith(b" "))
        word = next(words, recent.stop)
        self._settled += self._translated(history[self._settled_length : word])
        self._settled_length = word
        self._tail = self._translated([*history[word:], *draft])
        self._stream, self._stream_start = [], (len(history), list(draft))

    def _translated(self, tokens: Sequence[int]) -> list[int]:
        return self._draft.encode_continuation(_text(self._spelt(tokens)))

    def _spelt(self, tokens: Sequence[int]) -> bytes:
        return b"".join(map(self._target.spelling, tokens))


def _text(data: bytes) -> str:
    """Part of a character has no text; at worst a guess is wrong."""
    return data.decode("utf-8", "ignore")
