"""Speed-ups that were measured on this machine, by pair and kernels. They replace estimates."""

import statistics
from contextlib import suppress
from itertools import product
from pathlib import Path

from msgspec import Struct

from ..protocol.errors import DraftscopeError
from ..protocol.events import ModelId
from ..protocol.settings import STOCK
from ..runs.run import Run
from ..system import paths, store

FORMAT_VERSION = 1
REMEMBERED_RUNS = 20
FEWEST_TOKENS = 32  # guessed: a shorter reply is too noisy to time

SpeedUps = dict[str, dict[str, list[float]]]  # by a key of the target's ModelId, then the draft's


class Measured(Struct):
    format_version: int = FORMAT_VERSION
    speed_ups: SpeedUps = {}  # on the stock kernels
    by_kernels: dict[str, SpeedUps] = {}  # on ours

    def on(self, kernels: str) -> SpeedUps:
        return self.speed_ups if kernels == STOCK else self.by_kernels.setdefault(kernels, {})

    def speed_up(self, target: ModelId, draft: ModelId, kernels: str = STOCK) -> float | None:
        for target_key, draft_key in product(target.keys, draft.keys):
            ratios = self.on(kernels).get(target_key, {}).get(draft_key, [])
            if known := [ratio for ratio in ratios if ratio > 0]:
                return statistics.geometric_mean(known)
        return None


def _path() -> Path:
    return paths.home() / "measured.json"


def load_measured() -> Measured:
    return store.load(_path(), Measured, FORMAT_VERSION) or Measured()


def remember(run: Run) -> None:
    """Keeps the default speculation's speed-up over a whole rerun: a few passes are too rough."""
    options, engine, stats = run.started.request.options, run.started.engine, run.stats
    by_default = options.speculation == "auto" and options.draft_tokens is None
    is_measured = (
        stats.baseline and stats.baseline.source == "rerun" and stats.tokens >= FEWEST_TOKENS
    )
    if by_default and is_measured and stats.speed_up and engine.draft and engine.draft.fingerprint:
        with suppress(DraftscopeError):
            measured, key = load_measured(), engine.draft.id.fingerprint
            drafts = measured.on(engine.build.kernels_used).setdefault(
                engine.target.id.fingerprint, {}
            )
            drafts[key] = [*drafts.get(key, []), stats.speed_up][-REMEMBERED_RUNS:]
            store.save(_path(), measured)
