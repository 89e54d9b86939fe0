"""What other draft lengths would have given a run, and whether its draft model was used."""

from collections.abc import Callable

from ..protocol.drafters import DRAFTERS
from ..protocol.events import LONGEST_FORECAST
from .run import Run

PassCost = Callable[[int], float]
# Both guessed.
RARE_GUESSES = 0.1  # a drafter's guesses per token of the reply
MIN_ROUNDS = 8  # a shorter run says nothing about a drafter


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


def drafters_with_weights(run: Run) -> list[str]:
    """The draft model or head that the run was allowed, as against lookup and its like."""
    return [name for name in run.started.guess_ms if name in DRAFTERS and DRAFTERS[name].uses_file]


def left_out(run: Run) -> str | None:
    """The name of a draft model or head that the controller could use, but hardly did.

    None for a shared run, whose draft may well pay when it runs alone.
    """
    if run.shared_with:
        return None
    with_weights = drafters_with_weights(run)
    has_evidence = run.finished and len(run.rounds) >= MIN_ROUNDS and not run.dropped
    if not (with_weights and has_evidence and run.request.options.draft_tokens is None):
        return None
    guesses = sum(run.guesses_by_drafter[name] for name in with_weights)
    return with_weights[-1] if guesses < RARE_GUESSES * len(run.tokens) else None
