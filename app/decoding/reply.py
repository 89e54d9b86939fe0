"""The reply as it grows: each token's origin, the limits, and the record of each round."""

from collections.abc import Sequence

from msgspec import UNSET

from ..chat.parts import ReplyParser
from ..protocol import events
from ..protocol.requests import Infill
from ..protocol.settings import Options
from .control.acceptance import Offer
from .control.draft import Draft
from .interfaces import Detokenizer
from .sampling import Pick
from .stop_strings import TextAssembler

TOP_RECORDED = 5


class Reply:
    def __init__(
        self,
        prompt: Sequence[int],
        options: Options,
        context: int,
        vocabulary: Detokenizer,
        turn_end: str = "",
        parser: ReplyParser | None = None,
    ) -> None:
        """`turn_end` is a stop string of the chat template's, and counts as the reply's own end.

        With a `parser`, the options' stop strings count only in the answer.
        """
        self.history = list(prompt)
        self.finish_reason: events.FinishReason | None = None
        self.dropped: list[str] = []  # why, for the next round's record
        self._vocabulary = vocabulary
        self._text = TextAssembler(options.stop, turn_end, parser)
        self._stops, self._stop_string = options.stop, ""
        self._prompt_length = len(prompt)
        self._token_limit = options.max_tokens
        self._end = min(context, len(prompt) + (options.max_tokens or context))
        self._round = 0
        self._accepted = 0
        self._first_ms: float | None = None
        self._elapsed_ms = 0.0

    @property
    def is_empty(self) -> bool:
        return len(self.history) == self._prompt_length

    @property
    def remaining(self) -> int:
        return self._end - len(self.history)

    def _add(self, pick: Pick, guess: int | None, *, drafted: bool) -> None:
        origin: events.Origin = "bonus" if drafted else "plain"
        if guess is not None:
            origin = "accepted" if guess == pick.token else "corrected"
        self._accepted += origin == "accepted"
        self.history.append(pick.token)
        token = events.Token(
            id=pick.token,
            text="",
            origin=origin,
            round=self._round,
            label=self._vocabulary.label(pick.token),
            probability=_rounded(pick.probability_of(pick.token)),
            top=self._top(pick),
        )
        if pick.logprobs:
            spelling = self._vocabulary.spelling
            token.logprobs = tuple(events.Logprob(t, spelling(t), log) for t, log in pick.logprobs)
        ends = self._vocabulary.is_end(pick.token)
        piece = b"" if ends else self._vocabulary.piece(pick.token)
        stop = self._text.add(token, piece, is_last=ends or not self.remaining)
        if stop in self._stops:
            self.finish_reason, self._stop_string = "stop", stop
        elif stop or ends:
            self.finish_reason = "end"
        else:
            self.finish_reason = self._limit_reached(token)

    def _limit_reached(self, token: events.Token) -> events.FinishReason | None:
        if self.remaining:
            return None
        at_limit = len(self.history) - self._prompt_length == self._token_limit
        return "length" if at_limit else "context"

    def add_round(
        self, draft: Draft, picks: Sequence[Pick], draft_ms: float, verify_ms: float, now_ms: float
    ) -> events.RoundFinished:
        """Tokens enter the reply only with their round. Picks past its end are dropped."""
        if self._first_ms is None:
            self._first_ms = now_ms
        guessed, self._elapsed_ms = draft.tokens, now_ms - self._first_ms
        for count, (pick, guess) in enumerate(zip(picks, [*guessed, None], strict=False), 1):
            self._add(pick, guess, drafted=bool(guessed))
            if self.finish_reason:
                picks = picks[:count]
                break
        agreed = draft.agreements([pick.token for pick in picks])
        finished = events.Round(
            drafted=tuple(guessed),
            accepted=self._accepted,
            draft_ms=round(draft_ms, 3),
            verify_ms=round(verify_ms, 3),
            end_ms=round(self._elapsed_ms, 3),
            draft_end=draft.end,
            guesses=tuple(
                self._guess(guess, picks[index] if index < len(picks) else None)
                for index, guess in enumerate(draft.guesses)
            ),
            left_out=_rounded(draft.left_out.acceptance) if draft.left_out else None,
            offered=len(agreed),
            agreed=sum(agreed),
            dropped=tuple(self.dropped) or UNSET,
        )
        self._round, self._accepted, self.dropped = self._round + 1, 0, []
        return events.RoundFinished(finished, self._text.release())

    def finish(self, error: str | None = None) -> events.RunFinished:
        reason = "error" if error else self.finish_reason or "cancelled"
        stop_string = self._stop_string or UNSET
        return events.RunFinished(reason, self._text.finish(), error, UNSET, stop_string)

    def _guess(self, rated: Offer, pick: Pick | None) -> events.Guess:
        proposal = rated.proposal
        outcome: events.GuessOutcome = "unchecked"
        if pick:
            outcome = "accepted" if pick.token == proposal.token else "rejected"
        return events.Guess(
            id=proposal.token,
            label=self._vocabulary.label(proposal.token),
            drafter=proposal.drafter,
            outcome=outcome,
            draft_probability=_rounded(proposal.probability),
            target_probability=_rounded(pick.probability_of(proposal.token)) if pick else None,
            expected_acceptance=_rounded(rated.acceptance),
            top=self._top(proposal.pick) if proposal.pick else (),
        )

    def _top(self, pick: Pick) -> tuple[events.Candidate, ...]:
        label = self._vocabulary.label
        top = zip(pick.ids[:TOP_RECORDED], pick.probabilities, strict=False)
        return tuple(
            [events.Candidate(token, label(token), _rounded(share)) for token, share in top]
        )


class InfillReply(Reply):
    """Also ends where llama-server's /infill does: at a dedent, or at a line break once late."""

    rules: Infill
    _indent: int | None = None  # of the current line, while it is blank; the first is exempt

    def _limit_reached(self, token: events.Token) -> events.FinishReason | None:
        for at, character in enumerate(token.text):
            if character == "\n":
                self._indent = 0
            elif self._indent is not None and character in " \t\r":
                self._indent += character != "\r"
            elif self._indent is not None and self._indent < self.rules.indent:
                token.text = token.text[:at]
                return "stop"
            else:
                self._indent = None
        if "\n" in token.text and 0 < self.rules.patience_ms < self._elapsed_ms:
            return "length"
        return super()._limit_reached(token)


def _rounded(probability: float) -> float:
    """To five places, at a fraction of the cost of round()."""
    return int(probability * 1e5 + 0.5) / 1e5
