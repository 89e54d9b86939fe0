"""What the tour says. Its round, tokens and figures all come from the bundled recordings."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ...protocol.events import Guess, ModelInfo, Round, Token
from ...runs.baseline import compare
from ...runs.run import Run
from ...runs.wording import counted_guesses, drafter_name
from ...system.units import counted
from .chips import chip_label

Scene = Literal["text", "guess", "check", "accept", "correct", "time", "same", "colours", "end"]
CLEAR_GUESSES = range(3, 7)  # fewer show too little, and more crowd the stage
LEAST_CONTEXT_TOKENS = 8
TOUR_WORDS = {"target", "draft", "guess", "token", "pass"}  # as tokens, they would confuse


class Slide(NamedTuple):
    scene: Scene
    title: str
    text: str


@dataclass(frozen=True)
class TourRound:
    run: Run
    number: int

    @property
    def round(self) -> Round:
        return self.run.rounds[self.number]

    @property
    def pairs(self) -> list[tuple[Guess | None, Token | None]]:
        return self.run.pairs_of(self.number)

    @property
    def tokens(self) -> list[Token]:
        return [token for _, token in self.pairs if token]

    @property
    def text_before(self) -> str:
        return self.run.text_between(0, self.run.offsets[self.run.first_token_of(self.number)])

    @property
    def round_ms(self) -> float:
        return self.round.end_ms - self.run.rounds[self.number - 1].end_ms

    @property
    def alone_ms(self) -> float:
        """For as many tokens, at the mean speed of the target alone."""
        baseline = self.run.baseline
        token_ms = 1000 / baseline.tokens_per_second if baseline else self.run.started.pass_ms[1]
        return len(self.tokens) * token_ms

    @property
    def drafter(self) -> str:
        """Such as "draft model", or "drafters" for a mix."""
        first, *others = {guess.drafter for guess in self.round.guesses}
        return "drafters" if others else drafter_name(first).lower()

    @property
    def draft_model(self) -> ModelInfo | None:
        """None unless it made all the guesses."""
        is_its_own = all(guess.drafter == "model" for guess in self.round.guesses)
        return self.run.started.engine.draft if is_its_own else None


def choose_round(runs: Iterable[Run]) -> TourRound:
    """The round that shows the most, in the plainest words."""
    rounds = (TourRound(run, number) for run in runs for number in range(1, len(run.rounds) - 1))
    return max((shown for shown in rounds if shown.round.guesses), key=_clarity)


def _clarity(shown: TourRound) -> tuple[float, ...]:
    guesses, accepted = shown.round.guesses, shown.round.accepted
    labels = [guess.label for guess in guesses] + [shown.tokens[-1].label]
    words = sum(label.startswith(" ") and label[1:].isalpha() for label in labels)
    return (
        accepted > 0,
        shown.round.rejected is not None,
        shown.round_ms < shown.alone_ms,
        len(guesses) in CLEAR_GUESSES,
        accepted > 1,
        shown.draft_model is not None,
        not TOUR_WORDS & {label.strip().lower() for label in labels},
        shown.run.first_token_of(shown.number) >= LEAST_CONTEXT_TOKENS,
        guesses[-1].outcome == "unchecked",
        words / len(labels),
        accepted,
    )


def slides_for(shown: TourRound) -> list[Slide]:
    count, accepted = len(shown.round.guesses), shown.round.accepted
    matched = "The first guess is" if accepted == 1 else f"The first {accepted} guesses are"
    return [
        Slide(
            "text",
            "A model writes one token at a time",
            "A token is a word, or a piece of one. For each token the large model, the target, "
            "makes a pass through all its weights, and that is slow. Here it is part of the way "
            "through a recorded reply. Follow it through one round.",
        ),
        Slide(
            "guess",
            "Something faster guesses ahead",
            f"The {shown.drafter} made {counted_guesses(count)} at what the target will write, "
            f"each building on the last. That took {shown.round.draft_ms:.0f} ms, but any of them "
            "may be wrong. (A dot in a token stands for a space.)",
        ),
        Slide(
            "check",
            "The target reads all the guesses in one pass",
            "Most of a pass goes on fetching the weights, so a pass over several tokens costs "
            "little more than a pass over one. It gives the token that the target itself would "
            "write at each position.",
        ),
        Slide(
            "accept",
            "The matching start is accepted",
            f"The two rows are compared from the left. {matched} just what the target chose, so "
            "the reply grows by that much at once.",
        ),
        _correction(shown),
        _cost(shown),
        _sameness(shown),
        Slide(
            "colours",
            "Every reply shows where its tokens came from",
            "This is the whole reply, as the chat shows it. The more of it was accepted, the "
            "faster it came. Code and edits are easy to guess, and stories are hard.",
        ),
        Slide(
            "end",
            "That is one round",
            "Guess, check in one pass, accept the matching start, and add one token of the "
            "target's own. A whole reply is written by repeating that.",
        ),
    ]


def _correction(shown: TourRound) -> Slide:
    own, rejected = _quoted(shown.tokens[-1].label), shown.round.rejected
    if not rejected:
        return Slide(
            "correct",
            "Every guess was right, so there is a bonus",
            f"The same pass also gave the token after the last guess, {own}, at no further cost.",
        )
    text = (
        f"The guess was {_quoted(rejected.label)}, but the target chose {own}. Its own token goes "
        "into the reply, so even a round with no right guess moves on."
    )
    if shown.round.guesses[-1].outcome == "unchecked":
        text += " What was guessed after that built on a wrong token, and is not checked."
    text += " Had every guess been right, the pass would have added a bonus token instead."
    return Slide("correct", "The first wrong guess is corrected", text)


def _cost(shown: TourRound) -> Slide:
    saved_ms = round(shown.alone_ms) - round(shown.round_ms)
    text = (
        f"It wrote {counted(len(shown.tokens), 'token')} in {shown.round_ms:.0f} ms. The target "
        f"alone needs a pass for each, or about {shown.alone_ms:.0f} ms. A round whose first guess "
        "is wrong loses a little, so Draftscope guesses only as far as is likely to save time."
    )
    title = f"This round {'saved' if saved_ms >= 0 else 'lost'} {abs(saved_ms)} ms"
    return Slide("time", title, text)


def _sameness(shown: TourRound) -> Slide:
    run = shown.run
    text = (
        "A guess counts only where the target chose the very same token. So a poor guesser costs "
        "time, and never quality."
    )
    if run.rerun and not (sameness := compare(run, run.rerun)).difference:
        text += (
            " This reply was also written by the target alone, and all "
            f"{counted(sameness.compared_tokens, 'token')} were the same."
        )
    return Slide("same", "The text is still the target's own", text)


def _quoted(label: str) -> str:
    return f"“{chip_label(label.strip(' ') or label)}”"
