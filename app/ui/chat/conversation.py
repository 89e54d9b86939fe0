"""The open session and the engine behind it. Views subscribe; none of them touches the engine."""

from collections.abc import Callable, Iterator

from PySide6.QtCore import QObject, QTimer, Signal

from ...core.errors import CancelledError, DraftscopeError
from ...core.events import Loaded, RunFinished, RunStarted
from ...core.requests import Message, Request, Setup, well_formed
from ...core.run import Run
from ...core.watcher import Watcher
from ...services.chat import Chat, Update, baseline_request
from ...services.measured import remember
from ...services.settings import Settings
from ...sessions.journal import Journal
from ...sessions.session import Session
from ..task import Task

HEALTH_INTERVAL_MS = 1000
CLOSE_WAIT_SECONDS = 2.0


class Conversation(QObject):
    replaced = Signal()
    run_started = Signal(object)
    run_changed = Signal(object)
    loaded = Signal(object)
    failed = Signal(object)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.session = Session()
        self.journal = Journal(self.session)
        self.chat = Chat()
        self.task = Task(self)
        self.task.produced.connect(self._apply)
        self.task.failed.connect(self._fail)
        self.task.succeeded.connect(self._report_trouble)
        self._health = QTimer(self, interval=HEALTH_INTERVAL_MS)
        self._health.timeout.connect(self._check_health)
        self._health.start()

    @property
    def is_busy(self) -> bool:
        return self.task.is_busy

    def show(self, session: Session) -> None:
        self.session, self.journal = session, Journal(session)
        self.replaced.emit()

    def send(self, text: str, setup: Setup, settings: Settings) -> None:
        system = [Message("system", well_formed(settings.system_prompt))]
        messages = (
            *(system if settings.system_prompt.strip() else ()),
            *self.session.messages(),
            Message("user", well_formed(text)),
        )
        self._generate(
            setup, Request(messages=messages, options=settings.options, time_baseline=True)
        )

    def compare(self, run: Run, setup: Setup) -> None:
        self._generate(setup, baseline_request(run, self.session.runs.index(run)))

    def reload(self, setup: Setup) -> None:
        self._start(lambda watcher: self.chat.load(setup, watcher.cancel))

    def close(self) -> None:
        self._health.stop()
        self.task.cancel()
        self.chat.kill()
        self.task.abandon(CLOSE_WAIT_SECONDS)
        self.chat.close()

    def _generate(self, setup: Setup, request: Request) -> None:
        journal = self.journal
        self._start(lambda watcher: self.chat.generate(setup, request, journal, watcher.cancel))

    def _start(self, updates: Callable[[Watcher], Iterator[Update]]) -> None:
        def work(watcher: Watcher, emit: Callable[[Update], None]) -> None:
            for update in updates(watcher):
                emit(update)

        if not self.is_busy:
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

    def _check_health(self) -> None:
        if not self.is_busy:
            try:
                self.chat.check_alive()
            except DraftscopeError as error:
                self.failed.emit(error)
