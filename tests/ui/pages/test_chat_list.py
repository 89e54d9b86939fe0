"""The list of chats, moving between chats during a reply, and each chat's own model."""

import os
import shutil
from pathlib import Path

import pytest
from PySide6.QtCore import QPoint, Qt

from app.protocol.errors import DraftscopeError
from app.runs.journal import Journal
from app.runs.opening import open_session
from app.runs.session import Session
from app.ui.state.desk import Desk
from tests.support import tiny
from tests.support.driving import (
    TIMEOUT_MS,
    agree,
    chat_titles,
    click_chat,
    field,
    press,
    send,
    set_fields,
    wait_until_idle,
)
from tests.support.made_up import made_up_events, made_up_run
from tests.support.running import has_ended


def stored_chat(prompt, changed):
    journal = Journal(Session())
    for event in made_up_events("A reply", prompt=prompt):
        journal.append(event)
    os.utime(journal.path, (changed, changed))
    return journal.path


def choose_from_menu(qtbot, window, title, text):
    history = window.chat.history
    row = history.list.visualRect(history.rows.index(chat_titles(window).index(title), 0))
    history.list.customContextMenuRequested.emit(row.bottomLeft() + QPoint(20, -8))
    [action] = [action for action in history.menu.actions() if action.text() == text]
    assert history.menu.isVisible()
    history.menu.close()
    action.trigger()


def send_to_wait(qtbot, window, text):
    """While another chat's reply is being written."""
    qtbot.keyClicks(window.chat.composer, text)
    qtbot.keyClick(window.chat.composer, Qt.Key.Key_Return)
    qtbot.waitUntil(lambda: window.conversation.chat.is_waiting)


def test_the_context_menu_pins_renames_and_deletes_a_chat_that_is_not_open(qtbot, open_window):
    paths = [stored_chat(name, 1e9 + day * 1e5) for day, name in enumerate(("Old", "Mid", "New"))]
    window = open_window(session=Session.of([made_up_run()]))
    shown = window.conversation.session
    wait_until_idle(qtbot, window)
    choose_from_menu(qtbot, window, "Old", "Pin")
    wait_until_idle(qtbot, window)
    choose_from_menu(qtbot, window, "Mid", "Rename")
    editor = window.chat.history.list.focusWidget()
    qtbot.keyClicks(editor, "<b>p")
    qtbot.keyClick(editor, Qt.Key.Key_Return)
    qtbot.waitUntil(lambda: chat_titles(window) == ["Old", "New", "<b>p"])
    choose_from_menu(qtbot, window, "New", "Delete…")
    assert "“New”" in agree(window)
    assert (window.conversation.session, [p.exists() for p in paths]) == (
        shown,
        [True, True, False],
    )

    window.close()
    window = open_window(session=Session.of([made_up_run()]))
    qtbot.waitUntil(lambda: chat_titles(window) == ["Old", "<b>p"])
    choose_from_menu(qtbot, window, "Old", "Unpin")
    qtbot.waitUntil(lambda: chat_titles(window) == ["<b>p", "Old"])


def test_a_reply_goes_on_while_other_chats_are_read_and_asked(qtbot, open_window, pair):
    other = stored_chat("Another", 1e9)
    window = open_window(*pair)
    conversation, composer = window.conversation, window.chat.composer
    set_fields(window, context=60_000)
    run, first = send(qtbot, window, "First", wait=False), conversation.journal.path
    click_chat(qtbot, window, "Another")
    qtbot.waitUntil(lambda: conversation.journal.path == other)
    assert not window.chat.is_busy
    so_far = len(run.tokens)
    qtbot.waitUntil(lambda: len(run.tokens) > so_far)

    press(qtbot, window, "Ctrl+N")
    set_fields(window, max_tokens=3)
    qtbot.keyClicks(composer, "Second")
    qtbot.keyClick(composer, Qt.Key.Key_Return)
    qtbot.waitUntil(lambda: window.chat.progress.stage.text().startswith("Waiting"))
    second = conversation.journal.path
    click_chat(qtbot, window, "First")
    assert (conversation.session.turns, composer.text()) == ([run], "")
    assert window.chat.card.send_button.accessibleName() == "Stop"
    window.state.desk.save()
    assert Desk.load().set_aside.text == "Second"  # so that a crash would not lose it

    press(qtbot, window, "Esc")
    wait_until_idle(qtbot, window)
    assert open_session(first).runs[0].tokens == run.tokens
    assert [row.mark for row in window.chat.history.rows.rows[:2]] == ["dot", ""]
    assert window.state.desk.now.set_aside.text == ""
    click_chat(qtbot, window, "Second")
    wait_until_idle(qtbot, window)
    assert (conversation.journal.path, conversation.unread) == (second, set())
    assert len(send(qtbot, window, "On").request.messages) == 3


def test_a_message_refused_out_of_view_returns_and_a_deleted_chat_does_not(
    qtbot, open_window, pair, home
):
    window = open_window(*pair)
    set_fields(window, context=60_000)
    send(qtbot, window, "First", wait=False)
    press(qtbot, window, "Ctrl+N")
    set_fields(window, context=20)
    qtbot.keyClicks(window.chat.composer, "Too long for it")
    qtbot.keyClick(window.chat.composer, Qt.Key.Key_Return)
    press(qtbot, window, "Ctrl+N")
    qtbot.waitUntil(lambda: chat_titles(window) == ["Too long for it", "First"])
    choose_from_menu(qtbot, window, "First", "Delete…")
    agree(window)
    wait_until_idle(qtbot, window)
    assert window.chat.notice.message.text().startswith("In the chat “Too long for it”: ")
    assert window.chat.composer.text() == "Too long for it"
    assert (list(home.glob("sessions/*")), chat_titles(window)) == ([], [])


