import json
import signal
import subprocess

import psutil
import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QTextCharFormat, QTextCursor, QTextDocumentFragment
from PySide6.QtWidgets import QFileDialog, QToolTip

from app.services.starter import DRAFT, TARGET
from app.sessions.opening import open_session
from app.ui.chat.origins import LOOKS, origin_format
from app.ui.theme import DARK, LIGHT
from tests.support import tiny
from tests.support.running import COMMAND, ROOT, has_ended, wait_until

LEFT, CONTROL = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.ControlModifier
PATIENCE_MS = 120_000


def set_fields(window, **values):
    for name, value in values.items():
        field = window.chat.drawer.fields[name]
        field.setValue(value) if hasattr(field, "setValue") else field.setText(str(value))


def wait_until_idle(qtbot, window):
    qtbot.waitUntil(lambda: not window.conversation.is_busy, timeout=PATIENCE_MS)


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


def token_spans(window):
    return [
        span
        for span in window.chat.transcript._writer.spans.within(0, 10**9)
        if span.token is not None
    ]


def format_at(window, span):
    cursor = QTextCursor(window.chat.transcript.document())
    cursor.setPosition(span.start + 1)
    return cursor.charFormat()


@pytest.mark.real
def test_from_prompt_to_exported_log_on_real_weights(
    qtbot, open_window, real_pair, tmp_path, monkeypatch
):
    window = open_window(*real_pair)
    set_fields(window, temperature=0, max_tokens=48, draft_tokens=3)
    first = send(qtbot, window, "What is the capital of France?")
    assert "Paris" in first.text
    assert "Paris" in window.chat.transcript.toPlainText()
    qtbot.keyClick(window, Qt.Key.Key_B, CONTROL)
    wait_until_idle(qtbot, window)
    assert window.chat.panel.sameness.text().startswith("Identical")
    assert window.chat.panel.chart.baseline.value() == first.rerun.stats.tokens_per_second

    second = send(qtbot, window, "Write a Python function that adds two numbers.")
    assert second.prompt_read.cached_tokens >= len(first.started.prompt_tokens)
    assert window.chat.legend.counts["accepted"].text() == str(second.stats.accepted) != "0"
    assert window.chat.panel.figures["tokens/s"].text() == f"{second.stats.tokens_per_second:.1f}"
    assert len(window.chat.panel.chart.speed.yData) == len(second.rounds) - 1

    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(tmp_path / "log.json"), ""))
    qtbot.mouseClick(window.export_button, LEFT)
    runs = json.loads((tmp_path / "log.json").read_bytes())["runs"]
    assert [run["text"] for run in runs] == [first.text, first.text, second.text]
    assert open_session(window.conversation.journal.path).runs[2].tokens == second.tokens


def test_tokens_are_coloured_explained_and_copied_literally(qtbot, open_window, tmp_path):
    text = "<b>🦊\r\n_\u00a0\\z"
    target = tiny.scripted_model(tmp_path / "<i>t.gguf", b":" + text.encode())
    draft = tiny.scripted_model(tmp_path / "d.gguf", b":" + text.replace("🦊", "😀").encode())
    window = open_window(target, draft)
    set_fields(window, draft_tokens=2)
    run, transcript = send(qtbot, window, "<h1>Hi"), window.chat.transcript

    assert run.text == text
    assert "<h1>Hi" in transcript.toPlainText()
    spans = token_spans(window)
    assert {run.tokens[span.token].origin for span in spans} >= {"accepted", "bonus", "plain"}
    for span in spans:
        expected = origin_format(
            window.theme.colours, run.tokens[span.token].origin, span.token % 2
        )
        shown = format_at(window, span)
        assert (shown.background(), shown.underlineStyle()) == (
            expected.background(),
            expected.underlineStyle(),
        )

    qtbot.mouseMove(transcript.viewport(), transcript.boxes(spans[1])[0].center().toPoint())
    qtbot.mouseMove(transcript.viewport(), transcript.boxes(spans[0])[0].center().toPoint())
    qtbot.waitUntil(lambda: "id 60" in QToolTip.text())
    assert "Plain" in QToolTip.text()
    assert "<" in QTextDocumentFragment.fromHtml(QToolTip.text()).toPlainText()

    cursor = transcript.textCursor()
    cursor.setPosition(spans[0].start)
    cursor.setPosition(spans[-1].end, QTextCursor.MoveMode.KeepAnchor)
    transcript.setTextCursor(cursor)
    assert transcript.createMimeDataFromSelection().text() == text


