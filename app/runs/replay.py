"""Plays a run again at its recorded pace, and names the bundled recordings."""

from pathlib import Path

from ..protocol.events import RoundFinished, RunStarted
from ..system import paths
from .run import Run

RECORDINGS = {"code": "Code", "edit": "An edit", "story": "A story"}


def recording_path(name: str) -> Path:
    return paths.resource(f"recordings/{name}.json")


class Replay:
    """`run` grows as the original did. Time starts at the first token."""

    def __init__(self, original: Run) -> None:
        self.run = Run(original.started)
        self.run.rerun, self.run.lanes = original.rerun, original.lanes or [original]
        self._events = original.events()
        self._next = next(self._events, None)

    @property
    def is_over(self) -> bool:
        return self._next is None

    def advance_to(self, elapsed_ms: float) -> bool:
        """Applies the events up to that time, and returns whether there were any."""
        happened = False
        while event := self._next:
            if isinstance(event, RoundFinished) and event.round.end_ms > elapsed_ms:
                break
            if not isinstance(event, RunStarted):
                self.run.apply(event)
            self._next, happened = next(self._events, None), True
        return happened
