"""The real loop, controllers and lookup on a recorded reply, with time taken from a table."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from app.decoding.control.acceptance import AcceptanceModel
from app.decoding.control.adaptive import LONGEST_DRAFT, CostAwareController
from app.decoding.control.costs import PassCosts
from app.decoding.control.draft import FixedLengthController
from app.decoding.drafters.base import PricedDrafter, Proposal
from app.decoding.drafters.lookup import LookupDrafter
from app.decoding.drafters.model import PREFILL_CHUNK
from app.decoding.interfaces import LARGEST_PASS, common_prefix
from app.decoding.loop import Generation
from app.decoding.prefill import Prefill
from app.decoding.reply import Reply
from app.decoding.sampling import Pick, Sampler
from app.protocol.events import RoundFinished
from app.protocol.settings import Options, Sampling

WRONG = 10**6
TOKEN_EXPERT_BYTES = 10**8


@dataclass
class Machine:
    pass_ms: dict
    step_ms: float
    token_prefill_ms: float
    # In a mixture of experts, `pass_ms` is the dense part. These give the time to read one token's
    # experts, and how many tokens' worth a pass touches, by its position and size.
    expert_ms: float = 0.0
    touched: Callable[[int, int], float] = lambda _position, _size: 0.0
    settling_ms: tuple = ()  # what a GPU adds to the first passes after a change of size


@dataclass
class Outcome:
    plain_ms: float
    rounds: list = field(default_factory=list)  # of (drafted, tokens, ms)

    @property
    def speed_up(self):
        return self.plain_ms * sum(r[1] for r in self.rounds) / sum(r[2] for r in self.rounds)


def recorded_picks(trace):
    """With the target's runners-up, where the trace has them."""
    tops = trace.get("top") or [[(token, 1.0)] for token in trace["reply"]]
    return [
        Pick(token, [other for other, _ in top], [chance for _, chance in top], [0.0])
        for token, top in zip(trace["reply"], tops, strict=True)
    ]


class RecordedSampler(Sampler):
    """Writes the trace's reply."""

    def __init__(self, trace):
        super().__init__(Sampling())
        self._picks, self._start = recorded_picks(trace), len(trace["prompt"])

    def pick(self, logits, history, draft=()):
        return self._picks[len(history) + len(draft) - self._start]


class RecordedTarget:
    """Its clock is the simulation's."""

    context = 10**9

    def __init__(self, machine, slowdown):
        self.tokens, self.now_ms, self.expert_bytes, self._machine = [], 0.0, 0, machine
        self._costs, self._slowdown, self._passes = PassCosts(machine.pass_ms), slowdown, 0
        self._size, self._repeats = 1, 0

    def evaluate(self, tokens, rows):
        self.tokens += tokens
        if rows:
            touched = self._machine.touched(len(self.tokens), rows)
            pass_ms = self._costs.ms(rows) + touched * self._machine.expert_ms
            self._size, self._repeats = rows, self._repeats + 1 if rows == self._size else 0
            pass_ms += sum(self._machine.settling_ms[self._repeats :][:1])
            self.now_ms += pass_ms * self._slowdown(self._passes)
            self.expert_bytes += round(touched * TOKEN_EXPERT_BYTES)
            self._passes += 1
        return [None] * rows

    def roll_back(self, length):
        del self.tokens[length:]

    def piece(self, token):
        return b""

    def label(self, token):
        return ""

    def is_end(self, token):
        return False


class RecordedDrafter(PricedDrafter):
    """After a wrong guess it stays as confident as it was on the true text, and is wrong."""

    name = "model"

    def __init__(self, trace, machine, target):
        self._trace, self._machine, self._target = trace, machine, target
        self.is_translated = trace.get("translated", False)
        self._block, self._cached = trace.get("block", 1), []
        self._unread = trace.get("unread", 0)  # tokens of a long prompt

    def start(self, prompt, sampler):
        pass

    def cost_ms(self, count):
        return math.ceil(count / self._block) * self._machine.step_ms

    def token_prefill_ms(self):
        return self._machine.token_prefill_ms

    def prefill_ms(self, history):
        written = history[len(self._trace["prompt"]) :]
        unseen = len(written) - common_prefix(self._cached, written)
        return (self._unread + max(0, unseen - 1)) * self._machine.token_prefill_ms

    def prefill_chunk(self, history):
        chunk = min(self._unread, PREFILL_CHUNK)
        self._target.now_ms += chunk * self._machine.token_prefill_ms
        self._unread -= chunk
        return self._unread > 0

    def rest(self):
        pass

    def propose(self, history, draft, limit):
        self._target.now_ms += self.cost_ms(1) + self.prefill_ms([*history, *draft])
        self._unread = 0
        written, block = [*history[len(self._trace["prompt"]) :], *draft], []
        for token, *signals in self._trace["guesses"][len(written) :][: min(self._block, limit)]:
            on_course = written == self._trace["reply"][: len(written)]
            block.append(Proposal(self.name, token if on_course else WRONG, 0.0, tuple(signals)))
            self._cached, written = written, [*written, block[-1].token]
        return block


def simulate(
    trace,
    machine,
    names=("lookup", "model"),
    length=None,
    believed=None,
    slowdown=lambda _: 1,
    earlier=None,
    experts=None,
    knows_settling=True,
):
    """`believed` is a wrong calibration to start from; `slowdown` scales the nth pass's time."""
    target = RecordedTarget(machine, slowdown)
    settling_ms = machine.settling_ms if knows_settling else ()
    costs = PassCosts(believed or machine.pass_ms, experts=experts, settling_ms=settling_ms)
    every = LookupDrafter(earlier), RecordedDrafter(trace, machine, target)
    drafters, sizes = (
        [drafter for drafter in every if drafter.name in names],
        range(1, LARGEST_PASS + 1),
    )
    controller = CostAwareController(
        drafters, costs, AcceptanceModel(), sizes, earlier_tokens=trace.get("earlier_tokens", 0)
    )
    if length is not None:
        controller = FixedLengthController(drafters, length, AcceptanceModel(), sizes)
    prompt, options = trace["prompt"], Options(max_tokens=len(trace["reply"]))
    reply, events = Reply(prompt, options, target.context, target), []
    prefill, sampler = Prefill(target, prompt, 512), RecordedSampler(trace)
    parts = target, prefill, controller, sampler, costs, reply
    counters = {"clock": lambda: target.now_ms / 1000, "expert_bytes": lambda: target.expert_bytes}
    Generation(*parts, **counters).run(events.append)
    assert reply.history == [*prompt, *trace["reply"]]
    _first, *rounds = (event.round for event in events if isinstance(event, RoundFinished))
    timed = [(len(r.drafted), r.accepted + 1, r.draft_ms + r.verify_ms) for r in rounds]
    return Outcome(machine.pass_ms[1] + machine.expert_ms, timed)


def hindsight_speed_up(trace, machine):
    """An upper bound: an oracle that drafts only right guesses, and pays for no draft's prefill."""
    lookup, history, hit_ms = LookupDrafter(), list(trace["prompt"]), []
    lookup.start(history, None)
    for token, (guess, *_) in zip(trace["reply"], trace["guesses"], strict=True):
        free = any(found.token == token for found in lookup.propose(history, [], 1))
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
