"""The main window: its header, pages and keys."""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import QByteArray, QTimer
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QIcon, QKeySequence, QShortcut
from PySide6.QtWidgets import QFileDialog, QMainWindow, QStackedWidget

from ..core import paths
from ..core.errors import DraftscopeError, EngineDiedError
from ..core.files import write_bytes
from ..services import starter
from ..services.launch import Launch
from ..services.settings import load_settings
from ..sessions.export_json import to_json
from ..sessions.opening import open_session
from ..sessions.session import Session
from .chat.conversation import Conversation
from .chat.page import ChatPage
from .header import Header
from .models.page import ModelsPage
from .models.shelf import Shelf
from .preferences import Preferences
from .status import Status
from .task import Task
from .theme import Theme
from .welcome import Welcome
from .widgets import button, column, framed

MESSAGE_MS = 6000
CLOSE_WAIT_SECONDS = 1.0


class Window(QMainWindow):
    def __init__(self, launch: Launch) -> None:
        super().__init__()
        self.setWindowTitle("Draftscope")
        self.setWindowIcon(QIcon(str(paths.resource("icons/draftscope.svg"))))
        self.preferences = Preferences(load_settings(), self)
        self._choose_models(launch)
        self.theme = Theme(self.preferences.now.theme, self)
        self.conversation = Conversation(self)
        self.welcome = Welcome(self.preferences, self.theme)
        self.chat = ChatPage(self.conversation, self.preferences, self.theme)
        self.shelf = Shelf(self)
        self.models = ModelsPage(self.shelf, self.preferences)
        self.status = Status()
        self.pages = QStackedWidget()
        self._opening = Task(self)
        self._lay_out()
        self._connect()
        self._add_keys()
        if launch.session:
            self.conversation.show(launch.session)
        if launch.session or launch.prompt or self.preferences.setup:
            self.show_chat()
        if prompt := launch.prompt:
            QTimer.singleShot(0, self, lambda: self.chat.send_text(prompt))
        self._update_actions()
        self.shelf.refresh()

    def _choose_models(self, launch: Launch) -> None:
        if launch.target:
            self.preferences.update(target=str(launch.target), draft=None)
        elif not self.preferences.now.target and not starter.missing_models():
            self.preferences.update(target=str(starter.TARGET.path), draft=str(starter.DRAFT.path))
        if launch.draft:
            self.preferences.update(draft=str(launch.draft))

    def _lay_out(self) -> None:
        self.new_button = button("New chat", self.new_chat, "flat", "Ctrl+N")
        self.open_button = button("Open…", self.ask_to_open, "flat", "Open a session (Ctrl+O)")
        self.export_button = button(
            "Export…", self.ask_to_export, "flat", "Export this session (Ctrl+E)"
        )
        self.settings_button = button("Settings", self._toggle_drawer, "flat", "Ctrl+,")
        self.settings_button.setCheckable(True)
        actions = [self.new_button, self.open_button, self.export_button, self.settings_button]
        self.header = Header(self.windowIcon(), actions)
        for page in (self.welcome, self.chat, self.models):
            self.pages.addWidget(page)
        self.setCentralWidget(framed(column(self.header, (self.pages, 1), spacing=0), "bare"))
        self.setAcceptDrops(True)
        self.setStatusBar(self.status)
        self.resize(1240, 700)
        self.restoreGeometry(QByteArray(self.preferences.now.geometry))

    def _connect(self) -> None:
        conversation = self.conversation
        self.preferences.changed.connect(lambda: self.theme.choose(self.preferences.now.theme))
        self.preferences.save_failed.connect(self.chat.notice.tell)
        self.header.tabs.currentChanged.connect(self._show_tab)
        self.shelf.changed.connect(self._show_library)
        self.models.pair_ready.connect(self.show_chat)
        self.welcome.pair_ready.connect(self.shelf.refresh)
        self.welcome.pair_ready.connect(self.show_chat)
        self.welcome.own_models_wanted.connect(self.show_models)
        self.welcome.session_wanted.connect(self.ask_to_open)
        conversation.loaded.connect(self.status.show_engine)
        conversation.run_changed.connect(self.status.show_run)
        conversation.failed.connect(self._note_failure)
        for signal in (
            conversation.replaced,
            conversation.run_started,
            conversation.task.busy_changed,
        ):
            signal.connect(self._update_actions)
        self._opening.succeeded.connect(self._show_session)
        self._opening.failed.connect(self._tell)

    def _add_keys(self) -> None:
        keys: dict[str, Callable[[], object]] = {
            "Esc": self.chat.stop,
            "Ctrl+1": lambda: self.header.tabs.setCurrentIndex(0),
            "Ctrl+2": self.show_models,
            "Ctrl+N": self.new_button.click,
            "Ctrl+O": self.open_button.click,
            "Ctrl+E": self.export_button.click,
            "Ctrl+,": self.settings_button.click,
            "Ctrl+B": self.chat.panel.compare_button.click,
            "Ctrl+Q": self.close,
            "F11": lambda: self.showNormal() if self.isFullScreen() else self.showFullScreen(),
        }
        for key, action in keys.items():
            QShortcut(QKeySequence(key), self).activated.connect(action)

    def show_chat(self) -> None:
        self.header.tabs.setCurrentIndex(0)
        self.pages.setCurrentWidget(self.chat)
        self.chat.composer.setFocus()

    def show_models(self) -> None:
        self.header.tabs.setCurrentIndex(1)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        event.setAccepted(any(url.isLocalFile() for url in event.mimeData().urls()))

    def dropEvent(self, event: QDropEvent) -> None:
        """A session opens; anything else joins the library, where it stays in place."""
        dropped = [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]
        if dropped and dropped[0].suffix.lower() in (".json", ".jsonl"):
            self._opening.start(lambda *_: open_session(dropped[0]))
        else:
            self.shelf.add(dropped)
            self.models.tabs.setCurrentWidget(self.models.library)
            self.show_models()

    def _show_tab(self, index: int) -> None:
        if index == 1:
            self.pages.setCurrentWidget(self.models)
            self.shelf.refresh()
        elif self.preferences.setup or self.conversation.session.runs:
            self.show_chat()
        else:
            self.pages.setCurrentWidget(self.welcome)

    def _show_library(self) -> None:
        entries = self.shelf.entries
        self.chat.pair_bar.offer({entry.path: entry.name for entry in entries if entry.usable})
        self.welcome.show_library(entries)

    def new_chat(self) -> None:
        self._show_session(Session())

    def ask_to_open(self) -> None:
        folder, filters = str(paths.sessions_folder()), "Sessions (*.jsonl *.json)"
        if name := QFileDialog.getOpenFileName(self, "Open a session", folder, filters)[0]:
            self._opening.start(lambda *_: open_session(Path(name)))

    def ask_to_export(self) -> None:
        suggested = f"draftscope-{self.conversation.journal.path.stem}.json"
        if name := QFileDialog.getSaveFileName(self, "Export", suggested, "JSON (*.json)")[0]:
            try:
                write_bytes(Path(name), to_json(self.conversation.session))
                self.status.showMessage(f"Exported to {name}", MESSAGE_MS)
            except DraftscopeError as error:
                self._tell(error)

    def closeEvent(self, event: QCloseEvent) -> None:
        self.conversation.close()
        for task in self.findChildren(Task):
            task.abandon(CLOSE_WAIT_SECONDS)
        self.preferences.update(geometry=bytes(self.saveGeometry().data()))
        self.preferences.save()
        super().closeEvent(event)

    def _show_session(self, session: Session) -> None:
        if not self.conversation.is_busy:
            self.conversation.show(session)
            self.show_chat()

    def _toggle_drawer(self) -> None:
        self.show_chat()
        self.chat.drawer.setVisible(self.settings_button.isChecked())

    def _update_actions(self) -> None:
        idle, runs = not self.conversation.is_busy, self.conversation.session.runs
        self.new_button.setEnabled(idle)
        self.open_button.setEnabled(idle)
        self.export_button.setEnabled(bool(runs))
        self.status.show_run(runs[-1] if runs else None)

    def _note_failure(self, error: DraftscopeError) -> None:
        if isinstance(error, EngineDiedError):
            self.status.show_engine(None)

    def _tell(self, error: DraftscopeError) -> None:
        for page in (self.welcome, self.chat, self.models):
            if page is self.pages.currentWidget():
                page.notice.tell(str(error))
