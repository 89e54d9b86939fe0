"""What makes the chat one to keep open: files, continuing, finding, and coming back to it."""

import io
import math
import shutil
import signal
import subprocess
import sys

import pytest
from PIL import Image
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QWheelEvent
from PySide6.QtWidgets import QApplication

from app.runs.colours import LIGHT
from app.runs.journal import Journal
from app.runs.session import Session
from app.ui.pages.chat.diff_view import DiffView
from app.ui.transcript.looks import WASHES
from tests.support import tiny
from tests.support.driving import (
    LEFT,
    buttons_under,
    chat_titles,
    click_under,
    drop,
    export,
    field,
    press,
    send,
    set_fields,
    wait_until_idle,
)
from tests.support.made_up import made_up_events, made_up_run
from tests.support.running import ROOT, ids

TINT = bytes.fromhex(LIGHT.tint(LIGHT.accepted, WASHES["solid"].strength)[1:])
TYPE_AND_DIE = """
import os, signal
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication
from app.ui.shell.window import Launch, Window
from app.ui.state.desk import Desk
application, window = QApplication([]), Window(Launch())
window.show()
QTest.keyClicks(window.chat.composer, "Half typed")
while Desk.load().unsent.text != "Half typed":
    QTest.qWait(20)
os.kill(os.getpid(), signal.SIGKILL)
"""


def colours_in(image):
    return {f"#{bytes(colour).hex()}" for _, colour in image.convert("RGB").getcolors(10**7)}


def has_tint(image):
    return any(math.dist(TINT, bytes.fromhex(colour[1:])) < 3 for colour in colours_in(image))


def is_coloured(transcript):
    window = transcript.window()  # which has the background
    area = transcript.rect().translated(transcript.mapTo(window, transcript.rect().topLeft()))
    return has_tint(Image.fromqpixmap(window.grab(area)))


def test_a_cut_reply_is_continued_and_a_whole_one_is_not(qtbot, open_window, tmp_path):
    window = open_window(tiny.scripted_model(tmp_path / "m.gguf", b":abcdefg"))
    set_fields(window, max_tokens=4, temperature=0)
    cut = send(qtbot, window, "Go")
    set_fields(window, max_tokens="")
    click_under(qtbot, window, cut, "continue")
    wait_until_idle(qtbot, window)
    assert window.chat.transcript.toPlainText().count("abcdefg") == 1
    assert "continue" not in buttons_under(window, window.conversation.session.turns[0])
    assert send(qtbot, window, "On").started.request.messages[1].content == "abcdefg"


def test_more_context_continues_the_reply_that_filled_it(qtbot, open_window, pair):
    window = open_window(*pair)
    set_fields(window, context=60)
    cut = send(qtbot, window, "Go")
    qtbot.mouseClick(window.chat.notice.buttons["Double the context"], LEFT)
    wait_until_idle(qtbot, window)
    [run] = window.conversation.session.turns
    assert (ids(run)[: len(cut.tokens)], run.context_used) == (ids(cut), 120)


@pytest.mark.posix
def test_a_dropped_file_is_sent_kept_in_an_edit_and_shown_as_a_diff(qtbot, open_window, tmp_path):
    pieces = ["```py\n", "one = 1\n", "three = 2\n", "```"]
    window = open_window(tiny.reciting_model(tmp_path / "m.gguf", pieces))
    chat = window.chat
    (tmp_path / "<b>&.json").write_text("one = 1\ntwo = 2\n", "utf-16", newline="\r\n")
    (tmp_path / "photo.png").write_bytes(b"\x89PNG\0\0")
    drop(window, tmp_path / "photo.png", tmp_path / "<b>&.json")
    assert "photo.png is damaged" in chat.notice.message.text()
    run = send(qtbot, window, "Rename it")
    assert run.request.prompt == "<b>&.json:\n```json\none = 1\ntwo = 2\n```\n\nRename it"
    assert "Attached: <b>&.json, 2 lines\nRename it" in chat.transcript.toPlainText()
    assert (chat.card.attached.isHidden(), chat_titles(window)) == (True, ["Rename it"])

    click_under(qtbot, window, run, "diff")
    diff = window.findChild(DiffView)
    assert diff.summary.text() == "1 line added, 1 removed."
    assert diff.text.toPlainText().endswith("1   one = 1\n2 - two = 2\n2 + three = 2")
    diff.close()
    chat.messenger.edit(run)
    assert (chat.composer.text(), len(chat.composer.files)) == ("Rename it", 1)
    chat.card.attached.chips[0].remove_button.click()
    assert chat.composer.files == ()


