"""What a reply's speed comes to: a headline, the reason, and the next step that follows from it."""

from typing import Literal, NamedTuple

from .analysis import drafters_with_weights, left_out, speed_up_by_length
from .baseline import compare
from .plain_speed import speeds_of_halves
from .revision import has_recorded_prompt
from .run import Run, Stats
from .speed_up import ROUGH, SpeedUp
from .wording import beside

Step = Literal[
    "compare",  # write the reply again with the target alone
    "draft anyway",
    "regenerate",
    "inspect",
    "speculate",  # allow every drafter, with an automatic draft length
    "automatic length",
    "exact mode",
    "review exact mode",
    "token limit",
    "find a draft",
    "tune",
    "race",
]
Cause = Literal["few guesses", "wrong guesses", "slow drafter", "slow check"]

# Thresholds at which the explanation names a cause. They are guessed, not fitted.
LOW_AGREEMENT = 0.68
FEW_GUESSES = 0.3  # drafted tokens per round
LONG_PROMPT_SHARE = 0.4  # of the whole time
BETTER_LENGTH = 1.05  # the predicted gain over a fixed draft length that is worth a mention

SOURCES = {
    "rerun": "The target wrote the same reply again, without guesses.",
    "passes": "Estimated from a few tokens that the target wrote alone, before and after the "
    "reply, and from the reply's own rounds.",
}
LEFT_OUT = "The draft model was left out, since here it would cost more time than it saves."
SHARED = (
    "Its times include other replies' work, so they cannot show a speed-up. To measure one, write "
    "it again while the server is idle."
)


class Headline(NamedTuple):
    text: str
    detail: str
    tone: Literal["", "good", "warning"] = ""
    source: str = ""  # how the speed of the target alone is known


class Finding(NamedTuple):
    text: str
    step: Step


def headline(run: Run) -> Headline:
    """This also holds for a reply that is still being written."""
    stats = run.stats
    if run.prefill and not run.tokens and run.finished:
        return Headline("Edited reply", "")
    if not stats.tokens_per_second:
        return Headline("Too short to time", "") if run.finished else Headline("Starting…", "")
    speed = f"{stats.tokens_per_second:.1f} tokens/s"
    if run.shared_with:
        return Headline(speed, f"Written {beside(run.shared_with)}")
    if run.request.options.speculation == "off":
        return Headline("Target alone", "One token a pass, with no guesses")
    if not (speed_up := run.speed_up) or not stats.baseline:
        return Headline(speed, "The target alone was not timed")
    about = "" if stats.baseline.source == "rerun" else "about "
    return Headline(
        str(speed_up),
        f"Target alone: {about}{stats.baseline.tokens_per_second:.1f} tokens/s",
        "good" if speed_up.is_gain else "warning" if speed_up.is_loss else "",
        SOURCES[stats.baseline.source],
    )


def explain(run: Run) -> str:
    return diagnose(run).text


def diagnose(run: Run) -> Finding:
    """Why the reply was as fast as it was, and what to do next."""
    stats = run.stats
    if obstacle := _why_there_is_no_speed_up(run, stats):
        return obstacle
    cause, reason = _reason(run, stats)
    advice = _advice(run, cause)
    sentences = [reason, advice.text]
    if run.prefill:
        sentences.append("Its start was typed in, and the figures leave that out.")
    sentences.append(_long_prompt(run, stats))
    # Once an earlier message is deleted, a reply's prompt is gone, and it cannot be repeated.
    is_impossible = advice.step in ("compare", "draft anyway") and not has_recorded_prompt(run)
    return Finding(
        " ".join(filter(None, sentences)), "regenerate" if is_impossible else advice.step
    )


def _long_prompt(run: Run, stats: Stats) -> str:
    wait_ms = max(1.0, stats.prompt_ms + stats.generation_ms)
    if (share := stats.prompt_ms / wait_ms) <= LONG_PROMPT_SHARE or run.is_prompt_shared:
        return ""
    encoder = f" (the image encoder alone {run.encoder_ms / wait_ms:.0%})" if run.encoder_ms else ""
    return f"The prompt took {share:.0%} of the wait{encoder}, and guessing cannot shorten that."


def _why_there_is_no_speed_up(run: Run, stats: Stats) -> Finding | None:
    options = run.request.options
    if run.dropped:
        return Finding(" ".join(run.dropped), "find a draft")
    if run.prefill and not run.tokens:
        return Finding("This reply was typed in, so there is nothing to time.", "regenerate")
    if not stats.tokens_per_second:
        return _why_it_is_short(run)
    if run.shared_with:
        return Finding(SHARED, "regenerate")
    if options.speculation == "off" or options.draft_tokens == 0:
        return Finding("Speculation was off, so the target wrote every token itself.", "speculate")
    if run.rounds[-1].draft_end == "off":
        return Finding(
            "Nothing was guessed: on this hardware, checking guesses could change the text, and "
            "the setting “Same text as the target alone” forbids that.",
            "review exact mode",
        )
    return None


