"""Drives the window with keys, drops and dialogs, as a user does."""

import time

from PySide6.QtCore import QMimeData, QPoint, QPointF, Qt, QUrl
from PySide6.QtGui import QDropEvent, QKeySequence
from PySide6.QtWidgets import QApplication, QFileDialog, QMessageBox

from app.ui.state.engine import RunFeed
from app.ui.state.task import Task

LEFT = Qt.MouseButton.LeftButton
TIMEOUT_MS = 120_000


def set_fields(window, **values):
    for name, value in values.items():
        field(window, name).setText(str(value))
        field(window, name).editingFinished.emit()


def field(window, name):
    return window.settings.editors[name].widget


def press(qtbot, window, keys):
    qtbot.keySequence(QApplication.focusWidget() or window, QKeySequence(keys))


def wait_until_idle(qtbot, window):
    def idle():
        busy = any(part.is_busy for kind in (Task, RunFeed) for part in window.findChildren(kind))
        return not busy and not window.chat.transcript.is_writing

    qtbot.waitUntil(idle, timeout=TIMEOUT_MS)


def send(qtbot, window, text, wait=True):
    runs = window.conversation.session.runs
    count = len(runs)
    qtbot.keyClicks(window.chat.composer, text)
    qtbot.keyClick(window.chat.composer, Qt.Key.Key_Return)
    if wait:
        wait_until_idle(qtbot, window)
    else:
        qtbot.waitUntil(lambda: len(runs) > count and len(runs[-1].tokens) > 5, timeout=TIMEOUT_MS)
    return runs[-1] if len(runs) > count else None


def click_under(qtbot, window, run, name):
    """Clicks one of the buttons under a message."""
    transcript = window.chat.transcript
    qtbot.waitUntil(lambda: not transcript.is_writing)
    qtbot.mouseClick(transcript.viewport(), LEFT, pos=transcript.action_box(run, name).center())


def buttons_under(window, run):
    return [action.name for action in window.chat.transcript.actions_for(run, "reply")]


def click_chat(qtbot, window, title):
    """Clicks its row in the list of chats."""
    history = window.chat.history
    qtbot.waitUntil(lambda: title in chat_titles(window))
    row = history.list.visualRect(history.rows.index(chat_titles(window).index(title), 0))
    qtbot.mouseClick(history.list.viewport(), LEFT, pos=row.bottomLeft() + QPoint(20, -8))


def chat_titles(window):
    return [row.entry.title for row in window.chat.history.rows.rows if not row.is_recording]


def start_server(qtbot, window):
    """On a free port. Returns its address."""
    window.server.form.port.setText("0")
    window.server.switch.click()
    qtbot.waitUntil(lambda: window.state.server.is_ready, timeout=TIMEOUT_MS)
    return window.state.server.address


def agree(window):
    """Answers Yes to the open question, and returns its text."""
    [box] = [box for box in window.findChildren(QMessageBox) if box.isVisible()]
    question = box.text()
    box.button(QMessageBox.StandardButton.Yes).click()
    return question


def copied_files(*paths):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(str(path)) for path in paths])
    return data


def drop(window, *paths, wait=True):
    """Waits until the files are read."""
    data, keys = copied_files(*paths), Qt.KeyboardModifier.NoModifier
    window.dropEvent(QDropEvent(QPointF(), Qt.DropAction.CopyAction, data, LEFT, keys))
    while wait and window.chat.composer.reader.waiting:
        QApplication.processEvents()
        time.sleep(0.002)


def export(qtbot, window, monkeypatch, path, keys="Ctrl+E"):
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(path), ""))
    press(qtbot, window, keys)
    qtbot.waitUntil(lambda: not window.exporting.is_busy, timeout=TIMEOUT_MS)
    return path.read_bytes()
