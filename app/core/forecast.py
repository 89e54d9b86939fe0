"""The speed-up of a fixed draft length: Leviathan et al.'s formula, with the cost of verifying."""

from collections.abc import Callable

from .run import Run

LONGEST_FORECAST = 12

PassCost = Callable[[int], float]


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
