import re
import signal

import psutil
import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFileDialog

from app.protocol.requests import Message
from app.protocol.settings import DEFAULT_CONTEXT
from app.runs import charts
from app.runs.opening import open_session
from app.runs.session import Session
from tests.support import tiny
from tests.support.driving import (
    LEFT,
    TIMEOUT_MS,
    click_under,
    field,
    press,
    send,
    set_fields,
    wait_until_idle,
)
from tests.support.made_up import made_up_run
from tests.support.running import ROOT


def test_edit_and_regenerate_keep_every_version(qtbot, open_window, pair):
    window = open_window(*pair)
    set_fields(window, max_tokens=6)
    first, second = send(qtbot, window, "One"), send(qtbot, window, "Two")
    session = window.conversation.session
    press(qtbot, window, "Ctrl+R")
    wait_until_idle(qtbot, window)
    assert session.turns == [first, session.runs[2]]
    assert session.runs[2].request.messages == second.request.messages

    window.chat.composer.setPlainText("half typed")
    press(qtbot, window, "Alt+Up")
    press(qtbot, window, "Ctrl+Up")
    window.chat.composer.selectAll()
    edited = send(qtbot, window, "Uno")
    assert (session.turns, len(edited.request.messages)) == ([edited], 1)
    assert window.chat.composer.text() == "half typed"
    assert "Two" not in window.chat.transcript.toPlainText()
    click_under(qtbot, window, edited, "earlier version")
    wait_until_idle(qtbot, window)
    assert "Two" in window.chat.transcript.toPlainText()
    assert len(open_session(window.conversation.journal.path).replies) == 4


@pytest.mark.parametrize("way", ["Double the context", "Leave out the oldest messages"])
def test_a_full_context_offers_a_choice(qtbot, open_window, tmp_path, way):
    window = open_window(tiny.scripted_model(tmp_path / "m.gguf", b":ok"))
    set_fields(window, context=60)
    send(qtbot, window, "A first message")
    assert 0 < window.status.meter.value() < window.status.meter.maximum()
    assert send(qtbot, window, "And a second one") is None
    qtbot.mouseClick(window.chat.notice.buttons[way], LEFT)
    wait_until_idle(qtbot, window)
    _, run = window.conversation.session.turns
    expected = (3, 120) if way.startswith("Double") else (1, 60)
    assert (len(run.request.messages), run.started.engine.target.context) == expected
    assert field(window, "context").value() == expected[1]
    assert window.chat.composer.text() == ""


@pytest.mark.parametrize("prompt", ["Go", "a" * 2100], ids=["reply", "prompt"])
def test_the_context_that_the_engine_chose_is_the_one_doubled(qtbot, open_window, pair, prompt):
    window = open_window(pair[0])
    window.chat.composer.setPlainText(prompt)
    send(qtbot, window, "")
    chosen = window.state.client.loaded.target.context
    assert chosen != DEFAULT_CONTEXT
    set_fields(window, max_tokens=3)
    qtbot.mouseClick(window.chat.notice.buttons["Double the context"], LEFT)
    wait_until_idle(qtbot, window)
    assert window.conversation.session.turns[-1].started.engine.target.context == 2 * chosen


def test_a_session_replays_with_no_model(qtbot, open_window):
    window = open_window(session=Session.of([made_up_run("word " * 12, draft_ms=3, verify_ms=50)]))
    press(qtbot, window, "Ctrl+P")
    assert window.chat.transcript.toPlainText().count("word") == 1
    qtbot.waitUntil(lambda: not window.chat.player.is_playing)
    assert window.chat.transcript.toPlainText().count("word") == 12
    assert window.state.client.pid is None


def test_a_head_file_is_offered_for_its_own_target(qtbot, open_window, home, pair):
    target, head = tiny.model_with_head(home / "models", "gemma4")
    window = open_window(target)
    wait_until_idle(qtbot, window)
    pickers = window.chat.pair_bar.draft, window.compare.lanes[0].draft
    assert [picker.itemText(1) for picker in pickers] == [head.stem] * 2
    pickers[0].setCurrentIndex(1)
    pickers[0].activated.emit(1)
    qtbot.waitUntil(lambda: window.chat.pair_bar.verdict.words == "Its own head")
    set_fields(window, max_tokens=20, draft_tokens=2)
    run = send(qtbot, window, "Hi")
    assert "head" in {guess.drafter for round_ in run.rounds for guess in round_.guesses}
    window.preferences.choose_draft(None)
    window.preferences.choose_target(str(pair[0]))
    assert [picker.findText(head.stem) for picker in pickers] == [-1, -1]


def test_escape_stops_a_run_and_the_chat_goes_on(qtbot, open_window, pair):
    window = open_window(*pair)
    set_fields(window, context=60_000)
    run = send(qtbot, window, "Go", wait=False)
    assert window.chat.card.send_button.accessibleName() == "Stop"
    qtbot.keyClick(window, Qt.Key.Key_Escape)
    wait_until_idle(qtbot, window)
    assert run.finish_reason == "cancelled"
    set_fields(window, max_tokens=3)
    assert [m.content for m in send(qtbot, window, "On").started.request.messages] == [
        "Go",
        run.text,
        "On",
    ]