def test_a_refused_message_returns_though_another_waits_in_the_composer(qtbot, open_window, pair):
    window = open_window(*pair)
    set_fields(window, context=60_000)
    send(qtbot, window, "First", wait=False)
    first = window.conversation.journal.path
    for text, context in (("Too long for it", 20), ("Short", 100)):
        press(qtbot, window, "Ctrl+N")
        set_fields(window, context=context, max_tokens=3)
        send_to_wait(qtbot, window, text)
    window.conversation.delete(first)
    wait_until_idle(qtbot, window)
    assert [run.request.prompt for run in window.conversation.session.runs] == ["Short"]
    assert window.chat.composer.text() == "Too long for it"


def test_a_chat_that_waits_keeps_its_settings(qtbot, open_window, pair):
    window = open_window(*pair)
    set_fields(window, context=60_000)
    send(qtbot, window, "First", wait=False)
    press(qtbot, window, "Ctrl+N")
    field(window, "system_prompt").setPlainText("Be brief.")
    set_fields(window, top_k=7)
    send_to_wait(qtbot, window, "Second")
    for title, settings in (("First", ("", 40)), ("Second", ("Be brief.", 7))):
        click_chat(qtbot, window, title)
        now = window.preferences.now
        assert (now.system_prompt, now.options.sampling.top_k) == settings


def test_what_waits_its_turn_outlasts_quitting_once(qtbot, open_window, pair):
    edited = stored_chat("Another", 1e9)
    window = open_window(*pair)
    conversation = window.conversation
    set_fields(window, context=60_000)
    run, first = send(qtbot, window, "First", wait=False), conversation.journal.path
    click_chat(qtbot, window, "Another")
    qtbot.waitUntil(lambda: conversation.journal.path == edited)
    window.chat.messenger.go_on_from_edit(conversation.session.runs[0], "My own words")
    press(qtbot, window, "Ctrl+N")
    send_to_wait(qtbot, window, "Second")
    window.close()
    assert open_session(first).runs[0].text.startswith(run.text)
    assert [run.text for run in open_session(edited).runs] == ["A reply", "My own words"]
    assert open_window().chat.composer.text() == "Second"


def test_a_chat_that_cannot_be_deleted_is_still_saved(qtbot, open_window, pair, monkeypatch):
    def refuse(path, missing_ok):
        raise PermissionError(13, "Permission denied")

    window = open_window(*pair)
    set_fields(window, max_tokens=3)
    send(qtbot, window, "One")
    path = window.conversation.journal.path
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", refuse)
        with pytest.raises(DraftscopeError):
            window.conversation.delete(path)
    send(qtbot, window, "Two")
    assert [run.request.prompt for run in open_session(path).runs] == ["One", "Two"]


def test_a_chat_that_a_crash_cut_short_is_changed_in_its_own_file(qtbot, open_window, pair, home):
    window = open_window(*pair)
    set_fields(window, max_tokens=3)
    for text in ("Secret", "Two"):
        send(qtbot, window, text)
    path = window.conversation.journal.path
    window.close()
    path.write_bytes(path.read_bytes()[:-9])

    window = open_window()
    wait_until_idle(qtbot, window)
    conversation = window.conversation
    conversation.rename(path, "Renamed")
    conversation.delete_message(conversation.session.turns[0])
    assert (list(home.glob("sessions/*")), b"Secret" in path.read_bytes()) == ([path], False)
    assert open_session(path).title == "Renamed"
    conversation.delete(path)
    assert (list(home.glob("sessions/*")), conversation.session.runs) == ([], [])


def test_a_chat_offers_its_own_model_and_an_eject_frees_it(qtbot, open_window, pair, tmp_path):
    own = shutil.copy(tiny.scripted_model(tmp_path / "m.gguf", b":ok"), tmp_path / "own.gguf")
    window = open_window(own)
    status, offer, client = window.status, window.chat.own_model, window.state.client
    send(qtbot, window, "Hi")
    engine = client.pid
    assert status.loaded.text().startswith("own · ")
    assert status.loaded.text().endswith(" MB")
    status.eject_button.click()
    qtbot.waitUntil(lambda: status.loaded.text() == "No model loaded", timeout=TIMEOUT_MS)
    qtbot.waitUntil(lambda: has_ended(engine))

    press(qtbot, window, "Ctrl+N")
    window.preferences.choose_target(str(pair[0]))
    click_chat(qtbot, window, "Hi")
    qtbot.waitUntil(offer.isVisible)
    assert offer.message.text() == "This chat was written by own."
    offer.accept_button.click()
    assert (window.preferences.now.target, offer.isVisible()) == (str(own), False)
    assert send(qtbot, window, "On").text == "ok"

    engine = client.pid
    window.preferences.choose_target(None)
    qtbot.waitUntil(lambda: has_ended(engine), timeout=TIMEOUT_MS)


def test_the_conversation_gets_most_of_a_small_window(qtbot, open_window):
    window = open_window(session=Session.of([made_up_run()]))
    window.resize(1024, 640)
    wait_until_idle(qtbot, window)
    chat = window.chat
    assert chat.history.isVisible()
    assert chat.transcript.width() * chat.transcript.height() > 1024 * 640 / 2
    press(qtbot, window, "Ctrl+Shift+S")
    qtbot.waitUntil(lambda: chat.transcript.width() > 550 and chat.panel.isVisible())
    press(qtbot, window, "Ctrl+Shift+H")
    assert (chat.history.isVisible(), window.width()) == (True, 1024)
