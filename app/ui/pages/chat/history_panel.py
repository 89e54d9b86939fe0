"""The stored sessions and the bundled recordings, with search, rename and delete."""

from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QKeySequence, QShortcut
from PySide6.QtWidgets import QFrame, QInputDialog, QLineEdit, QListWidget, QListWidgetItem

from ....protocol.errors import DraftscopeError
from ....protocol.requests import well_formed
from ....runs.history import History, StoredSession, delete_stored
from ....runs.journal import rename_stored
from ....runs.replay import RECORDINGS, recording_path
from ....runs.session import Session
from ...state.conversation import Conversation
from ...state.task import Task
from ...widgets.basics import button, column, confirm, plain_tip, row

WIDTH = 190
PATH = Qt.ItemDataRole.UserRole


class HistoryPanel(QFrame):
    open_wanted = Signal(object)
    failed = Signal(object)

    def __init__(self, conversation: Conversation) -> None:
        super().__init__(objectName="card")
        self.setFixedWidth(WIDTH)
        self._conversation, self._history = conversation, History()
        self._stored: list[StoredSession] = []
        self.search = QLineEdit(placeholderText="Search chats", accessibleName="Search chats")
        self.list = QListWidget(accessibleName="Chats", uniformItemSizes=True)
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.rename_button = button("Rename…", self._rename, "small", "F2")
        self.delete_button = button("Delete…", self._ask_to_delete, "small", "Del")
        actions = row(self.rename_button, self.delete_button, spacing=0)
        self.setLayout(column(self.search, (self.list, 1), actions, spacing=6, margin=8))
        self.task = Task(self)
        self.task.succeeded.connect(self._take)
        self.search.textChanged.connect(self._fill)
        self.list.currentItemChanged.connect(self._update_actions)
        for signal in (self.list.itemClicked, self.list.itemActivated):
            signal.connect(lambda item: self.open_wanted.emit(Path(item.data(PATH))))
        for key, action in (("F2", self.rename_button), ("Del", self.delete_button)):
            shortcut = QShortcut(QKeySequence(key), self.list, action.click)
            shortcut.setContext(Qt.ShortcutContext.WidgetShortcut)
        conversation.task.busy_changed.connect(self._follow_run)
        conversation.replaced.connect(self._fill)
        self.refresh()

    def refresh(self) -> None:
        self.task.start(lambda *_: self._history.list())

    def _follow_run(self, busy: bool) -> None:
        self.setEnabled(not busy)
        if not busy:
            self.refresh()

    def _take(self, stored: list[StoredSession]) -> None:
        self._stored = stored
        self._fill()

    def _fill(self) -> None:
        query, open_path = self.search.text(), self._conversation.journal.path
        entries = [
            (one.title, one.path, f"{one.title}\n{one.changed:%x %H:%M}")
            for one in self._stored
            if one.matches(query)
        ]
        entries += [
            (f"▸ {title}", recording_path(name), "A recording of a real run. It needs no model.")
            for name, title in RECORDINGS.items()
            if not query.strip()
        ]
        self.list.clear()
        for title, path, tip in entries:
            item = QListWidgetItem(title, self.list)
            item.setData(PATH, str(path))
            item.setToolTip(plain_tip(tip))
            if path == open_path:
                self.list.setCurrentItem(item)
        self._update_actions()

    @property
    def _current(self) -> StoredSession | None:
        item = self.list.currentItem()
        return next(
            (one for one in self._stored if item and str(one.path) == item.data(PATH)), None
        )

    def _update_actions(self) -> None:
        for action in (self.rename_button, self.delete_button):
            action.setEnabled(self._current is not None)

    def _rename(self) -> None:
        if not (stored := self._current):
            return
        title, agreed = QInputDialog.getText(self, "Rename", "Title", text=stored.title)
        journal, title = self._conversation.journal, well_formed(title.strip())
        try:
            if agreed and stored.path == journal.path:
                journal.rename(title)
            elif agreed:
                rename_stored(stored.path, title)
        except DraftscopeError as error:
            self.failed.emit(error)
        self.refresh()

    def _ask_to_delete(self) -> None:
        if stored := self._current:
            question = f"Delete the chat “{stored.title}”? This cannot be undone."
            confirm(self, question, lambda: self._delete(stored.path))

    def _delete(self, path: Path) -> None:
        try:
            delete_stored(path)
            if path == self._conversation.journal.path:
                self._conversation.show(Session())
        except DraftscopeError as error:
            self.failed.emit(error)
        self.refresh()
