"""A conversation: its runs, in the order that they happened."""

from datetime import UTC, datetime

from msgspec import Struct

from ..core.events import RunEvent, RunStarted
from ..core.requests import Message
from ..core.run import Run

FORMAT_VERSION = 1
MAX_SESSION_BYTES = 1_000_000_000


class SessionStarted(Struct, frozen=True, kw_only=True, tag="session"):
    format_version: int
    created_at: str


class Session:
    def __init__(self, created_at: str | None = None) -> None:
        self.created_at = created_at or datetime.now(UTC).isoformat(timespec="seconds")
        self.runs: list[Run] = []

    def apply(self, event: RunEvent) -> None:
        if not isinstance(event, RunStarted):
            self.runs[-1].apply(event)
            return
        run, repeated = Run(event), event.request.baseline_for
        if repeated is not None:
            self.runs[repeated].rerun = run
        self.runs.append(run)

    @property
    def turns(self) -> list[Run]:
        """The runs that make up the chat, without the reruns that measure a baseline."""
        return [run for run in self.runs if run.started.request.baseline_for is None]

    def messages(self) -> tuple[Message, ...]:
        """The conversation so far, without its system prompt."""
        if not self.turns:
            return ()
        last = self.turns[-1]
        earlier = [message for message in last.started.request.messages if message.role != "system"]
        return (*earlier, Message("assistant", last.text))