def _why_it_is_short(run: Run) -> Finding:
    if run.finish_reason == "length":
        return Finding("The token limit cut the reply before it could be timed.", "token limit")
    if run.finish_reason in ("end", "stop"):
        return Finding("A speed takes at least two rounds to measure.", "race")
    return Finding("The reply broke off before it could be timed.", "regenerate")


def _reason(run: Run, stats: Stats) -> tuple[Cause, str]:
    if stats.acceptance is None:
        return "few guesses", "No guess looked likely to save time, so each pass wrote one token."
    (cause, limit), speed_up = _bottleneck(run, stats), run.speed_up
    # A rough timing leaves open whether there is any shortfall to explain.
    if speed_up and (speed_up.is_loss or not (speed_up.is_gain or speed_up.is_rough)):
        outcome = "It was slower" if speed_up.is_loss else "It was not clearly faster"
        return cause, f"{outcome} because {limit}."
    rate = f"The target wrote {stats.tokens_per_pass:.2f} tokens in each pass, instead of one."
    return cause, f"{rate} The main cost was that {limit}."


def _bottleneck(run: Run, stats: Stats) -> tuple[Cause, str]:
    """What held the speed-up back most, with a clause that says so."""
    if stats.drafted < FEW_GUESSES * len(run.rounds):
        counts = f"{stats.drafted:,} in {len(run.rounds):,} rounds"
        return "few guesses", f"there were few promising guesses: {counts}"
    baseline = stats.baseline.tokens_per_second if stats.baseline else 0.0
    single_ms = 1000 / baseline if baseline else run.started.pass_ms.get(1)
    if not single_ms or (stats.agreement or 0) < LOW_AGREEMENT:
        return "wrong guesses", f"guesses were often wrong: {stats.acceptance:.0%} were accepted"
    plain_ms = max(1, len(run.rounds) - 1) * single_ms
    draft, verify = stats.draft_ms / plain_ms, stats.verify_ms / plain_ms
    if draft > verify - 1:  # each side is an overhead, in plain passes per round
        share = stats.draft_ms / stats.generation_ms
        return "slow drafter", f"guessing took {share:.0%} of the time"
    return "slow check", f"checking a round's guesses took {verify:.1f} times as long as one token"


def _advice(run: Run, cause: Cause) -> Finding:
    """The first of these that applies. Its text is empty where the reason says enough."""
    speed_up = run.speed_up
    if run.rerun and compare(run, run.rerun).difference and not run.started.exact:
        return Finding("A setting guarantees the same text as the target alone.", "exact mode")
    if left_out(run):
        return Finding(LEFT_OUT, "draft anyway")
    if fixed := _fixed_length(run):
        return fixed
    if not drafters_with_weights(run) and cause in ("few guesses", "wrong guesses"):
        if run.request.options.speculation != "auto":
            return Finding("The settings allowed only one drafter.", "speculate")
        return Finding("Without a draft model, guesses only copy earlier text.", "find a draft")
    if speed_up is None:
        return Finding("Timing the target alone would show the speed-up.", "compare")
    if speed_up.is_rough:
        return _why_it_is_rough(run)
    return _after_a_steady_timing(run, speed_up, cause)


def _fixed_length(run: Run) -> Finding | None:
    length, speed_up = run.request.options.draft_tokens, run.speed_up
    if length is None:
        return None
    if predicted := speed_up_by_length(run):
        best = max(predicted, key=predicted.__getitem__)
        # The forecast ends at some length, and a longer one is judged by that.
        if predicted[best] > BETTER_LENGTH * predicted.get(length, predicted[max(predicted)]):
            side = "long" if best < length else "short"
            text = f"The fixed draft length of {length} looks too {side} for this text."
            return Finding(text, "automatic length")
    if speed_up and speed_up.is_loss:
        return Finding("A fixed draft length guesses even where that loses.", "automatic length")
    return None


def _why_it_is_rough(run: Run) -> Finding:
    if not (alone := run.timed_alone):
        return Finding("The timings disagree, so the speed-up is rough.", "compare")
    halves = speeds_of_halves(alone.rounds)
    if not halves:
        return Finding("A reply this short gives only a rough speed-up.", "race")
    if (max(halves) / min(halves)) ** 2 > ROUGH:  # they account for half of a rough range
        return Finding("The target alone ran unevenly, so the speed-up is rough.", "compare")
    return Finding(
        "The machine was busier in one of the two runs, so the speed-up is rough.", "regenerate"
    )


def _after_a_steady_timing(run: Run, speed_up: SpeedUp, cause: Cause) -> Finding:
    if speed_up.is_gain:
        return Finding("", "inspect" if run.timed_alone else "compare")
    if cause == "slow drafter":
        return Finding("A smaller draft model would guess sooner.", "find a draft")
    return Finding("Another draft model or thread count may do better.", "tune")
