"""Speed-ups that were measured on this machine, by pair and kernels. They replace estimates."""

import statistics
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from ..protocol.errors import DraftscopeError
from ..protocol.requests import STOCK
from ..runs.run import Run
from ..system import paths, store

FORMAT_VERSION = 1
REMEMBERED_RUNS = 20
FEWEST_TOKENS = 32

SpeedUps = dict[str, dict[str, list[float]]]  # by the target's file, then the draft's


class Measured(Struct):
    format_version: int = FORMAT_VERSION
    speed_ups: SpeedUps = {}  # on the stock kernels
    by_kernels: dict[str, SpeedUps] = {}  # on ours

    def on(self, kernels: str) -> SpeedUps:
        return self.speed_ups if kernels == STOCK else self.by_kernels.setdefault(kernels, {})

    def speed_up(self, target_file: str, draft_file: str, kernels: str = STOCK) -> float | None:
        ratios = self.on(kernels).get(target_file, {}).get(draft_file, [])
        known = [ratio for ratio in ratios if ratio > 0]
        return statistics.geometric_mean(known) if known else None


def _path() -> Path:
    return paths.home() / "measured.json"


def load_measured() -> Measured:
    return store.load(_path(), Measured, FORMAT_VERSION) or Measured()


def remember(run: Run) -> None:
    """Keeps the speed-up of a run with the default speculation, if it has one worth keeping."""
    options, engine, ratio = run.started.request.options, run.started.engine, run.stats.speed_up
    by_default = options.speculation == "auto" and options.draft_tokens is None
    if engine.draft and by_default and ratio and len(run.tokens) >= FEWEST_TOKENS:
        with suppress(DraftscopeError):
            measured = load_measured()
            drafts = measured.on(engine.build.kernels_used).setdefault(engine.target.file, {})
            drafts[engine.draft.file] = [*drafts.get(engine.draft.file, []), ratio][
                -REMEMBERED_RUNS:
            ]
            store.save(_path(), measured)