def test_escape_stops_a_run_and_the_chat_goes_on(qtbot, open_window, pair):
    window = open_window(*pair)
    set_fields(window, context=60_000)
    run = send(qtbot, window, "Go", wait=False)
    assert window.chat.send_button.text() == "Stop"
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
def test_the_transcript_survives_the_engine_and_a_reload_is_offered(
    qtbot, open_window, pair, mid_run
):
    window = open_window(*pair)
    set_fields(window, context=60_000, max_tokens="" if mid_run else 9)
    run = send(qtbot, window, "Go", wait=not mid_run)
    psutil.Process(window.conversation.chat.engine_pid).send_signal(signal.SIGSEGV)
    notice = window.chat.notice
    qtbot.waitUntil(notice.action_button.isVisible, timeout=PATIENCE_MS)
    assert "SIGSEGV" in notice.message.text()
    assert open_session(window.conversation.journal.path).runs[0].tokens == run.tokens
    assert len(token_spans(window)) > 3
    qtbot.mouseClick(notice.action_button, LEFT)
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
    qtbot.waitUntil(lambda: bar.verdict.text() == "✓ Compatible")
    broken.write_text("<!DOCTYPE html>")
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(broken), ""))
    qtbot.keyClick(bar.draft, Qt.Key.Key_End)
    qtbot.waitUntil(lambda: "web page" in window.chat.notice.message.text())
    assert window.conversation.chat.engine_pid is None
    qtbot.keyClick(bar.draft, Qt.Key.Key_Home)
    qtbot.waitUntil(window.chat.notice.isHidden)


def test_the_first_run_fetches_the_pair_only_when_asked(qtbot, open_window, hub, pair):
    for model, path in zip((TARGET, DRAFT), pair, strict=True):
        hub.add(f"unsloth/{model.name}-GGUF", {f"{model.name}-Q8_0.gguf": path.read_bytes()})
    hub.hold_after = 1000
    window = open_window()
    welcome = window.welcome
    assert (welcome.isVisible(), hub.requests) == (True, [])
    assert "2.0 GB" in welcome.starter_button.text()
    qtbot.mouseClick(welcome.starter_button, LEFT)
    qtbot.waitUntil(lambda: "Downloading" in welcome.progress.stage.text(), timeout=PATIENCE_MS)
    qtbot.mouseClick(welcome.starter_button, LEFT)
    qtbot.waitUntil(lambda: "Cancelled" in welcome.notice.message.text())
    hub.hold_after = None
    qtbot.mouseClick(welcome.starter_button, LEFT)
    qtbot.waitUntil(window.chat.isVisible, timeout=PATIENCE_MS)
    set_fields(window, max_tokens=4)
    qtbot.mouseClick(window.chat.examples.buttons["Story"], LEFT)
    wait_until_idle(qtbot, window)
    assert window.conversation.session.runs[0].started.engine.draft.file == DRAFT.path.name


def test_no_speed_up_is_claimed_without_a_baseline(open_window):
    session = open_session(ROOT / "tests/fixtures/v1/session.jsonl")
    session.runs[0].rerun = None
    panel = open_window(session=session).chat.panel
    assert panel.headline.text().endswith("tokens/s")
    assert not panel.chart.baseline.isVisible()


def test_settings_are_remembered(open_window, pair):
    window = open_window(*pair)
    set_fields(window, top_k=7, draft_threads=1)
    window.chat.drawer.fields["theme"].setCurrentText("Dark")
    window.chat.drawer.fields["stop"].setPlainText("a\\nb\n\nEND")
    window.close()
    again = open_window()
    now = again.preferences.now
    assert (now.target, now.options.sampling.top_k, now.options.stop) == (
        str(pair[0]),
        7,
        ("a\nb", "END"),
    )
    assert (now.placement.draft_threads, again.theme.colours) == (1, DARK)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_no_process_outlives_the_window(pair, home, ending):
    with subprocess.Popen([*COMMAND, "--target", pair[0], "--prompt", "Hi"]) as process:
        try:
            wait_until(lambda: list(home.glob("sessions/*.jsonl")))
            [engine] = psutil.Process(process.pid).children()
        finally:
            process.send_signal(ending)
    wait_until(lambda: has_ended(engine.pid))


@pytest.mark.parametrize("colours", [LIGHT, DARK])
def test_origins_are_legible_and_differ_without_colour(qapp, colours):
    def luminance(colour):
        linear = [
            ((c + 0.055) / 1.055) ** 2.4 if c > 0.04045 else c / 12.92 for c in colour.getRgbF()
        ]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05

    styles = [origin_format(colours, origin, 1) for origin in LOOKS]
    for style in styles[:3]:
        dark, light = sorted(map(luminance, (style.background().color(), QColor(colours.text))))
        assert light / dark >= 4.5
    assert len({(style.underlineStyle(), style.fontWeight()) for style in styles}) == 4
    assert styles[3] == QTextCharFormat()
