"""The open session, and what is asked of the engine for it. Views subscribe."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from PySide6.QtCore import QObject, Signal

from ...client.service import Update
from ...models.measured import remember
from ...protocol.errors import CancelledError, DraftscopeError
from ...protocol.events import Loaded, RunFinished, RunStarted
from ...protocol.requests import Message, Request, Setup, messages_for
from ...runs.baseline import baseline_request
from ...runs.journal import Journal
from ...runs.run import Run
from ...runs.session import Session
from ...system.progress import Monitor
from .engine import SharedEngine
from .preferences import Preferences


@dataclass(frozen=True)
class Turn:
    """A message, and the conversation that it joins."""

    text: str
    follows: Run | None
    earlier: tuple[Message, ...]

    def without_oldest(self) -> "Turn":
        """Drops the older half of the exchanges."""
        kept_exchanges = len(self.earlier) // 4
        return replace(self, earlier=self.earlier[len(self.earlier) - 2 * kept_exchanges :])


class Conversation(QObject):
    replaced = Signal()
    run_started = Signal(object)
    run_changed = Signal(object)
    loaded = Signal(object)
    failed = Signal(object)

    def __init__(self, engine: SharedEngine, parent: QObject) -> None:
        super().__init__(parent)
        self.session = Session()
        self.journal = Journal(self.session)
        self.engine, self.chat, self.task = engine, engine.chat, engine.task(self)
        self.last_turn: Turn | None = None
        self.task.produced.connect(self._apply)
        self.task.failed.connect(self._fail)
        self.task.succeeded.connect(self._report_trouble)
        engine.died.connect(self.failed)

    @property
    def is_busy(self) -> bool:
        return self.task.is_busy

    def show(self, session: Session) -> None:
        self.session, self.journal = session, Journal(session)
        self.replaced.emit()

    def switch_to(self, run: Run) -> None:
        self.session.switch_to(run)
        self.replaced.emit()

    def next_turn(self, text: str) -> Turn:
        last = next(reversed(self.session.turns), None)
        return Turn(text, last, self.session.messages(last))

    def in_place_of(self, run: Run, text: str) -> Turn:
        earlier = (m for m in run.started.request.messages[:-1] if m.role != "system")
        return Turn(text, self.session.before(run), tuple(earlier))

    def send(self, turn: Turn, setup: Setup, settings: Preferences) -> None:
        system = settings.system_prompt if settings.system_prompt.strip() else ""
        request = Request(
            messages=messages_for(turn.text, system, turn.earlier),
            options=settings.options,
            time_baseline=True,
            recall=True,
            follows=self.session.runs.index(turn.follows) if turn.follows else None,
        )
        self.last_turn = turn
        self._generate(setup, request)

    def compare(self, run: Run, setup: Setup) -> None:
        self.last_turn = None
        self._generate(setup, baseline_request(run, self.session.runs.index(run)))

    def reload(self, setup: Setup) -> None:
        self._start(lambda monitor: self.chat.load(setup, monitor.cancel))

    def _generate(self, setup: Setup, request: Request) -> None:
        journal = self.journal
        self._start(lambda monitor: self.chat.generate(setup, request, journal, monitor.cancel))

    def _start(self, updates: Callable[[Monitor], Iterator[Update]]) -> None:
        def work(monitor: Monitor, emit: Callable[[Update], None]) -> None:
            for update in updates(monitor):
                emit(update)

        if not self.engine.is_busy:
            self.task.start(work)

    def _apply(self, updates: list[Update]) -> None:
        changed = False
        for update in updates:
            if isinstance(update, Loaded):
                self.loaded.emit(update)
                continue
            self.session.apply(update)  # type: ignore[arg-type]  # the task keeps Progress back
            changed = True
            if isinstance(update, RunStarted):
                self.loaded.emit(update.engine)
                self.run_started.emit(self.session.runs[-1])
            if isinstance(update, RunFinished):
                remember(self.session.runs[-1])
        if changed:
            self.run_changed.emit(self.session.runs[-1])

    def _fail(self, error: DraftscopeError) -> None:
        if not isinstance(error, CancelledError):
            self.failed.emit(error)

    def _report_trouble(self) -> None:
        if self.chat.journal_problem:
            self.failed.emit(DraftscopeError(self.chat.journal_problem))