def test_a_code_block_names_its_language_and_copies_itself(qtbot, open_window):
    code = "def f():\n\n    return '**'\n"
    listed = "".join(f"   {line}" if line.strip() else line for line in code.splitlines(True))
    text = f"```\nfirst\n```\n\n1. So:\n\n   ```Python\n{listed}   ```\n"
    window = open_window(session=Session.of([made_up_run(text)]))
    wait_until_idle(qtbot, window)
    transcript = window.chat.transcript
    assert "text\nfirst\nSo:\nPython\n" in transcript.toPlainText()
    copies = []
    for frame in transcript.scene().code_frames():
        qtbot.mouseClick(transcript.viewport(), LEFT, pos=frame.button.center().toPoint())
        copies.append(QApplication.clipboard().text())
    assert copies == ["first\n", code]
    QApplication.clipboard().clear()
    press(qtbot, window, "Ctrl+Shift+K")
    assert QApplication.clipboard().text() == code


def test_a_draft_that_was_left_out_can_be_forced(qtbot, open_window, pair, tmp_path):
    useless = tiny.random_model(tmp_path / "d.gguf", width=512, noise=9)
    window = open_window(pair[0], useless)
    window.preferences.update_view(speed=True)
    set_fields(window, max_tokens=150)
    first = send(qtbot, window, "Hi")
    click_under(qtbot, window, first, "draft anyway")
    wait_until_idle(qtbot, window)
    [forced] = window.conversation.session.turns
    assert ids(forced) == ids(first)
    assert forced.guesses_by_drafter["model"] > 2 * len(forced.rounds)
    accepted = window.chat.panel.verdict.figures["accepted"].text()
    assert f"often wrong: {accepted} were accepted" in window.chat.panel.explanation.text()
    assert "draft anyway" not in buttons_under(window, forced)


def test_escape_ends_an_edit_and_no_notice_hides_one(qtbot, open_window, pair):
    window = open_window(*pair)
    set_fields(window, max_tokens=3)
    first, chat = send(qtbot, window, "One"), window.chat
    press(qtbot, window, "Ctrl+Up")
    chat.notice.tell("Something else")
    chat.notice.hide()
    assert chat.card.edit_banner.isVisible()
    press(qtbot, window, "Esc")
    assert (chat.card.edit_banner.isVisible(), chat.composer.text()) == (False, "")
    assert [first, send(qtbot, window, "Two")] == window.conversation.session.turns


def test_reading_mode_and_closed_panels_outlast_a_restart(qtbot, open_window):
    window = open_window(session=Session.of([made_up_run()]))
    window.preferences.update_view(speed=True, inspector=True)
    assert is_coloured(window.chat.transcript)
    for keys in ("Ctrl+D", "Ctrl+Shift+H", "Ctrl+Shift+S"):
        press(qtbot, window, keys)
    window.chat.inspector.dismissed.emit()
    window.close()
    window = open_window(session=Session.of([made_up_run()]))
    chat = window.chat
    assert not is_coloured(chat.transcript)
    press(qtbot, window, "Ctrl+D")
    assert is_coloured(chat.transcript)
    assert not any(panel.isVisible() for panel in (chat.history, chat.panel, chat.inspector))


