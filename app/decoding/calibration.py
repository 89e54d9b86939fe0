"""What has been measured and learnt about one target on one machine, kept between runs."""

import hashlib
from pathlib import Path
from typing import Annotated

import msgspec

from ..protocol.events import ModelId
from ..protocol.settings import STOCK
from ..system import paths
from ..system.store import Stored
from .interfaces import LARGEST_PASS


class Calibration(Stored, kw_only=True):
    IS_CACHE = True
    target_file: str
    pass_ms: dict[int, float]
    settling_ms: list[Annotated[float, msgspec.Meta(ge=0)]] = []  # as Probe's; only on a device
    idle_rounds: dict[int, int] = {}
    identical: dict[int, bool]  # by size of pass: whether its logits equal single tokens'
    probed_deep: bool  # for older releases, which did not note the sizes
    acceptance_weights: dict[str, dict[str, list[float]]] = {}  # by a key of the draft's ModelId
    kernels: str = STOCK
    batch_invariant: bool = False  # any size of pass, a prompt's too, gives those logits
    deep_sizes: set[int] = set()  # those that were also probed deep in the context
    target_fingerprint: str = ""
    is_provisional: bool = False  # it comes from a few passes and from replies, with no probe
    # Of a mixture of experts: the diversity of routing that `pass_ms` holds for. None is typical.
    expert_diversity: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None

    @property
    def exact_sizes(self) -> set[int]:
        if self.batch_invariant:
            return set(range(1, LARGEST_PASS + 1))
        return {1} | {size for size, same in self.identical.items() if same}

    @property
    def exactness_is_free(self) -> bool:
        return self.batch_invariant or (len(self.identical) > 1 and all(self.identical.values()))


def _folder() -> Path:
    return paths.home() / "calibration"


def calibration_path(*identity: object) -> Path:
    digest = hashlib.sha256(msgspec.json.encode(identity)).hexdigest()
    return _folder() / f"{digest[:20]}.json"


def latest_calibration(target: ModelId, kernels: str = STOCK) -> Calibration | None:
    """The most recently used, among those for different threads or placements."""
    stored = sorted(_folder().glob("*.json"), key=paths.modified_at, reverse=True)
    for found in filter(None, map(load_calibration, stored)):
        key = found.target_fingerprint or found.target_file
        if found.kernels == kernels and key in target.keys:
            return found
    return None


def load_calibration(path: Path) -> Calibration | None:
    found = Calibration.load_from(path)
    usable = found and 1 in found.pass_ms and all(ms > 0 for ms in found.pass_ms.values())
    return found if usable else None