@pytest.mark.parametrize("mid_run", [True, False])
@pytest.mark.posix
def test_the_transcript_survives_the_engine_and_a_reload_is_offered(
    qtbot, open_window, pair, mid_run
):
    window = open_window(*pair)
    set_fields(window, context=60_000, max_tokens="" if mid_run else 9)
    run = send(qtbot, window, "Go", wait=not mid_run)
    psutil.Process(window.state.client.pid).send_signal(signal.SIGSEGV)
    notice = window.chat.notice
    qtbot.waitUntil(lambda: bool(notice.buttons), timeout=TIMEOUT_MS)
    assert "SIGSEGV" in notice.message.text()
    assert open_session(window.conversation.journal.path).runs[0].tokens == run.tokens
    assert any(span.part == "reply" for span in window.chat.transcript.spans)
    qtbot.mouseClick(notice.buttons["Reload the models"], LEFT)
    wait_until_idle(qtbot, window)
    assert "thread" in window.status.placement.text()
    set_fields(window, max_tokens=3)
    assert send(qtbot, window, "Again").finish_reason == "length"


def test_a_refused_prompt_stays_in_the_composer(qtbot, open_window, pair):
    window = open_window(*pair)
    set_fields(window, context=20)
    assert send(qtbot, window, "Too long for it") is None
    assert "holds 20" in window.chat.notice.message.text()
    assert window.chat.composer.text() == "Too long for it"
    assert not window.chat.composer.isReadOnly()


def test_a_bad_pair_is_explained_as_it_is_picked(qtbot, open_window, pair, tmp_path, monkeypatch):
    window, broken = open_window(*pair), tmp_path / "page.gguf"
    bar = window.chat.pair_bar
    qtbot.waitUntil(lambda: bar.verdict.words == "Compatible")
    broken.write_text("<!DOCTYPE html>")
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(broken), ""))
    qtbot.keyClick(bar.draft, Qt.Key.Key_End)
    qtbot.waitUntil(lambda: "web page" in window.chat.notice.message.text())
    assert window.state.client.pid is None
    qtbot.keyClick(bar.draft, Qt.Key.Key_Home)
    qtbot.waitUntil(window.chat.notice.isHidden)


def test_no_speed_up_is_claimed_without_a_baseline(open_window):
    session = open_session(ROOT / "tests/fixtures/v1/session.jsonl")
    session.runs[0].rerun = None
    window = open_window(session=session)
    window.preferences.update_view(speed=True)
    panel = window.chat.panel
    assert panel.verdict.headline.text().endswith("tokens/s")
    assert not panel.views[charts.speed_chart].chart.series[1].ys


def test_a_notice_s_button_does_not_outlive_its_chat(qtbot, open_window, tmp_path):
    window = open_window(tiny.scripted_model(tmp_path / "m.gguf", b":ok"))
    set_fields(window, context=60)
    send(qtbot, window, "A first message")
    send(qtbot, window, "And a second one")
    stale = window.chat.notice.buttons["Double the context"]
    press(qtbot, window, "Ctrl+N")
    assert window.chat.notice.isHidden()
    stale.click()
    wait_until_idle(qtbot, window)
    assert (window.conversation.session.runs, window.chat.composer.isReadOnly()) == ([], False)
    window.chat.composer.clear()
    assert send(qtbot, window, "Afresh").text == "ok"


def test_the_target_alone_reruns_as_the_reply_was_placed(qtbot, open_window, pair):
    window = open_window(*pair)
    set_fields(window, threads=1, max_tokens=9)
    first = send(qtbot, window, "One")
    set_fields(window, threads=2)
    assert send(qtbot, window, "Two").started.engine.target.threads == 2
    press(qtbot, window, "Alt+Up")
    press(qtbot, window, "Ctrl+B")
    wait_until_idle(qtbot, window)
    assert (first.rerun.started.engine.target.threads, first.baseline.source) == (1, "rerun")


def test_reasoning_is_folded_switched_and_sent_back_apart(qtbot, open_window, tmp_path, pair):
    pieces = [("[THINK]", "control"), "So.", ("[/THINK]", "control"), "Yes"]
    template = tiny.CHATML + "{% if enable_thinking is false %}!{% endif %}"
    window = open_window(tiny.reciting_model(tmp_path / "m.gguf", pieces, template=template))
    window.preferences.update_view(speed=True)
    send(qtbot, window, "One")
    assert re.search("Reasoned for .* s\nYes", window.chat.transcript.toPlainText())
    assert re.match(
        "Reasoning: 3 tokens.*\nAnswer: 2 tokens", window.chat.panel.verdict.parts.text()
    )
    switch = window.chat.card.reasoning_switch
    assert switch.isVisible()
    qtbot.keyClick(switch, Qt.Key.Key_End)
    started = send(qtbot, window, "Two").started
    assert started.request.messages[1] == Message("assistant", "Yes", "So.")
    assert started.rendered_prompt.endswith("!")
    window.preferences.choose_target(str(pair[0]))
    assert not switch.isVisible()
