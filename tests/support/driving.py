"""Using the window as a person does."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeySequence
from PySide6.QtWidgets import QApplication

LEFT = Qt.MouseButton.LeftButton
PATIENCE_MS = 120_000


def set_fields(window, **values):
    for name, value in values.items():
        field = window.chat.drawer.fields[name]
        field.setValue(value) if hasattr(field, "setValue") else field.setText(str(value))


def press(qtbot, window, keys):
    qtbot.keySequence(QApplication.focusWidget() or window, QKeySequence(keys))


def wait_until_idle(qtbot, window):
    def idle():
        tasks = (window.opening, window.exporting, window.chat.history.task, window.library.task)
        busy = window.engine.is_busy or any(task.is_busy for task in tasks)
        return not busy and not window.chat.transcript.is_writing

    qtbot.waitUntil(idle, timeout=PATIENCE_MS)


def send(qtbot, window, text, wait=True):
    runs = window.conversation.session.runs
    count = len(runs)
    qtbot.keyClicks(window.chat.composer, text)
    qtbot.keyClick(window.chat.composer, Qt.Key.Key_Return)
    if wait:
        wait_until_idle(qtbot, window)
    else:
        qtbot.waitUntil(lambda: len(runs) > count and len(runs[-1].tokens) > 5, timeout=PATIENCE_MS)
    return runs[-1] if len(runs) > count else None
