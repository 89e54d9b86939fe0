"""The buttons under each message: editing a reply, deleting, and copying."""

from PySide6.QtWidgets import QApplication

from app.runs.baseline import compare
from app.runs.opening import open_session
from app.runs.session import Session
from app.ui.pages.chat.reply_editor import ReplyEditor
from tests.support import tiny
from tests.support.driving import (
    agree,
    buttons_under,
    click_under,
    press,
    send,
    set_fields,
    wait_until_idle,
)
from tests.support.made_up import made_up_run


def open_editor(qtbot, window, run, text):
    click_under(qtbot, window, run, "edit reply")
    [editor] = [editor for editor in window.findChildren(ReplyEditor) if editor.isVisible()]
    assert editor.edit.toPlainText() == run.answer
    editor.edit.selectAll()
    editor.edit.insertPlainText(text)
    return editor


def test_an_edited_reply_is_saved_gone_on_from_and_sent_back(qtbot, open_window, tmp_path):
    window = open_window(tiny.scripted_model(tmp_path / "m.gguf", b":abcdefg"))
    session = window.conversation.session
    set_fields(window, temperature=0, context=100)
    first = send(qtbot, window, "Go")
    open_editor(qtbot, window, first, "Start at d ").continue_button.click()
    wait_until_idle(qtbot, window)
    [continued] = session.turns
    assert (continued.text, continued.generated_text) == ("Start at defg", "efg")
    assert "Start at defg" in window.chat.transcript.toPlainText()
    window.chat.named_actions["baseline"].trigger()
    wait_until_idle(qtbot, window)
    assert compare(continued, continued.rerun).difference is None

    open_editor(qtbot, window, continued, "Only e").save_button.click()
    [saved] = session.turns
    assert not window.chat.named_actions["baseline"].isEnabled()
    assert send(qtbot, window, "On").request.messages[1].content == "Only e"
    click_under(qtbot, window, saved, "continue")
    wait_until_idle(qtbot, window)
    assert [run.text for run in session.turns] == ["Only efg"]

    too_long = "word " * 30 + "x"
    open_editor(qtbot, window, session.turns[0], too_long).continue_button.click()
    wait_until_idle(qtbot, window)
    assert "holds 100" in window.chat.notice.message.text()
    stored = open_session(window.conversation.journal.path)
    texts = [run.text for run in stored.versions(stored.turns[0])]
    assert texts == ["abcdefg", "Start at defg", "Only e", "Only efg", too_long]


def test_a_deleted_message_leaves_the_file_and_the_next_prompt(qtbot, open_window, pair, home):
    window = open_window(*pair)
    session = window.conversation.session
    set_fields(window, max_tokens=3)
    secret = [send(qtbot, window, text) for text in ("One", "Secret", "Three")][1]
    window.chat.selection.choose(secret)
    window.chat.named_actions["delete message"].trigger()
    agree(window)
    wait_until_idle(qtbot, window)
    assert "Secret" not in window.chat.transcript.toPlainText()
    assert "Secret" not in send(qtbot, window, "Four").started.rendered_prompt
    [path] = home.glob("sessions/*")
    assert b"Secret" not in path.read_bytes()
    assert [run.request.prompt for run in open_session(path).turns] == ["One", "Three", "Four"]
    for _ in range(3):
        click_under(qtbot, window, session.turns[-1], "delete message")
        agree(window)
    assert (path.exists(), window.conversation.session.runs) == (False, [])


def test_a_message_copies_itself_and_an_edit_is_not_lost_to_escape(qtbot, open_window):
    window = open_window(session=Session.of([made_up_run("A **reply**", prompt="A prompt")]))
    [run] = window.conversation.session.turns
    assert "continue" not in buttons_under(window, run)
    for name, text in (("copy", "A **reply**"), ("copy prompt", "A prompt")):
        click_under(qtbot, window, run, name)
        assert QApplication.clipboard().text() == text
    editor = open_editor(qtbot, window, run, "Much work")
    editor.reject()
    assert editor.isVisible()
    assert "Discard" in agree(window)
    assert window.conversation.session.runs == [run]


def test_a_notice_goes_with_its_cause_and_offers_the_model_that_it_needs(
    qtbot, open_window, pair, tmp_path
):
    own = tiny.scripted_model(tmp_path / "m.gguf", b":abcdefg")
    window = open_window(own)
    notice = window.chat.notice
    set_fields(window, max_tokens=4, temperature=0, context=20)
    assert send(qtbot, window, "Too long for it") is None
    assert notice.isVisible()
    set_fields(window, context=200)
    assert not notice.isVisible()
    send(qtbot, window, "")
    window.preferences.choose_target(str(pair[0]))
    press(qtbot, window, "Ctrl+G")
    notice.buttons["Use that model"].click()
    wait_until_idle(qtbot, window)
    assert window.conversation.session.turns[0].text == "abcdefg"


def test_a_half_edited_message_is_kept_when_its_chat_is_left(qtbot, open_window):
    for typed, kept in (("", "Unsent"), (", changed", "Unsent\n\nA prompt, changed")):
        window = open_window(session=Session.of([made_up_run(prompt="A prompt")]))
        chat = window.chat
        chat.composer.setPlainText("Unsent")
        click_under(qtbot, window, window.conversation.session.turns[0], "edit")
        qtbot.keyClicks(chat.composer, typed)
        press(qtbot, window, "Ctrl+N")
        assert (chat.composer.text(), chat.card.edit_banner.isVisible()) == (kept, False)


def test_a_stored_message_is_not_handed_back_when_its_reply_cannot_go_on(qtbot, open_window, pair):
    window = open_window(*pair)
    set_fields(window, context=60)
    send(qtbot, window, "Go")
    window.chat.notice.buttons["Double the context"].click()
    window.chat.stop()
    wait_until_idle(qtbot, window)
    assert window.chat.composer.text() == ""


def test_an_edit_is_not_saved_into_a_reply_that_starts_behind_it(qtbot, open_window, pair):
    window = open_window(*pair)
    set_fields(window, max_tokens=3)
    first = send(qtbot, window, "Go")
    editor = open_editor(qtbot, window, first, "Mine")
    window.chat.messenger.regenerate(first)
    assert (editor.save_button.isEnabled(), editor.continue_button.isEnabled()) == (False, False)
    wait_until_idle(qtbot, window)
    editor.save_button.click()
    runs = open_session(window.conversation.journal.path).runs
    assert [run.prefill for run in runs] == ["", "", "Mine"]
