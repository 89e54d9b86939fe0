"""The legend, and what can be done with the selected reply."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QApplication, QWidget

from ....runs.run import Run
from ...state.conversation import Conversation
from ...state.preferences import LivePreferences
from ...state.selection import Selection
from ...state.theme import Theme
from ...transcript.looks import Legend
from ...widgets.basics import button, row


class ReplyBar(QWidget):
    edit_wanted = Signal(object)
    regenerate_wanted = Signal(object)

    def __init__(
        self,
        conversation: Conversation,
        selection: Selection,
        preferences: LivePreferences,
        theme: Theme,
    ) -> None:
        super().__init__()
        self._conversation, self._selection, self._preferences = (
            conversation,
            selection,
            preferences,
        )
        self.legend = Legend(theme)
        self.version_button = button("", self._next_version, "small", "Read the next version")
        self.copy_button = button("Copy", self._copy, "small", "The reply, exactly (Ctrl+Shift+C)")
        self.edit_button = button(
            "Edit", lambda: self.edit_wanted.emit(selection.run), "small", "Its prompt (Ctrl+Up)"
        )
        self.regenerate_button = button(
            "Regenerate", lambda: self.regenerate_wanted.emit(selection.run), "small", "Ctrl+R"
        )
        actions = (self.version_button, self.copy_button, self.edit_button, self.regenerate_button)
        layout = row((self.legend, 1), *actions, spacing=0)
        layout.setContentsMargins(14, 2, 6, 4)
        self.setLayout(layout)
        for signal in (selection.changed, preferences.changed, conversation.engine.busy_changed):
            signal.connect(self._redraw)
        self._redraw()

    @property
    def _versions(self) -> list[Run]:
        session, run = self._conversation.session, self._selection.run
        return session.versions(run) if run and run in session.replies else []

    def _redraw(self) -> None:
        run, versions = self._selection.run, self._versions
        self.legend.show_run(run, self._preferences.now.view.colouring)
        self.copy_button.setEnabled(run is not None)
        for action in (self.version_button, self.edit_button, self.regenerate_button):
            action.setEnabled(bool(versions) and not self._conversation.engine.is_busy)
        self.version_button.setVisible(len(versions) > 1)
        if run and versions:
            self.version_button.setText(f"{versions.index(run) + 1}/{len(versions)} ▸")

    def _copy(self) -> None:
        if self._selection.run:
            QApplication.clipboard().setText(self._selection.run.text)

    def _next_version(self) -> None:
        if (run := self._selection.run) and (versions := self._versions):
            following = versions[(versions.index(run) + 1) % len(versions)]
            self._conversation.switch_to(following)
            self._selection.choose(following)
