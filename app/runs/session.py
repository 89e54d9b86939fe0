"""A conversation: its runs, in the order that they happened."""

from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from ..protocol.events import RunEvent, RunStarted
from ..protocol.requests import Message
from .run import Run

FORMAT_VERSION = 1
MAX_SESSION_BYTES = 1_000_000_000
MAX_LANES = 4


class SessionStarted(Struct, frozen=True, kw_only=True, tag="session"):
    format_version: int
    created_at: str
    title: str = ""


class Source(NamedTuple):
    """The journal that a stored chat was read from."""

    path: Path
    size: int  # as it was read
    has_ended: bool  # False after a crash, and while another window is writing a reply to it


class Session:
    """An edit or a regeneration starts a branch, so a reply stays until it is deleted."""

    def __init__(self, created_at: str | None = None, title: str = "") -> None:
        self.created_at = created_at or datetime.now(UTC).isoformat(timespec="seconds")
        self.title = title
        self.runs: list[Run] = []
        self.source: Source | None = None
        self.opened_from: Path | None = None
        self._newest: Run | None = None
        self._lanes: list[Run] = []

    @classmethod
    def of(cls, runs: Iterable[Run], *, as_lanes: bool = False) -> "Session":
        """A session of copies of unrelated runs, each followed by its baseline rerun."""
        session = cls()
        for lane, run in enumerate(runs):
            index = len(session.runs)
            session._add_copy(run, lane=lane if as_lanes else UNSET)
            if run.rerun:
                session._add_copy(run.rerun, baseline_for=index)
        return session

    def _add_copy(
        self, run: Run, *, lane: int | UnsetType = UNSET, baseline_for: int | None = None
    ) -> None:
        provenance = replace(run.provenance, follows=None, baseline_for=baseline_for, lane=lane)
        self.apply(replace(run.started, request=run.started.request.with_provenance(provenance)))
        for event in islice(run.events(), 1, None):
            self.apply(event)

    @property
    def header(self) -> SessionStarted:
        return SessionStarted(
            format_version=FORMAT_VERSION, created_at=self.created_at, title=self.title
        )

    def apply(self, event: RunEvent) -> None:
        if isinstance(event, RunStarted):
            self.add(Run(event))
        else:
            self.runs[-1].apply(event)

    def add(self, run: Run) -> None:
        repeated = run.provenance.baseline_for
        for index in (repeated, run.provenance.follows):
            if index is not None and not 0 <= index < len(self.runs):
                raise IndexError("a run refers to one that does not come before it")
        if repeated is None:
            self._newest = run
        else:
            self.runs[repeated].rerun = run
        if run.provenance.lane is not UNSET:
            run.lanes = self._lanes
            self._lanes.append(run)
        self.runs.append(run)

    def take_runs_of(self, other: "Session") -> None:
        """Stays the same chat, to whatever follows it, with the other's runs and branch."""
        self.runs, self._newest, self._lanes = other.runs, other._newest, other._lanes

    @property
    def has_ended(self) -> bool:
        """Whether its last run has. An earlier one without an end will never get one."""
        return not self.runs or self.runs[-1].finished is not None

    @property
    def replies(self) -> list[Run]:
        """Every branch's runs, without the reruns that measure a baseline."""
        return [run for run in self.runs if run.provenance.baseline_for is None]

    @property
    def is_comparison(self) -> bool:
        requests = [run.request for run in self.replies]
        is_single_turn = all(len(request.messages) <= 1 for request in requests)
        if not (0 < len(requests) <= MAX_LANES and is_single_turn):
            return False
        if all(run.provenance.lane is not UNSET for run in self.replies):
            return True
        # Up to 0.3.0 `lane` was not stored. Lanes share sampling and a limit, and lack `recall`.
        settings = {(request.options.sampling, request.options.max_tokens) for request in requests}
        like_lanes = (
            request.time_baseline and request.options.max_tokens and request.recall is UNSET
            for request in requests
        )
        return len(requests) > 1 and len(settings) == 1 and all(like_lanes)

    @property
    def turns(self) -> list[Run]:
        """The runs of the selected branch, from its first turn on."""
        return self.leading_to(self._newest)

    def before(self, run: Run) -> Run | None:
        follows = run.provenance.follows
        return None if follows is None else self.runs[follows]

    def versions(self, run: Run) -> list[Run]:
        return [other for other in self.replies if self.before(other) is self.before(run)]

    def switch_to(self, run: Run) -> None:
        """Selects the latest branch that passes through `run`."""
        self._newest = next(end for end in reversed(self.replies) if run in self.leading_to(end))

    def messages(self, last: Run | None) -> tuple[Message, ...]:
        """The conversation up to and including `last`, without its system prompt."""
        if last is None:
            return ()
        earlier = [message for message in last.request.messages if message.role != "system"]
        # A chat has no tool results to pair calls with, so a served reply's calls go on as text.
        content = "\n".join(filter(None, (last.answer, last.tool_calls_text)))
        return (*earlier, Message("assistant", content, last.reasoning))

    def leading_to(self, run: Run | None) -> list[Run]:
        chain = []
        while run:
            chain.append(run)
            run = self.before(run)
        return chain[::-1]
