"""Why a run gained or lost, and what other draft lengths would have given."""

from collections.abc import Callable

from ..protocol.events import LONGEST_FORECAST
from .run import Run, Stats

PassCost = Callable[[int], float]
# Guessed: where the explanation starts to speak of each.
LOW_AGREEMENT, GAIN, LONG_PROMPT_SHARE = 0.68, 1.05, 0.4


def speed_up(
    acceptance: float, length: int, step_cost: float, pass_cost: PassCost, coverage: float = 1.0
) -> float:
    """Costs are relative to a one-token pass. `coverage` is the share of rounds with a draft."""
    tokens = sum(acceptance**kept for kept in range(length + 1))
    cost = length * step_cost + pass_cost(length + 1)
    return (coverage * tokens + 1 - coverage) / (coverage * cost + 1 - coverage)


def speed_up_by_length(run: Run) -> dict[int, float]:
    """From the run's agreement and its measured costs. Empty where nothing was guessed."""
    agreement, pass_ms = run.stats.agreement, run.started.pass_ms
    if agreement is None or 1 not in pass_ms or min(pass_ms.values()) <= 0:
        return {}
    asked = run.started.guess_ms.keys() - run.started.idle
    step_cost = sum(run.started.guess_ms[name] for name in asked) / pass_ms[1]
    coverage = 1.0 if step_cost else run.coverage  # a model always has a guess
    return {
        length: speed_up(agreement, length, step_cost, lambda n: pass_ms[n] / pass_ms[1], coverage)
        for length in range(LONGEST_FORECAST + 1)
        if length + 1 in pass_ms
    }


def explain(run: Run) -> str:
    stats = run.stats
    if run.dropped:
        return " ".join(run.dropped)
    if len(run.rounds) < 2 or not stats.generation_ms:
        return ""
    sentence = _generation(run, stats)
    if run.started.idle and len(run.started.guess_ms) == len(run.started.idle) + 1:
        sentence += " Only lookup guessed: here a model's guesses would cost more than they save."
    prompt_share = stats.prompt_ms / max(1.0, stats.prompt_ms + stats.generation_ms)
    if prompt_share > LONG_PROMPT_SHARE:
        sentence += (
            f" The prompt took {prompt_share:.0%} of the wait, and speculation speeds up "
            "generation only."
        )
    return sentence


def _generation(run: Run, stats: Stats) -> str:
    if run.rounds[1].draft_end == "off":
        return "Speculation was off, so each pass wrote one token."
    if stats.agreement is None:
        return "No drafter had a guess worth making, so each pass wrote one token."
    baseline = stats.baseline.tokens_per_second if stats.baseline else 0.0
    single_ms = 1000 / baseline if baseline else run.started.pass_ms.get(1)
    if not single_ms:
        return f"The guesses were right {stats.agreement:.0%} of the time."
    plain_ms = (len(run.rounds) - 1) * single_ms
    draft, verify = stats.draft_ms / plain_ms, stats.verify_ms / plain_ms
    limit = f"verification is costly: checking a draft took {verify:.1f} times a plain pass"
    if stats.agreement < LOW_AGREEMENT:
        limit = f"acceptance was low: the guesses were right {stats.agreement:.0%} of the time"
    elif draft > verify - 1:
        share = stats.draft_ms / stats.generation_ms
        limit = f"the draft is costly: guessing took {share:.0%} of the time"
    if stats.speed_up is None:
        return f"Each pass yielded {stats.tokens_per_pass:.1f} tokens. The limit is that {limit}."
    if stats.speed_up < GAIN:
        return f"It {'lost' if stats.speed_up < 0.98 else 'barely gained'} because {limit}."
    return (
        f"It gained because each round yielded {stats.tokens_per_pass:.1f} tokens in the time of "
        f"{draft + verify:.1f}. The limit is that {limit}."
    )
