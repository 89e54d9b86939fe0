"""What the server reports to the terminal or the window."""

from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from ..client.handle import Ended, Event
from ..gguf.model_file import model_name
from ..protocol.errors import CancelledError
from ..protocol.events import Progress, RunEvent, RunStarted
from ..protocol.provenance import Served
from ..runs.run import Run
from ..system.units import counted

ENDINGS = {"length": "Token limit", "context": "Context full", "error": "Failed"}


class Listening(NamedTuple):
    address: str
    is_ready: bool  # False while the models are loading
    problem: str = ""  # why they could not be loaded again


class Note(NamedTuple):
    """An event of the reply with this number. A request refused before queuing has only Ended."""

    number: int
    served: Served
    event: Event


@dataclass(eq=False)
class Exchange:
    """The state of one served request, built from its events on the thread that displays it."""

    served: Served
    arrived: datetime = field(default_factory=datetime.now)
    run: Run | None = None
    ended: Ended | None = None
    progress: Progress | None = None

    def apply(self, event: Event) -> None:
        if isinstance(event, Ended):
            self.ended = event
        elif isinstance(event, Progress):
            self.progress = event
        elif isinstance(event, RunStarted):
            self.run = Run(event)
        elif self.run and isinstance(event, RunEvent):
            self.run.apply(event)

    @property
    def problem(self) -> str:
        error = self.ended.error if self.ended else None
        if error and not isinstance(error, CancelledError):
            return str(error)
        return (self.run and self.run.finished and self.run.finished.error) or ""

    @property
    def remarks(self) -> list[str]:
        notices = [*self.run.started.notices, *self.run.dropped] if self.run else []
        return list(filter(None, [*notices, self.problem]))

    @property
    def model(self) -> str:
        return model_name(Path(self.run.started.engine.target.file)) if self.run else ""

    @property
    def draft(self) -> str:
        """The one that was loaded beside the target; empty if there was none."""
        if not self.run:
            return ""
        engine = self.run.started.engine
        if engine.draft:
            return model_name(Path(engine.draft.file))
        return "the target's own head" if engine.has_head else ""

    @property
    def reading(self) -> str:
        """The prompt's size, cached tokens and time."""
        if not (self.run and (read := self.run.prompt_read)):
            return ""
        tokens, seconds = len(self.run.started.prompt_tokens), self.run.stats.prompt_ms / 1000
        return f"Prompt: {counted(tokens, 'token')}, {read.cached_tokens:,} cached, {seconds:.1f} s"

    @property
    def status(self) -> str:
        if not self.ended:
            if not self.run:
                return "Waiting"
            return "Writing" if self.run.rounds else "Reading"
        if self.problem:
            return "Failed" if self.run else "Refused"
        if not self.run or self.run.finish_reason == "cancelled":
            return "Cancelled"
        return ENDINGS.get(self.run.finish_reason, "Done")
