"""What drafts gained in replies on this machine, by pair and kernels. It replaces estimates."""

import statistics
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import product

from msgspec import Struct

from ..protocol.errors import DraftscopeError
from ..protocol.events import ModelId
from ..protocol.settings import STOCK
from ..runs.draft_gain import FEWEST_TOKENS, draft_gain
from ..runs.run import Run
from ..system.store import Stored

# All of these are guessed.
REMEMBERED_REPLIES = 20
FEWEST_REPLIES = 3  # before a measurement overrules the estimate in choosing a draft
# The same where the controller left the draft out. That costs nothing, so it can wait for other
# work, or another language.
FEWEST_IDLE_REPLIES = 10
RETRY_AFTER_REPLIES = 30  # written without a draft, after which it gets another chance
BUILT_IN_HEAD = ModelId("built-in head")
UNKNOWN_WORK = "unrecorded work"

SpeedUps = dict[str, dict[str, list[float]]]  # by a key of the target's ModelId, then the draft's

_writing = threading.Lock()
_background = ThreadPoolExecutor(1, "measured")


class MeasuredReply(Struct, frozen=True, kw_only=True):
    key: int = 0  # tells it from other replies, so that its rerun updates it
    work: str
    speed_up: float  # over the target alone
    gain: float  # over lookup alone
    was_left_out: bool = False


class WorkSpeedUp(Struct, frozen=True):
    work: str
    replies: int
    speed_up: float


class DraftRecord(Struct):
    """One draft's latest replies with one target."""

    replies: list[MeasuredReply] = []
    replies_since: int = 0  # the target's later replies, without this draft

    @property
    def speed_up(self) -> float:
        return statistics.geometric_mean(reply.speed_up for reply in self.replies)

    @property
    def gain(self) -> float:
        return statistics.geometric_mean(reply.gain for reply in self.replies)

    @property
    def is_conclusive(self) -> bool:
        drafted = sum(not reply.was_left_out for reply in self.replies)
        return drafted >= FEWEST_REPLIES or len(self.replies) >= FEWEST_IDLE_REPLIES

    @property
    def is_stale(self) -> bool:
        return self.replies_since >= RETRY_AFTER_REPLIES

    def by_work(self) -> list[WorkSpeedUp]:
        """The most frequent kind first."""
        speed_ups: dict[str, list[float]] = {}
        for reply in self.replies:
            speed_ups.setdefault(reply.work, []).append(reply.speed_up)
        kinds = (
            WorkSpeedUp(work, len(ratios), round(statistics.geometric_mean(ratios), 3))
            for work, ratios in speed_ups.items()
        )
        return sorted(kinds, key=lambda kind: -kind.replies)

    def add(self, reply: MeasuredReply) -> None:
        kept = [
            earlier
            for earlier in self.replies
            if not self.is_stale and earlier.key != reply.key and earlier.work != UNKNOWN_WORK
        ]
        self.replies, self.replies_since = [*kept, reply][-REMEMBERED_REPLIES:], 0


class Measured(Stored):
    FILE = "measured.json"
    IS_CACHE = True
    # By the kernels, then a key of the target's ModelId, then one of the draft's.
    records: dict[str, dict[str, dict[str, DraftRecord]]] = {}
    # Earlier releases kept bare speed-ups: on the stock kernels, and on ours by instruction set.
    speed_ups: SpeedUps = {}
    by_kernels: dict[str, SpeedUps] = {}

    def __post_init__(self) -> None:
        for kernels, targets in {STOCK: self.speed_ups, **self.by_kernels}.items():
            for target, drafts in targets.items():
                for draft, ratios in drafts.items():
                    replies = [
                        MeasuredReply(work=UNKNOWN_WORK, speed_up=ratio, gain=ratio)
                        for ratio in ratios
                    ]
                    self._drafts(target, kernels).setdefault(draft, DraftRecord(replies))
        self.speed_ups, self.by_kernels = {}, {}

    def record(self, target: ModelId, draft: ModelId, kernels: str = STOCK) -> DraftRecord | None:
        for target_key, draft_key in product(target.keys, draft.keys):
            found = self.records.get(kernels, {}).get(target_key, {}).get(draft_key, DraftRecord())
            if sound := [reply for reply in found.replies if reply.speed_up > 0 and reply.gain > 0]:
                return DraftRecord(sound, found.replies_since)
        return None

    def speed_up(self, target: ModelId, draft: ModelId, kernels: str = STOCK) -> float | None:
        record = self.record(target, draft, kernels)
        return record.speed_up if record else None

    def add(self, run: Run) -> bool:
        """Returns whether anything changed."""
        engine = run.started.engine
        kernels, target = engine.speeds_key, engine.target.id
        drafter = engine.draft.id if engine.draft else BUILT_IN_HEAD if engine.has_head else None
        used = drafter.keys if drafter else []
        ageing = [
            record
            for target_key in target.keys
            for draft_key, record in self.records.get(kernels, {}).get(target_key, {}).items()
            if draft_key not in used and not record.is_stale
        ]
        for record in ageing:
            record.replies_since += 1
        found = draft_gain(run) if used and target.fingerprint else None
        if found:
            reply = MeasuredReply(
                key=zlib.crc32(f"{run.started.started_at} {run.stats.generation_ms}".encode()),
                work=found.work,
                speed_up=found.speed_up,
                gain=found.gain,
                was_left_out=found.was_left_out,
            )
            self._drafts(target.fingerprint, kernels).setdefault(used[0], DraftRecord()).add(reply)
        return bool(found or ageing)

    def _drafts(self, target_key: str, kernels: str) -> dict[str, DraftRecord]:
        return self.records.setdefault(kernels, {}).setdefault(target_key, {})


def remember(run: Run) -> None:
    """For a finished reply. Call it again once the reply has a rerun, which times it better."""
    if len(run.tokens) < FEWEST_TOKENS or run.request.options.speculation != "auto":
        return
    with _writing, suppress(DraftscopeError):
        measured = Measured.load()
        if measured.add(run):
            measured.save()


def remember_in_background(run: Run) -> None:
    """For the window's thread. An exit waits for it."""
    _background.submit(remember, run)
