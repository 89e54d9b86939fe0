"""The dialog in which the user rewrites a reply, and may have the target go on from it."""

from PySide6.QtCore import Qt, Signal, SignalInstance
from PySide6.QtGui import QKeySequence, QTextCursor
from PySide6.QtWidgets import QDialog, QPlainTextEdit, QWidget

from ....runs.run import Run
from ...widgets.basics import STRETCH, button, column, confirm, label, row
from ...widgets.icons import with_icon
from .composer import typed_text

PURPOSE = (
    "Change the text, or cut it where the target should go on. The reply as it is now stays, as "
    "another version."
)
NO_REASONING = " The new version has no reasoning."


class ReplyEditor(QDialog):
    saved = Signal(str)
    continued = Signal(str)

    def __init__(self, parent: QWidget, run: Run) -> None:
        super().__init__(parent.window(), windowTitle="Edit the reply")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._is_chat_busy = False
        self.edit = QPlainTextEdit(run.answer, accessibleName="Reply", tabChangesFocus=True)
        self.edit.moveCursor(QTextCursor.MoveOperation.End)
        self.save_button = button("Save", lambda: self._finish(self.saved))
        self.continue_button = button(
            "Save and continue", lambda: self._finish(self.continued), "primary", "Ctrl+Enter"
        )
        with_icon(self.continue_button, "arrow-right").setShortcut(QKeySequence("Ctrl+Return"))
        purpose = label(PURPOSE + (NO_REASONING if run.reasoning else ""), "muted", wordWrap=True)
        footer = row(STRETCH, button("Cancel", self.reject), self.save_button, self.continue_button)
        self.setLayout(column(purpose, (self.edit, 1), footer, spacing=10, margin=14))
        self.resize(parent.window().size() * 0.7)
        self.edit.textChanged.connect(self._enable_buttons)
        self._enable_buttons()

    def reject(self) -> None:
        """Esc is also the key that stops a reply, so it must not cost an edit by habit."""
        if self.edit.document().isModified():
            confirm(self, "Discard your changes to the reply?", super().reject, "Discard")
        else:
            super().reject()

    def show_busy(self, busy: bool) -> None:
        """A message that was waiting may start behind the dialog, and then no version can."""
        self._is_chat_busy = busy
        self._enable_buttons()

    def _enable_buttons(self) -> None:
        can_finish = bool(typed_text(self.edit).strip()) and not self._is_chat_busy
        for finishing in (self.save_button, self.continue_button):
            finishing.setEnabled(can_finish)

    def _finish(self, signal: SignalInstance) -> None:
        signal.emit(typed_text(self.edit))
        self.accept()
