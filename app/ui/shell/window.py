"""The main window: its pages, and what passes between them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from PySide6.QtCore import QByteArray, QTimer
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QIcon
from PySide6.QtWidgets import QFileDialog, QMainWindow, QStackedWidget, QWidget

from ...client.doctor import diagnose
from ...models import starter
from ...protocol.errors import DraftscopeError
from ...runs.opening import open_session
from ...runs.run import Run
from ...runs.session import Session
from ...system import paths
from ..pages.chat.page import ChatPage
from ..pages.welcome.page import WelcomePage
from ..state.conversation import Conversation
from ..state.engine import SharedEngine
from ..state.library import LiveLibrary
from ..state.preferences import LivePreferences, load_preferences
from ..state.task import Task
from ..state.theme import Theme
from ..widgets.basics import Actions, Notice, column, framed
from .bars import PAGES, Status, TopBar
from .exporting import ask_and_export
from .keys import add_keys

if TYPE_CHECKING:
    from ..pages.compare.page import ComparePage
    from ..pages.evaluate.page import EvaluatePage
    from ..pages.models.page import ModelsPage
    from ..pages.tune.page import TunePage

MESSAGE_MS = 6000
CLOSE_WAIT_SECONDS = 1.0
EXPORT_WAIT_SECONDS = 60.0

Page = TypeVar("Page", bound=QWidget)


@dataclass(frozen=True)
class Launch:
    session: Session | None = None
    target: Path | None = None
    draft: Path | None = None
    prompt: str | None = None


class Window(QMainWindow):
    def __init__(self, launch: Launch) -> None:
        super().__init__(windowTitle="Draftscope", acceptDrops=True)
        self.setWindowIcon(QIcon(str(paths.resource("icons/draftscope.svg"))))
        self.preferences = preferences = LivePreferences(load_preferences(), self)
        self._choose_models(launch)
        self.theme, self.engine = Theme(preferences.now.theme, self), SharedEngine(self)
        self.conversation, self.library = Conversation(self.engine, self), LiveLibrary(self)
        self.pages, self.status = QStackedWidget(), Status()
        self.welcome = self._added(WelcomePage(preferences, self.theme))
        self.chat = self._added(ChatPage(self.conversation, self.library, preferences, self.theme))
        self.opening, self.exporting, self._doctor = Task(self), Task(self), Task(self)
        self._lay_out()
        self._connect()
        add_keys(self)
        if launch.session:
            self.conversation.show(launch.session)
        if launch.session or launch.prompt or preferences.setup:
            self.show_chat()
        if prompt := launch.prompt:
            QTimer.singleShot(0, self, lambda: self.chat.messenger.send_text(prompt))
        self._update_actions()
        self.library.refresh()
        self._doctor.start(lambda monitor, _: diagnose(cancel=monitor.cancel))

    # These pages are imported and built when first shown, so that the window appears sooner.
    @cached_property
    def compare(self) -> "ComparePage":
        from ..pages.compare.page import ComparePage

        page = self._added(ComparePage(self.engine, self.library, self.preferences, self.theme))
        page.inspect_wanted.connect(self._inspect)
        return page

    @cached_property
    def tune(self) -> "TunePage":
        from ..pages.tune.page import TunePage

        return self._added(TunePage(self.engine, self.library, self.preferences))

    @cached_property
    def evaluate(self) -> "EvaluatePage":
        from ..pages.evaluate.page import EvaluatePage

        page = self._added(EvaluatePage(self.engine, self.library, self.preferences, self.theme))
        page.replay_wanted.connect(self.open_path)
        return page

    @cached_property
    def models(self) -> "ModelsPage":
        from ..pages.models.page import ModelsPage

        page = self._added(ModelsPage(self.library, self.preferences))
        page.pair_ready.connect(self.show_chat)
        return page

    def _added(self, page: Page) -> Page:
        self.pages.addWidget(page)
        return page

    def _choose_models(self, launch: Launch) -> None:
        if launch.target:
            self.preferences.update(draft=None)
            self.preferences.choose_target(str(launch.target))
        elif not self.preferences.now.target and not starter.absent_models():
            self.preferences.update(target=str(starter.TARGET.path), draft=str(starter.DRAFT.path))
        if launch.draft:
            self.preferences.choose_draft(str(launch.draft))

    def _lay_out(self) -> None:
        actions: Actions = {
            "History": self._toggle_panels,
            "New chat": lambda: self._show_session(Session()),
            "Open…": self.ask_to_open,
            "Replay": self._replay,
            "Export…": self.ask_to_export,
            "Settings": self._toggle_panels,
        }
        self.header = TopBar(self.windowIcon(), actions)
        self.header.buttons["History"].setChecked(self.preferences.now.view.history)
        self.setCentralWidget(framed(column(self.header, (self.pages, 1), spacing=0), "bare"))
        self.setStatusBar(self.status)
        self.resize(1280, 720)
        self.restoreGeometry(QByteArray(self.preferences.now.geometry))

    def _connect(self) -> None:
        conversation = self.conversation
        self.preferences.changed.connect(lambda: self.theme.choose(self.preferences.now.theme))
        self.preferences.save_failed.connect(self.chat.notice.tell)
        self.header.tabs.currentChanged.connect(self._show_tab)
        self.library.changed.connect(lambda: self.welcome.show_library(self.library.entries))
        self.welcome.pair_ready.connect(self.library.refresh)
        self.welcome.pair_ready.connect(self.show_chat)
        self.welcome.own_models_wanted.connect(lambda: self.show_page("Models"))
        self.welcome.recording_wanted.connect(self._watch_recording)
        self.chat.history.open_wanted.connect(self.open_path)
        for source in (conversation.loaded, self.engine.polled):
            source.connect(self.status.show_engine)
        conversation.run_changed.connect(self.status.show_run)
        for signal in (conversation.replaced, conversation.run_started, self.engine.busy_changed):
            signal.connect(self._update_actions)
        self.opening.succeeded.connect(self._show_session)
        self.exporting.succeeded.connect(
            lambda path: self.status.showMessage(f"Exported to {path}", MESSAGE_MS)
        )
        for task in (self.opening, self.exporting):
            task.failed.connect(self._tell)
        self._doctor.succeeded.connect(self.status.show_diagnosis)

    def show_page(self, name: str) -> None:
        self.header.tabs.setCurrentIndex(PAGES.index(name))

    def show_chat(self) -> None:
        self.show_page("Chat")
        self.pages.setCurrentWidget(self.chat)
        self.chat.composer.setFocus()

    def stop(self) -> None:
        self.chat.stop()
        self.engine.stop()
        if self._is_comparing:
            self.compare.player.stop()

    def open_path(self, path: Path) -> None:
        self.opening.start(lambda *_: open_session(path))

    def ask_to_open(self) -> None:
        folder, filters = str(paths.sessions_folder()), "Sessions (*.jsonl *.json)"
        if name := QFileDialog.getOpenFileName(self, "Open a session", folder, filters)[0]:
            self.open_path(Path(name))

    def ask_to_export(self) -> None:
        session = self.compare.session if self._is_comparing else self.conversation.session
        name = "comparison" if self._is_comparing else self.conversation.journal.path.stem
        ask_and_export(self, session, f"draftscope-{name}", self.exporting)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        event.setAccepted(any(url.isLocalFile() for url in event.mimeData().urls()))

    def dropEvent(self, event: QDropEvent) -> None:
        """A session opens; anything else joins the library, where it stays in place."""
        dropped = [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]
        if dropped and dropped[0].suffix.lower() in (".json", ".jsonl"):
            self.open_path(dropped[0])
        else:
            self.library.add(dropped)
            self.models.tabs.setCurrentWidget(self.models.library_tab)
            self.show_page("Models")

    def closeEvent(self, event: QCloseEvent) -> None:
        self.engine.close()
        self.exporting.abandon(EXPORT_WAIT_SECONDS)
        for task in self.findChildren(Task):
            task.abandon(CLOSE_WAIT_SECONDS)
        self.preferences.update(geometry=bytes(self.saveGeometry().data()))
        self.preferences.save()
        super().closeEvent(event)

    @property
    def _is_comparing(self) -> bool:
        return PAGES[self.header.tabs.currentIndex()] == "Compare"

    def _show_tab(self, index: int) -> None:
        if index:
            self.pages.setCurrentWidget(getattr(self, PAGES[index].lower()))
            self.library.refresh()
        elif self.preferences.setup or self.conversation.session.runs:
            self.show_chat()
            self.chat.history.refresh()
        else:
            self.pages.setCurrentWidget(self.welcome)
        self._update_actions()

    def _replay(self) -> None:
        self.show_chat()
        self.chat.replay()

    def _watch_recording(self) -> None:
        self.show_page("Compare")
        self.compare.race_recording("edit")

    def _inspect(self, run: Run, token: int) -> None:
        if not self.conversation.is_busy:
            self._show_session(Session.of([run]))
            self.chat.selection.choose(self.conversation.session.turns[-1], token)
            self.chat.inspector.setFocus()

    def _show_session(self, session: Session) -> None:
        if not self.conversation.is_busy:
            self.conversation.show(session)
            self.show_chat()

    def _toggle_panels(self) -> None:
        self.show_chat()
        self.preferences.update_view(history=self.header.buttons["History"].isChecked())
        self.chat.show_settings(self.header.buttons["Settings"].isChecked())

    def _update_actions(self) -> None:
        idle, turns = not self.conversation.is_busy, self.conversation.session.turns
        buttons = self.header.buttons
        buttons["New chat"].setEnabled(idle)
        buttons["Open…"].setEnabled(idle)
        buttons["Replay"].setEnabled(idle and bool(turns))
        buttons["Export…"].setEnabled(bool(turns) or self._is_comparing)
        self.status.show_run(turns[-1] if turns else None)

    def _tell(self, error: DraftscopeError) -> None:
        page = self.pages.currentWidget()
        if page and (notice := page.findChild(Notice)):
            notice.show_error(error)
