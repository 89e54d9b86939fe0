"""The main window: its pages, and what passes between them."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from PySide6.QtCore import QByteArray, Qt, QTimer
from PySide6.QtGui import QAction, QCloseEvent, QDragEnterEvent, QDropEvent, QIcon
from PySide6.QtWidgets import QFileDialog, QMainWindow, QStackedWidget

from ...client.doctor import diagnose
from ...gguf.model_file import model_paths
from ...models import starter
from ...protocol.errors import DraftscopeError
from ...runs.opening import open_session
from ...runs.run import Run
from ...runs.session import Session
from ...system import paths
from ..pages.chat.page import ChatPage
from ..pages.welcome.page import WelcomePage
from ..state.shared import WindowState
from ..state.task import Task
from ..widgets.actions import PAGES, add_actions
from ..widgets.basics import Actions, column, framed
from ..widgets.page import Page
from .bars import Status, TopBar
from .exporting import ask_and_export

if TYPE_CHECKING:
    from ..pages.compare.page import ComparePage
    from ..pages.evaluate.page import EvaluatePage
    from ..pages.models.page import ModelsPage
    from ..pages.tune.page import TunePage

MESSAGE_MS = 6000
CLOSE_WAIT_SECONDS = 2.0
SMALLEST_ZOOM, LARGEST_ZOOM = -2, 16  # points
EXPORT_WAIT_SECONDS = 60.0
FULL_SCREEN = Qt.WindowState.WindowFullScreen

SomePage = TypeVar("SomePage", bound=Page)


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
        self.state = state = WindowState(self)
        self.preferences, self.conversation = state.preferences, state.conversation
        self._choose_models(launch)
        self.pages, self.status = QStackedWidget(), Status()
        self.welcome, self.chat = self._added(WelcomePage(state)), self._added(ChatPage(state))
        self.opening = Task(self, succeeded=self._show_session, failed=self._tell)
        self.exporting = Task(self, succeeded=self._note_export, failed=self._tell)
        self.keyed = self._add_actions()
        self._lay_out()
        self._connect()
        if launch.session:
            self.conversation.show(launch.session)
        if launch.session or launch.prompt or self.preferences.setup:
            self.show_chat()
        if prompt := launch.prompt:
            QTimer.singleShot(0, self, lambda: self.chat.messenger.send_text(prompt))
        self._update_actions()
        self.state.library.refresh()
        Task(self, succeeded=self.status.show_diagnosis).start(diagnose)

    # These pages are imported and built when first shown, so that the window appears sooner.
    @cached_property
    def compare(self) -> "ComparePage":
        from ..pages.compare.page import ComparePage

        page = self._added(ComparePage(self.state))
        page.inspect_wanted.connect(self._inspect)
        return page

    @cached_property
    def tune(self) -> "TunePage":
        from ..pages.tune.page import TunePage

        return self._added(TunePage(self.state))

    @cached_property
    def evaluate(self) -> "EvaluatePage":
        from ..pages.evaluate.page import EvaluatePage

        page = self._added(EvaluatePage(self.state))
        page.replay_wanted.connect(self.open_path)
        return page

    @cached_property
    def models(self) -> "ModelsPage":
        from ..pages.models.page import ModelsPage

        page = self._added(ModelsPage(self.state))
        page.pair_ready.connect(self.show_chat)
        return page

    def _added(self, page: SomePage) -> SomePage:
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

    def _add_actions(self) -> dict[str, QAction]:
        slots: Actions = {
            **{page: partial(self.show_page, page) for page in PAGES},
            "history": self._toggle_panels,
            "new": lambda: self._show_session(Session()),
            "open": self.ask_to_open,
            "replay": self._replay,
            "export": self.ask_to_export,
            "settings": self._toggle_panels,
            "stop": self.stop,
            "zoom in": partial(self._zoom, 1),
            "zoom out": partial(self._zoom, -1),
            "full screen": lambda: self.setWindowState(self.windowState() ^ FULL_SCREEN),
            "quit": self.close,
        }
        actions = add_actions(self, slots)
        for name, checked in (("history", self.preferences.now.view.history), ("settings", False)):
            actions[name].setCheckable(True)
            actions[name].setChecked(checked)
        return actions

    def _lay_out(self) -> None:
        self.header = TopBar(self.windowIcon(), self.keyed)
        self.setCentralWidget(framed(column(self.header, (self.pages, 1), spacing=0), "bare"))
        self.setStatusBar(self.status)
        self.resize(1280, 720)
        self.restoreGeometry(QByteArray(self.preferences.now.geometry))

    def _connect(self) -> None:
        feed = self.conversation.feed
        self.preferences.save_failed.connect(self.chat.notice.tell)
        self.state.warnings.raised.connect(self._tell)
        self.header.tabs.currentChanged.connect(self._show_tab)
        self.welcome.pair_ready.connect(self.state.library.refresh)
        self.welcome.pair_ready.connect(self.show_chat)
        self.welcome.own_models_wanted.connect(lambda: self.show_page("Models"))
        self.welcome.recording_wanted.connect(self._watch_recording)
        self.chat.history.open_wanted.connect(self.open_path)
        self.state.engine.polled.connect(self.status.show_engine)
        for signal in (feed.run_started, feed.busy_changed):
            signal.connect(lambda: self.status.show_engine(self.state.client.loaded))
        feed.run_changed.connect(self.status.show_run)
        for signal in (self.conversation.replaced, feed.run_started, feed.busy_changed):
            signal.connect(self._update_actions)

    def show_page(self, name: str) -> None:
        self.header.tabs.setCurrentIndex(PAGES.index(name))

    def show_chat(self) -> None:
        self.show_page("Chat")
        self.pages.setCurrentWidget(self.chat)
        self.chat.composer.setFocus()

    def stop(self) -> None:
        """The page in view, or every other one if that is idle."""
        busy = [page for page in self.pages.findChildren(Page) if page.is_busy]
        for page in [page for page in busy if page.isVisible()] or busy:
            page.stop()

    def open_path(self, path: Path) -> None:
        self.opening.start(lambda _: open_session(path))

    def ask_to_open(self) -> None:
        folder, filters = str(paths.sessions_folder()), "Sessions (*.jsonl *.json)"
        if name := QFileDialog.getOpenFileName(self, "Open a session", folder, filters)[0]:
            self.open_path(Path(name))

    def ask_to_export(self) -> None:
        session = self.compare.session if self._is_comparing else self.conversation.session
        name = "comparison" if self._is_comparing else self.conversation.journal.path.stem
        now = self.preferences.now
        inputs = [self.conversation.journal.path, *model_paths(now.target, now.draft)]
        ask_and_export(self, session, f"draftscope-{name}", inputs, self.exporting)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        event.setAccepted(any(url.isLocalFile() for url in event.mimeData().urls()))

    def dropEvent(self, event: QDropEvent) -> None:
        """A session opens; anything else joins the library, where it stays in place."""
        dropped = [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]
        if dropped and dropped[0].suffix.lower() in (".json", ".jsonl"):
            self.open_path(dropped[0])
        else:
            self.state.library.add(dropped)
            self.models.tabs.setCurrentWidget(self.models.library_tab)
            self.show_page("Models")

    def closeEvent(self, event: QCloseEvent) -> None:
        tasks = self.findChildren(Task)
        for task in tasks:
            task.cancel()
        self.state.client.close()
        self.conversation.save()
        for task in tasks:
            task.abandon(EXPORT_WAIT_SECONDS if task is self.exporting else CLOSE_WAIT_SECONDS)
        self.preferences.update(geometry=bytes(self.saveGeometry().data()))
        self.preferences.save()
        self.state.warnings.close()
        super().closeEvent(event)

    @property
    def _is_comparing(self) -> bool:
        return PAGES[self.header.tabs.currentIndex()] == "Compare"

    def _show_tab(self, index: int) -> None:
        if index:
            self.pages.setCurrentWidget(getattr(self, PAGES[index].lower()))
            self.state.library.refresh()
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
        self._show_session(Session.of([run]))
        self.chat.selection.choose(self.conversation.session.turns[-1], token)
        self.chat.inspector.setFocus()

    def _show_session(self, session: Session) -> None:
        """A reply that is under way stops, and stays in the history."""
        self.conversation.show(session)
        self.show_chat()

    def _toggle_panels(self) -> None:
        self.show_chat()
        self.preferences.update_view(history=self.keyed["history"].isChecked())
        self.chat.show_settings(self.keyed["settings"].isChecked())

    def _zoom(self, points: int) -> None:
        wanted = self.preferences.now.view.zoom + points
        self.preferences.update_view(zoom=max(SMALLEST_ZOOM, min(wanted, LARGEST_ZOOM)))

    def _update_actions(self) -> None:
        turns = self.conversation.session.turns
        self.keyed["replay"].setEnabled(bool(turns) and not self.conversation.feed.is_busy)
        self.keyed["export"].setEnabled(bool(turns) or self._is_comparing)
        self.status.show_run(turns[-1] if turns else None)

    def _note_export(self, path: Path) -> None:
        self.status.showMessage(f"Exported to {path}", MESSAGE_MS)

    def _tell(self, error: DraftscopeError) -> None:
        if isinstance(page := self.pages.currentWidget(), Page):
            page.notice.show_error(error)
