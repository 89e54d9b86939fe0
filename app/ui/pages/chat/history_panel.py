"""The list of chats and the bundled recordings, with search, pins, renaming and deleting."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import QPoint, Qt, Signal
from PySide6.QtGui import QAction, QCursor
from PySide6.QtWidgets import QAbstractItemView, QFrame, QLineEdit, QListView, QMenu

from ....protocol.errors import reported_to
from ....protocol.requests import well_formed
from ....runs.history import History, StoredSession
from ...state.chat_notes import ChatNotes, set_pinned
from ...state.conversation import Conversation, OpenChat
from ...state.task import Task
from ...state.theme import Theme
from ...widgets.actions import action_button, add_actions
from ...widgets.basics import CENTRE, NO_BAR, Actions, column, confirm, label
from ...widgets.icons import icon, with_icon
from ...widgets.table import AnyIndex
from .history_rows import RECORDED, ChatRow, ChatRowPainter, ChatRows, chat_rows

WIDTH = 204


class HistoryPanel(QFrame):
    open_wanted = Signal(object, str)  # a path, and the text to find in it
    failed = Signal(object)

    def __init__(self, conversation: Conversation, theme: Theme, new_chat: QAction) -> None:
        super().__init__(objectName="chats")
        self.setFixedWidth(WIDTH)
        self._conversation, self._history = conversation, History()
        self._stored: list[StoredSession] = []
        self._pinned: list[str] = []
        self.search = QLineEdit(placeholderText="Search chats", accessibleName="Search chats")
        self.search.addAction(icon("search"), QLineEdit.ActionPosition.LeadingPosition)
        self.no_match = label("No chat has those words.", "muted", alignment=CENTRE, wordWrap=True)
        self.rows = ChatRows(self)
        self._painter = ChatRowPainter(self.rows, theme, self._open_paths)
        self.list = self._make_list()
        slots: Actions = {"pin": self._toggle_pin, "rename": self._rename, "delete": self._delete}
        self.named_actions = add_actions(self.list, slots)
        self.menu = QMenu(self)
        self.menu.addActions(list(self.named_actions.values()))
        new = with_icon(action_button(new_chat), "square-pen", "text")
        parts = new, self.search, self.no_match, (self.list, 1)
        self.setLayout(column(*parts, spacing=6, margin=(8, 7, 9, 4)))

        self.task = Task(self, succeeded=self._take, failed=self.failed)
        self.search.textChanged.connect(self._fill)
        self.search.returnPressed.connect(lambda: self._open(0))
        self.rows.renamed.connect(self._store_title)
        self._painter.closeEditor.connect(self.refresh)
        for signal in (conversation.writing_changed, conversation.replaced):
            signal.connect(self._follow_conversation)
        self.refresh()

    def _make_list(self) -> QListView:
        chats = QListView(accessibleName="Chats", mouseTracking=True)
        chats.setModel(self.rows)
        chats.setItemDelegate(self._painter)
        chats.setHorizontalScrollBarPolicy(NO_BAR)
        chats.setVerticalScrollMode(QAbstractItemView.ScrollMode.ScrollPerPixel)
        chats.setEditTriggers(QAbstractItemView.EditTrigger.NoEditTriggers)
        chats.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        chats.customContextMenuRequested.connect(self._show_menu)
        chats.selectionModel().currentChanged.connect(self._update_actions)
        chats.clicked.connect(self._click)
        chats.activated.connect(lambda index: self._open(index.row()))
        return chats

    def refresh(self) -> None:
        self.task.start(lambda _: (self._history.list(), ChatNotes.load().pinned))

    def _follow_conversation(self) -> None:
        self._fill()
        self.refresh()

    def _open_paths(self) -> list[Path]:
        """The open chat's own file, and the recording or the export that it was read from."""
        source = self._conversation.session.opened_from
        own = self._conversation.journal.path
        return [own] if source is None or own.exists() else [source]

    def _click(self, index: AnyIndex) -> None:
        point = self.list.viewport().mapFromGlobal(QCursor.pos())
        on_button = self._painter.menu_button(self.list.visualRect(index), index).contains(point)
        if on_button and self._current:
            self._show_menu(point)
        else:
            self._open(index.row())

    def _open(self, place: int) -> None:
        if 0 <= place < len(self.rows.rows):
            entry = self.rows.rows[place].entry
            self.open_wanted.emit(entry.path, entry.snippet(self._painter.query)[1])

    def _show_menu(self, point: QPoint) -> None:
        if (index := self.list.indexAt(point)).isValid():
            self.list.setCurrentIndex(index)
        if self._current:
            self.menu.popup(self.list.viewport().mapToGlobal(point))

    def _take(self, found: tuple[list[StoredSession], list[str]]) -> None:
        self._stored, self._pinned = found
        self._fill()

    def _fill(self) -> None:
        if self.list.state() == QAbstractItemView.State.EditingState:
            return  # a reset would close the editor, which refreshes when it is done
        query = self._painter.query = self.search.text().strip()
        being_written = {chat.journal.path: chat for chat in self._conversation.being_written}
        stored_paths = {entry.path for entry in self._stored}
        waiting = [_unstored(c) for path, c in being_written.items() if path not in stored_paths]
        entries = [entry for entry in (*waiting, *self._stored) if entry.matches(query)]
        entries += [] if query else RECORDED
        # The keys and the menu act on the open chat, unless the user is pointing at another.
        is_in_use = self.list.hasFocus() or self.menu.isVisible()
        current = [self._current.entry.path] if is_in_use and self._current else self._open_paths()
        scrolled = self.list.verticalScrollBar().value()
        rows = chat_rows(entries, self._pinned, being_written, self._conversation.unread)
        self.rows.replace(rows)
        place = next((at for at, chat in enumerate(rows) if chat.entry.path in current), -1)
        self.list.setCurrentIndex(self.rows.index(place, 0))
        self.list.doItemsLayout()
        self.list.verticalScrollBar().setValue(scrolled)
        self.no_match.setVisible(not rows)
        self._update_actions()

    @property
    def _current(self) -> ChatRow | None:
        """None for a recording, which cannot be changed."""
        index = self.list.currentIndex()
        chat = self.rows.rows[index.row()] if index.isValid() else None
        return None if chat is None or chat.is_recording else chat

    def _update_actions(self) -> None:
        for action in self.named_actions.values():
            action.setEnabled(self._current is not None)
        is_pinned = self._current and self._current.section == "Pinned"
        self.named_actions["pin"].setText("Unpin" if is_pinned else "Pin")

    def _toggle_pin(self) -> None:
        if chat := self._current:
            self._change(partial(set_pinned, chat.entry.path, chat.section != "Pinned"))

    def _rename(self) -> None:
        self.list.edit(self.list.currentIndex())

    def _store_title(self, chat: ChatRow, title: str) -> None:
        title = well_formed(title.strip())
        self._change(partial(self._conversation.rename, chat.entry.path, title))

    def _delete(self) -> None:
        if chat := self._current:
            question = (
                f"Delete the chat “{chat.entry.title}” and its cached prompts? "
                "This cannot be undone."
            )
            delete = partial(self._conversation.delete, chat.entry.path)
            confirm(self, question, partial(self._change, delete), "Delete")

    def _change(self, action: Callable[[], None]) -> None:
        with reported_to(self.failed.emit):
            action()
        self.refresh()


def _unstored(chat: OpenChat) -> StoredSession:
    """Stands for a new chat whose first message waits for the engine, so that it has no file."""
    return StoredSession(chat.journal.path, stamp=(0, time.time_ns()), opening=chat.title)
