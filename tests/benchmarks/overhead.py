"""Times our own code per token, with llama.cpp replaced by rows of logits that are ready.

python -m tests.benchmarks.overhead
"""

import time

import msgspec
import numpy as np

from app.decoding.control.acceptance import AcceptanceModel
from app.decoding.control.adaptive import CostAwareController
from app.decoding.control.costs import PassCosts
from app.decoding.drafters.lookup import LookupDrafter
from app.decoding.drafters.model import DraftCosts, ModelDrafter
from app.decoding.interfaces import LARGEST_PASS
from app.decoding.loop import Generation
from app.decoding.prefill import Prefill
from app.decoding.reply import Reply
from app.decoding.sampling import Sampler
from app.protocol.events import RoundFinished
from app.protocol.settings import Options, Sampling
from tests.benchmarks.replay import MACHINES

LOGITS, CONTEXT, TOKENS = 152_000, 30_000, 1500
AGREEMENT = 0.75


class ReadyModel:
    """Writes `text`, or mostly so, and keeps a clock that runs as the machine's table says."""

    context = 2 * CONTEXT

    def __init__(self, text, agreement, cost_ms, clock):
        random = np.random.default_rng(1)
        self.tokens, self.own_seconds = [], 0.0
        self._cost_ms, self._clock = cost_ms, clock
        self._rows = random.normal(0, 2, (LARGEST_PASS, LOGITS)).astype(np.float32)
        self._peaks = []
        self._right = random.random(len(text)) < agreement
        self._text = np.where(self._right, text, text + 1)

    def evaluate(self, tokens, rows):
        began = time.perf_counter()
        self.tokens += tokens
        self._clock[0] += self._cost_ms(min(len(tokens), LARGEST_PASS)) / 1000
        for place in self._peaks:
            self._rows[place] = 0
        positions = range(len(self.tokens) - rows + 1, len(self.tokens) + 1)
        self._peaks = [(row, self._text[position]) for row, position in enumerate(positions)]
        for place, position in zip(self._peaks, positions, strict=True):
            self._rows[place] = 14 if self._right[position] else 10
        self.own_seconds += time.perf_counter() - began
        return self._rows[:rows]

    def rewind(self, length):
        self.roll_back(length)
        return length

    def roll_back(self, length):
        del self.tokens[length:]

    def piece(self, token):
        return b" word"

    def label(self, token):
        return " word"

    def is_end(self, token):
        return False


def ms_per_token(machine, temperature):
    text = np.random.default_rng(0).zipf(1.2, CONTEXT + TOKENS + LARGEST_PASS) % (LOGITS - 1)
    clock, prompt, costs = [0.0], text[:CONTEXT].tolist(), PassCosts(machine.pass_ms)
    target = ReadyModel(text, 1.0, PassCosts(machine.pass_ms).ms, clock)
    draft = ReadyModel(text, AGREEMENT, lambda _: machine.step_ms, clock)
    draft.tokens = list(prompt)
    model = ModelDrafter(
        draft, DraftCosts(machine.step_ms, machine.token_prefill_ms), clock=lambda: clock[0]
    )
    sizes = range(1, LARGEST_PASS + 1)
    controller = CostAwareController([LookupDrafter(), model], costs, AcceptanceModel(), sizes)
    options = Options(sampling=Sampling(temperature=temperature, seed=1), max_tokens=TOKENS)
    reader = Prefill(target, prompt, 512)
    reply, sampler = Reply(prompt, options, target.context, target), Sampler(options.sampling)
    began = None

    def emit(event):
        nonlocal began
        msgspec.json.encode(event)
        if began is None and isinstance(event, RoundFinished):
            began, target.own_seconds, draft.own_seconds = time.perf_counter(), 0.0, 0.0

    Generation(target, reader, controller, sampler, costs, reply, lambda: clock[0]).run(emit)
    return 1000 * (time.perf_counter() - began - target.own_seconds - draft.own_seconds) / TOKENS


if __name__ == "__main__":
    for name in ("Q8_0, VNNI", "GPU (simulated)"):
        for temperature in (0.0, 0.8):
            median = np.median([ms_per_token(MACHINES[name], temperature) for _ in range(3)])
            print(f"{name} costs, temperature {temperature}: {median:.3f} ms per token")
