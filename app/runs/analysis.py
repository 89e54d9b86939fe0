"""Why a run gained or lost, and what other draft lengths would have given."""

from collections.abc import Callable

from ..protocol.drafters import DRAFTERS
from ..protocol.events import LONGEST_FORECAST
from .run import Run, Stats

PassCost = Callable[[int], float]
# Thresholds at which the explanation names a cause. They are guessed, not fitted.
LOW_AGREEMENT = 0.68
FEW_GUESSES = 0.3  # drafted tokens per round
LONG_PROMPT_SHARE = 0.4  # of the whole time
RARE_GUESSES = 0.1  # a drafter's guesses per token of the reply
MIN_ROUNDS = 8  # a shorter run says nothing about a drafter
LEFT_OUT = "The draft was left out: here its guesses would cost more than they save."
SHARED = (
    "Its times include other replies' work, so they cannot show a speed-up. To measure one, write "
    "it again while the server is idle."
)


def speed_up(
    acceptance: float, length: int, step_cost: float, pass_cost: PassCost, coverage: float = 1.0
) -> float:
    """Leviathan et al.'s expected speed-up, with a measured cost for each size of pass.

    Costs are relative to a one-token pass. `coverage` is the share of rounds with a draft; the
    others give one token at a cost of 1.
    """
    tokens = sum(acceptance**kept for kept in range(length + 1))
    cost = length * step_cost + pass_cost(length + 1)
    return (coverage * tokens + 1 - coverage) / (coverage * cost + 1 - coverage)


def speed_up_by_length(run: Run) -> dict[int, float]:
    """From the run's agreement and its measured costs. Empty where nothing was guessed."""
    agreement, pass_ms = run.stats.agreement, run.started.pass_ms
    if agreement is None or 1 not in pass_ms or min(pass_ms.values()) <= 0:
        return {}
    active = run.started.guess_ms.keys() - run.started.idle
    step_cost = sum(run.started.guess_ms[name] for name in active) / pass_ms[1]
    coverage = 1.0 if step_cost else run.coverage  # a model always has a guess
    return {
        length: speed_up(agreement, length, step_cost, lambda n: pass_ms[n] / pass_ms[1], coverage)
        for length in range(LONGEST_FORECAST + 1)
        if length + 1 in pass_ms
    }


def left_out(run: Run) -> str | None:
    """The name of a draft model or head that the controller could use, but hardly did.

    None for a shared run, whose draft may well pay when it runs alone.
    """
    if run.shared_with:
        return None
    with_weights = [
        name for name in run.started.guess_ms if name in DRAFTERS and DRAFTERS[name].uses_file
    ]
    has_evidence = run.finished and len(run.rounds) >= MIN_ROUNDS and not run.dropped
    if not (with_weights and has_evidence and run.request.options.draft_tokens is None):
        return None
    guesses = sum(run.guesses_by_drafter[name] for name in with_weights)
    return with_weights[-1] if guesses < RARE_GUESSES * len(run.tokens) else None


def explain(run: Run) -> str:
    stats = run.stats
    if run.dropped:
        return " ".join(run.dropped)
    if len(run.rounds) < 2 or not stats.generation_ms:
        return ""
    if run.shared_with:
        return SHARED
    sentence = _explain_generation(run, stats)
    if left_out(run):
        sentence += f" {LEFT_OUT}"
    prompt_share = stats.prompt_ms / max(1.0, stats.prompt_ms + stats.generation_ms)
    if prompt_share > LONG_PROMPT_SHARE and not run.is_prompt_shared:
        sentence += (
            f" The prompt took {prompt_share:.0%} of the wait, and speculation speeds up "
            "generation only."
        )
    return sentence


def _explain_generation(run: Run, stats: Stats) -> str:
    if run.rounds[1].draft_end == "off":
        return "Speculation was off, so each pass wrote one token."
    if stats.acceptance is None:
        return "No guess was worth checking, so each pass wrote one token."
    limit, speed_up = _bottleneck(run, stats), run.speed_up
    yielded = f"{stats.tokens_per_pass:.2f} tokens a pass"
    if speed_up is None:
        return f"It wrote {yielded}. The limit is that {limit}."
    if speed_up.is_gain:
        return f"It gained because it wrote {yielded}. The limit is that {limit}."
    return f"It {'lost' if speed_up.is_loss else 'did not clearly gain'} because {limit}."


def _bottleneck(run: Run, stats: Stats) -> str:
    """What held the speed-up back most, as a clause."""
    if stats.drafted < FEW_GUESSES * len(run.rounds):
        return f"few guesses were worth checking: {stats.drafted:,} in {len(run.rounds):,} passes"
    baseline = stats.baseline.tokens_per_second if stats.baseline else 0.0
    single_ms = 1000 / baseline if baseline else run.started.pass_ms.get(1)
    if not single_ms or (stats.agreement or 0) < LOW_AGREEMENT:
        return f"guesses were often wrong: {stats.acceptance:.0%} were accepted"
    plain_ms = (len(run.rounds) - 1) * single_ms
    draft, verify = stats.draft_ms / plain_ms, stats.verify_ms / plain_ms
    if draft > verify - 1:  # each side is an overhead, in plain passes per round
        share = stats.draft_ms / stats.generation_ms
        return f"the draft is costly: guessing took {share:.0%} of the time"
    return f"verification is costly: checking a draft took {verify:.1f} times a plain pass"