def test_a_search_shows_the_match_and_jumps_to_it(qtbot, open_window):
    journal, filler = Journal(Session()), "Some words.\n\n" * 300
    for text in (f"{filler}The Needle lies here.\n\n{filler}needle\n\n{filler}", "Another version"):
        for event in made_up_events(text):
            journal.append(event)
    window = open_window()
    window.show_chat()
    chat = window.chat
    wait_until_idle(qtbot, window)
    press(qtbot, window, "Ctrl+Shift+F")
    qtbot.keyClicks(chat.history.search, "needle")
    [found] = chat.history.rows.rows
    assert found.entry.snippet("needle")[:2] == ("The ", "Needle")
    assert found.section in ("Today", "Yesterday")
    press(qtbot, window, "Return")
    wait_until_idle(qtbot, window)
    for index, count in enumerate(("1 of 2", "2 of 2")):
        assert chat.find_bar.count.text() == count
        place = chat.transcript.cursorRect(chat.find_bar.matches[index])
        assert chat.transcript.viewport().rect().contains(place)
        press(qtbot, window, "F3")
    press(qtbot, window, "Esc")
    assert (chat.find_bar.isVisible(), chat.composer.hasFocus()) == (False, True)
    press(qtbot, window, "Ctrl+F")
    qtbot.keyClicks(chat.find_bar.words, "haystack")
    assert chat.find_bar.count.text() == "No match"


@pytest.mark.posix
def test_the_last_chat_and_unsent_text_come_back_after_a_crash(qtbot, open_window, pair, home):
    window = open_window(*pair)
    set_fields(window, max_tokens=3)
    first = send(qtbot, window, "One")
    drop(window, ROOT / "LICENSE")
    window.close()
    died = subprocess.run([sys.executable, "-c", TYPE_AND_DIE], cwd=ROOT)
    assert died.returncode == -signal.SIGKILL
    window = open_window()
    wait_until_idle(qtbot, window)
    composer, [run] = window.chat.composer, window.conversation.session.turns
    assert (run.text, composer.text(), composer.files[0].name) == (
        first.text,
        "Half typed",
        "LICENSE",
    )
    window.close()
    shutil.rmtree(home / "sessions")
    window = open_window(prompt="Hi")
    qtbot.waitUntil(lambda: bool(window.conversation.session.runs), timeout=60_000)
    assert window.chat.composer.text() == "Half typed"


def test_typing_reaches_the_composer_from_anywhere_in_the_chat(qtbot, open_window):
    window = open_window(session=Session.of([made_up_run()]))
    assert window.chat.composer.hasFocus()
    window.chat.transcript.setFocus()
    for letter in "Hi":
        qtbot.keyClick(QApplication.focusWidget(), letter)
    assert window.chat.composer.text() == "Hi"


def test_the_wheel_changes_no_setting(open_window):
    window = open_window()
    box, keys = field(window, "speculation"), Qt.KeyboardModifier.NoModifier
    turn = QPoint(), QPoint(0, -120), Qt.MouseButton.NoButton, keys, Qt.ScrollPhase.NoScrollPhase
    QApplication.sendEvent(box, QWheelEvent(QPointF(5, 5), QPointF(5, 5), *turn, False))
    assert window.preferences.now.options.speculation == "auto"


def test_a_model_paired_with_itself_is_warned_of(qtbot, open_window, pair):
    verdict = open_window(pair[0], pair[0]).chat.pair_bar.verdict
    qtbot.waitUntil(lambda: verdict.words == "Same model")


def test_the_coloured_text_exports_as_a_picture(qtbot, open_window, tmp_path, monkeypatch):
    heights = []
    for lines in (5, 105):
        window = open_window(session=Session.of([made_up_run("Some words.\n" * lines)]))
        content = export(qtbot, window, monkeypatch, tmp_path / f"{lines}.png", "Ctrl+Shift+E")
        image = Image.open(io.BytesIO(content))
        assert has_tint(image)
        heights.append(image.height)
    assert heights[1] - heights[0] > 100 * 2 * window.fontMetrics().height()
