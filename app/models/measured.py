"""Speed-ups that were measured on this machine, by pair and kernels. They replace estimates."""

import statistics
from contextlib import suppress
from itertools import product

from ..protocol.errors import DraftscopeError
from ..protocol.events import ModelId
from ..protocol.settings import STOCK
from ..runs.run import Run
from ..system.store import Stored

REMEMBERED_RUNS = 20
FEWEST_TOKENS = 32  # guessed: a shorter reply is too noisy to time

SpeedUps = dict[str, dict[str, list[float]]]  # by a key of the target's ModelId, then the draft's


class Measured(Stored):
    FILE = "measured.json"
    IS_CACHE = True
    speed_ups: SpeedUps = {}  # on the stock kernels
    by_kernels: dict[str, SpeedUps] = {}  # on our kernels, by instruction set

    def on(self, kernels: str) -> SpeedUps:
        return self.speed_ups if kernels == STOCK else self.by_kernels.setdefault(kernels, {})

    def speed_up(self, target: ModelId, draft: ModelId, kernels: str = STOCK) -> float | None:
        for target_key, draft_key in product(target.keys, draft.keys):
            ratios = self.on(kernels).get(target_key, {}).get(draft_key, [])
            if known := [ratio for ratio in ratios if ratio > 0]:
                return statistics.geometric_mean(known)
        return None


def remember(run: Run) -> None:
    """Stores a run's speed-up if it used the default speculation, and its baseline is a rerun.

    A baseline from a few timed passes is too noisy to be shown as "measured".
    """
    options, engine, stats = run.request.options, run.started.engine, run.stats
    by_default = options.speculation == "auto" and options.draft_tokens is None and not run.dropped
    by_rerun = stats.baseline and stats.baseline.source == "rerun" and stats.tokens >= FEWEST_TOKENS
    if by_default and by_rerun and stats.speed_up and engine.draft and engine.draft.fingerprint:
        with suppress(DraftscopeError):
            measured, key = Measured.load(), engine.draft.id.fingerprint
            speed_ups = measured.on(engine.build.kernels_used)
            drafts = speed_ups.setdefault(engine.target.id.fingerprint, {})
            drafts[key] = [*drafts.get(key, []), stats.speed_up][-REMEMBERED_RUNS:]
            measured.save()
