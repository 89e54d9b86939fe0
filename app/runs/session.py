"""A conversation: its runs, in the order that they happened."""

from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from msgspec import UNSET, Struct
from msgspec.structs import replace

from ..protocol.events import RunEvent, RunStarted
from ..protocol.requests import Message
from .run import Run

FORMAT_VERSION = 1
MAX_SESSION_BYTES = 1_000_000_000
MOST_LANES = 4


class SessionStarted(Struct, frozen=True, kw_only=True, tag="session"):
    format_version: int
    created_at: str
    title: str = ""


class Session:
    """An edit or a regeneration starts a branch, so no reply is ever lost."""

    def __init__(self, created_at: str | None = None, title: str = "") -> None:
        self.created_at = created_at or datetime.now(UTC).isoformat(timespec="seconds")
        self.title = title
        self.runs: list[Run] = []
        self.source: tuple[Path, int] | None = None  # its journal, and the size that was read
        self.opened_from: Path | None = None
        self._newest: Run | None = None
        self._lanes: list[Run] = []

    @classmethod
    def of(cls, runs: Iterable[Run], *, as_lanes: bool = False) -> "Session":
        """Unrelated runs, each with its baseline."""
        session = cls()
        for lane, run in enumerate(runs):
            index = len(session.runs)
            for one, repeated in ((run, None), (run.rerun, index)):
                if one:
                    started, *rest = one.events()
                    provenance = replace(
                        one.provenance,
                        follows=None,
                        baseline_for=repeated,
                        lane=lane if as_lanes and one is run else UNSET,
                    )
                    request = one.started.request.with_provenance(provenance)
                    for event in (replace(started, request=request), *rest):
                        session.apply(event)
        return session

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

    @property
    def replies(self) -> list[Run]:
        """Every branch's runs, without the reruns that measure a baseline."""
        return [run for run in self.runs if run.provenance.baseline_for is None]

    @property
    def is_comparison(self) -> bool:
        requests = [run.request for run in self.replies]
        if not 0 < len(requests) <= MOST_LANES or any(len(one.messages) > 1 for one in requests):
            return False
        if all(run.provenance.lane is not UNSET for run in self.replies):
            return True
        # Up to 0.3.0 lanes had no mark, but they share a seed and a limit, and recall nothing.
        shared = {(one.options.sampling, one.options.max_tokens) for one in requests}
        like_lanes = (
            one.time_baseline and one.options.max_tokens and one.recall is UNSET for one in requests
        )
        return len(requests) > len(shared) == 1 and all(like_lanes)

    @property
    def turns(self) -> list[Run]:
        """The branch that is being read."""
        return self.leading_to(self._newest)

    def before(self, run: Run) -> Run | None:
        follows = run.provenance.follows
        return None if follows is None else self.runs[follows]

    def versions(self, run: Run) -> list[Run]:
        return [other for other in self.replies if self.before(other) is self.before(run)]

    def switch_to(self, run: Run) -> None:
        """Reads the latest branch that passes through `run`."""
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
