"""Whether a draft pays with a target on this machine: by measurement, or else by the estimate."""

from dataclasses import dataclass
from functools import partial

from ..decoding.calibration import latest_calibration
from ..decoding.control.costs import PassCosts
from ..gguf.memory import Fit, FreeMemory, estimate_bytes
from ..gguf.profile import Profile
from ..kernels.library import expected_kernels
from ..protocol.events import ModelId
from ..protocol.settings import STOCK, Placement
from ..runs.analysis import PassCost
from .estimate import built_in_head, expected_speed_up
from .measured import BUILT_IN_HEAD, DraftRecord, Measured, WorkSpeedUp

WORTHWHILE_GAIN = 1.05  # guessed: less is not worth a draft's memory and its reading of prompts
CLEAR_LEAD = 1.1  # guessed: what a draft needs over the one in use, or over a built-in head


@dataclass(frozen=True)
class Rating:
    estimate: float
    record: DraftRecord | None
    memory_bytes: int  # with the target's
    fit: Fit
    has_room: bool  # it fits, and pushes none of the target off a GPU
    least_gain: float  # that is worth having with this target

    @property
    def is_measured(self) -> bool:
        """Whether `gain` is. A bad measurement lapses, so that no draft is barred for ever."""
        record = self.record
        if not (record and record.is_conclusive):
            return False
        return not record.is_stale or record.gain >= self.estimate

    @property
    def gain(self) -> float:
        """Over lookup alone."""
        return self.record.gain if self.record and self.is_measured else self.estimate

    @property
    def pays(self) -> bool:
        return self.has_room and self.gain >= self.least_gain


class Rater:
    """It needs no vocabulary and no engine, so it rates a whole library in a few milliseconds."""

    def __init__(
        self, target: Profile, target_id: ModelId, free: FreeMemory, placement: Placement
    ) -> None:
        free = free.usable_for(target, placement)
        self.target, self._target_id = target, target_id
        self._free, self._placement = free, placement
        self._kernels = STOCK if free.vram_bytes else expected_kernels(placement.kernels)
        self._measured = Measured.load()
        self._estimate = partial(
            expected_speed_up,
            target,
            on_gpu=bool(free.vram_bytes),
            measured=_measured_pass_cost(target_id, self._kernels),
            own_kernels=self._kernels != STOCK,
        )
        self.head_gain: float | None = None  # of the target's built-in head
        if target.has_head:
            self.head_gain = max(1.0, self.rate(built_in_head(target), BUILT_IN_HEAD).gain)

    def rate(self, draft: Profile, draft_id: ModelId, *, translated: bool = False) -> Rating:
        needed_bytes = self._needed_bytes(draft)
        fit, fit_alone = self._free.fit(needed_bytes), self._free.fit(self._needed_bytes(None))
        return Rating(
            estimate=self._estimate(draft, translated=translated),
            record=self._measured.record(self._target_id, draft_id, self._kernels),
            memory_bytes=needed_bytes,
            fit=fit,
            has_room=fit in ("fits", "tight") or fit == fit_alone == "split",
            least_gain=CLEAR_LEAD * self.head_gain if self.head_gain else WORTHWHILE_GAIN,
        )

    def _needed_bytes(self, draft: Profile | None) -> int:
        return estimate_bytes(self.target, draft, self._placement.context, self._placement.cache)


def _measured_pass_cost(target: ModelId, kernels: str) -> PassCost | None:
    if calibration := latest_calibration(target, kernels):
        costs = PassCosts(calibration.pass_ms)
        return lambda size: costs.ms(size) / costs.single_ms
    return None


def measured_on(kinds: list[WorkSpeedUp]) -> str:
    """Such as "3 replies of prose and 1 of code"."""
    first, *others = kinds
    parts = [f"{first.replies} {'reply' if first.replies == 1 else 'replies'} of {first.work}"]
    parts += [f"{kind.replies} of {kind.work}" for kind in others]
    return " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))


def short_measurement(speed_up: float, kinds: list[WorkSpeedUp]) -> str:
    """For a narrow place. It leaves out the number of replies."""
    return f"{speed_up:.2f}× on {kinds[0].work if len(kinds) == 1 else 'a mix'}"
