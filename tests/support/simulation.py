"""The real controllers and lookup on recorded guesses, with time taken from a table."""

import math
from dataclasses import dataclass, field

from app.decoding.control.acceptance import AcceptanceModel
from app.decoding.control.adaptive import LONGEST_DRAFT, CostAwareController
from app.decoding.control.costs import PassCosts
from app.decoding.control.draft import FixedLengthController
from app.decoding.drafters.base import Proposal
from app.decoding.drafters.lookup import LookupDrafter
from app.decoding.interfaces import LARGEST_PASS, common_prefix

WRONG = 10**6


@dataclass
class Machine:
    pass_ms: dict
    step_ms: float
    token_prefill_ms: float


@dataclass
class Outcome:
    plain_ms: float
    rounds: list = field(default_factory=list)  # of (drafted, tokens, ms)

    @property
    def speed_up(self):
        return self.plain_ms * sum(r[1] for r in self.rounds) / sum(r[2] for r in self.rounds)


class RecordedDrafter:
    """After a wrong guess it stays as confident as it was on the true text, and is wrong."""

    name = "model"

    def __init__(self, trace, machine):
        self._trace, self._machine = trace, machine
        self.is_translated = trace.get("translated", False)
        self._cached, self.spent_ms = [], 0.0

    def start(self, prompt, sampler):
        pass

    def step_ms(self):
        return self._machine.step_ms

    def token_prefill_ms(self):
        return self._machine.token_prefill_ms

    def prefill_ms(self, history):
        return max(0, self._unseen(history, []) - 1) * self._machine.token_prefill_ms

    def rest(self):
        pass

    def propose(self, history, draft):
        self.spent_ms += (
            self.step_ms()
            + max(0, self._unseen(history, draft) - 1) * self._machine.token_prefill_ms
        )
        written = self._cached = [*history[len(self._trace["prompt"]) :], *draft]
        token, *signals = self._trace["guesses"][min(len(written), len(self._trace["guesses"]) - 1)]
        on_course = written == self._trace["reply"][: len(written)]
        return Proposal(self.name, token if on_course else WRONG, 0.0, tuple(signals))

    def _unseen(self, history, draft):
        written = [*history[len(self._trace["prompt"]) :], *draft]
        return len(written) - common_prefix(self._cached, written)


def simulate(trace, machine, names=("lookup", "model"), length=None, believed=None, slowdown=None):
    """`believed` is a wrong calibration to start from; `slowdown` scales each round's time."""
    truth, costs = PassCosts(machine.pass_ms), PassCosts(believed or machine.pass_ms)
    model, sizes = RecordedDrafter(trace, machine), range(1, LARGEST_PASS + 1)
    drafters = [drafter for drafter in (LookupDrafter(), model) if drafter.name in names]
    controller = CostAwareController(drafters, costs, AcceptanceModel(), sizes)
    if length is not None:
        controller = FixedLengthController(drafters, length, AcceptanceModel(), sizes)
    history, remaining = [*trace["prompt"], trace["reply"][0]], trace["reply"][1:]
    for drafter in drafters:
        drafter.start(trace["prompt"], None)
    outcome = Outcome(truth.single_ms)
    while remaining:
        model.spent_ms = 0.0
        draft = controller.draft(history, len(remaining) - 1)
        chosen = remaining[: common_prefix(draft.tokens, remaining) + 1]
        size = len(draft.tokens) + 1
        verify_ms = truth.ms(size) * (slowdown(len(outcome.rounds)) if slowdown else 1)
        costs.observe(size, verify_ms)
        controller.learn(draft, chosen, model.spent_ms)
        outcome.rounds.append((size - 1, len(chosen), verify_ms + model.spent_ms))
        history, remaining = history + chosen, remaining[len(chosen) :]
    return outcome


def hindsight_speed_up(trace, machine):
    """Knows every outcome, so it drafts only hits, takes lookup's for free and reads for free."""
    lookup, history, hit_ms = LookupDrafter(), list(trace["prompt"]), []
    lookup.start(history, None)
    for token, (guess, *_) in zip(trace["reply"], trace["guesses"], strict=True):
        found = lookup.propose(history, [])
        free = found and found.token == token
        hit_ms.append(0.0 if free else machine.step_ms if guess == token else math.inf)
        history.append(token)
    costs, count = PassCosts(machine.pass_ms), len(hit_ms)
    best_ms = [0.0] * (count + 1)
    for start in range(count - 1, 0, -1):
        best_ms[start] = min(
            sum(hit_ms[start : start + kept]) + costs.ms(kept + 1) + best_ms[start + kept + 1]
            for kept in range(min(LONGEST_DRAFT + 1, count - start))
        )
    return (count - 1) * costs.single_ms / best_ms[1]
