import pytest
from PySide6.QtCore import QPointF
from PySide6.QtWidgets import QApplication, QFileDialog, QInputDialog, QMessageBox

from app.core import charts
from app.services.configuration import Configuration
from app.services.tune import applied
from app.sessions.opening import open_session
from app.sessions.session import Session
from tests.support import tiny
from tests.support.driving import LEFT, PATIENCE_MS, press, send, set_fields, wait_until_idle
from tests.support.made_up import WRONG, made_up_run


def test_token_round_and_chart_select_each_other(qtbot, open_window):
    window = open_window(session=Session.of([made_up_run()]))
    chat, [run] = window.chat, window.conversation.session.runs
    chart, selection = chat.panel.views[charts.speed_chart], chat.selection

    press(qtbot, window, "Ctrl+I")
    press(qtbot, window, "Home")
    press(qtbot, window, "N")
    assert chat.inspector.title.text().startswith("Round 3 of")
    assert [(g.outcome, t and t.origin) for g, t in chat.inspector.strip.columns] == [
        ("accepted", "accepted"),
        ("rejected", "corrected"),
        ("unchecked", None),
    ]
    assert chat.inspector.reason.text() == "Stopped at 3: the draft length is fixed."
    assert (selection.token, chart.marker.value()) == (6, 6.5)
    press(qtbot, window, "Left")
    assert selection.token == 4

    *_, start, end = list(chat.transcript.spans.tokens_within(0, 10**9))[9]
    place = next(chat.transcript.geometry_now().boxes(start, end)).center()
    qtbot.mouseClick(chat.transcript.viewport(), LEFT, pos=place)
    assert (chat.inspector.slider.value(), chart.marker.value()) == (run.tokens[9].round, 9.5)

    point = chart.mapFromScene(chart.getPlotItem().vb.mapViewToScene(QPointF(150, 1)))
    qtbot.mouseClick(chart.viewport(), LEFT, pos=point)
    assert selection.token == pytest.approx(150, abs=2)
    assert chat.inspector.slider.value() == run.tokens[selection.token].round

    chat.inspector.setFocus()
    before = chat.inspector.slider.value()
    press(qtbot, window, "Space")
    qtbot.waitUntil(lambda: chat.inspector.slider.value() > before)
    press(qtbot, window, "Ctrl+T")
    press(qtbot, window, "Ctrl+T")
    assert WRONG in chat.transcript.toPlainText()
    press(qtbot, window, "Ctrl+Shift+C")
    assert QApplication.clipboard().text() == run.text


def test_edit_and_regenerate_keep_every_version(qtbot, open_window, pair):
    window = open_window(*pair)
    set_fields(window, max_tokens=6)
    first, second = send(qtbot, window, "One"), send(qtbot, window, "Two")
    session = window.conversation.session
    press(qtbot, window, "Ctrl+R")
    wait_until_idle(qtbot, window)
    assert session.turns == [first, session.runs[2]]
    assert session.runs[2].started.request.messages == second.started.request.messages

    window.chat.composer.setPlainText("half typed")
    press(qtbot, window, "Alt+Up")
    press(qtbot, window, "Ctrl+Up")
    window.chat.composer.selectAll()
    edited = send(qtbot, window, "Uno")
    assert (session.turns, len(edited.started.request.messages)) == ([edited], 1)
    assert window.chat.composer.text() == "half typed"
    assert "Two" not in window.chat.transcript.toPlainText()
    qtbot.mouseClick(window.chat.reply_bar.version_button, LEFT)
    wait_until_idle(qtbot, window)
    assert "Two" in window.chat.transcript.toPlainText()
    assert len(open_session(window.conversation.journal.path).replies) == 4


@pytest.mark.parametrize("way", ["Double the context", "Leave out the oldest turns"])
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
    assert (len(run.started.request.messages), run.started.engine.target.context) == expected
    assert window.chat.drawer.fields["context"].value() == expected[1]
    assert window.chat.composer.text() == ""


def test_history_searches_renames_continues_and_deletes(
    qtbot, open_window, pair, home, monkeypatch
):
    window = open_window(*pair)
    history = window.chat.history
    set_fields(window, max_tokens=3)
    send(qtbot, window, "About Apples")
    press(qtbot, window, "Ctrl+N")
    send(qtbot, window, "About pears")
    qtbot.keyClicks(history.search, "apples")
    assert history.list.count() == 1
    qtbot.mouseClick(
        history.list.viewport(),
        LEFT,
        pos=history.list.visualItemRect(history.list.item(0)).center(),
    )
    wait_until_idle(qtbot, window)

    monkeypatch.setattr(QInputDialog, "getText", lambda *_, **__: ("<b>Fruit", True))
    qtbot.mouseClick(history.rename_button, LEFT)
    send(qtbot, window, "More")
    assert history.list.item(0).text() == "<b>Fruit"
    stored = open_session(window.conversation.journal.path)
    assert (stored.title, len(stored.turns), len(list(home.glob("sessions/*")))) == (
        "<b>Fruit",
        2,
        2,
    )

    qtbot.mouseClick(history.delete_button, LEFT)
    history.findChild(QMessageBox).button(QMessageBox.StandardButton.Yes).click()
    assert (len(list(home.glob("sessions/*"))), window.conversation.session.runs) == (1, [])


def test_an_export_mid_run_is_whole_and_a_failed_one_is_shown(
    qtbot, open_window, pair, tmp_path, monkeypatch
):
    window = open_window(pair[0])
    set_fields(window, context=60_000, draft_tokens=0)
    run = send(qtbot, window, "Go", wait=False)
    (tmp_path / "file").touch()
    for path in (tmp_path / "log.json", tmp_path / "file/log.json"):
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, p=path: (str(p), ""))
        press(qtbot, window, "Ctrl+E")
        qtbot.waitUntil(lambda: not window.exporting.is_busy, timeout=PATIENCE_MS)
    assert "Could not write" in window.chat.notice.message.text()
    [exported] = open_session(tmp_path / "log.json").runs
    assert exported.tokens == run.tokens[: len(exported.tokens)]
    assert (exported.finish_reason, exported.stats.acceptance) == ("cancelled", None)


def test_a_winner_follows_its_target(open_window, pair):
    applied.apply(str(pair[0]), Configuration(speculation="lookup", threads=1))
    preferences = open_window(pair[0]).preferences
    assert (preferences.now.options.speculation, preferences.now.placement.threads) == ("lookup", 1)
    preferences.choose_target(str(pair[1]))
    assert (preferences.now.options.speculation, preferences.now.placement.threads) == (
        "auto",
        None,
    )
    preferences.choose_target(str(pair[0]))
    preferences.choose_draft(str(pair[1]))
    assert preferences.setup.draft == str(pair[1])


def test_a_preset_sets_the_sampling_and_keeps_the_seed(open_window):
    window = open_window()
    drawer = window.chat.drawer
    set_fields(window, seed=7, top_k=3)
    assert drawer.presets.currentText() == "Custom"
    drawer.presets.setCurrentText("Greedy")
    drawer.presets.activated.emit(drawer.presets.currentIndex())
    sampling = window.preferences.now.options.sampling
    assert (sampling.temperature, sampling.seed, drawer.fields["top_k"].value()) == (0, 7, 40)


def test_a_session_replays_with_no_model(qtbot, open_window):
    window = open_window(session=Session.of([made_up_run("word " * 12, draft_ms=3, verify_ms=50)]))
    press(qtbot, window, "Ctrl+P")
    assert window.chat.transcript.toPlainText().count("word") == 1
    qtbot.waitUntil(lambda: not window.chat.player.is_playing)
    assert window.chat.transcript.toPlainText().count("word") == 12
    assert window.engine.chat.engine_pid is None


def test_a_first_launch_races_a_recording_offline(qtbot, open_window, hub):
    window = open_window()
    qtbot.mouseClick(window.welcome.recording_button, LEFT)
    fast, slow = window.compare.lanes
    qtbot.waitUntil(lambda: len(fast.run.tokens) > len(slow.run.tokens) + 5, timeout=PATIENCE_MS)
    assert slow.verdict.headline.text() == "Target alone"
    press(qtbot, window, "Esc")
    assert (window.compare.player.is_playing, hub.requests) == (False, [])


def test_a_stopped_race_is_raced_again_in_full_after_a_lane_is_removed(qtbot, open_window):
    page = open_window().compare
    runs = [made_up_run(), made_up_run()]
    page.race(runs)
    qtbot.waitUntil(lambda: page.lanes[1].run is not None)
    page.player.stop()
    assert len(page.lanes[1].run.tokens) < len(runs[1].tokens)
    page.lanes[0].removed.emit()
    with qtbot.waitSignal(page.player.ended, timeout=PATIENCE_MS):
        page.race_button.click()
    assert page.lanes[0].run.text == runs[1].text


def test_a_head_file_is_offered_for_its_own_target(qtbot, open_window, home, pair):
    target, head = tiny.model_with_head(home / "models", "gemma4")
    window = open_window(target)
    wait_until_idle(qtbot, window)
    pickers = window.chat.pair_bar.draft, window.compare.lanes[0].draft
    assert [picker.itemText(1) for picker in pickers] == [head.stem] * 2
    pickers[0].setCurrentIndex(1)
    pickers[0].activated.emit(1)
    qtbot.waitUntil(lambda: window.chat.pair_bar.verdict.text() == "✓ Its own head")
    set_fields(window, max_tokens=20, draft_tokens=2)
    run = send(qtbot, window, "Hi")
    assert "head" in {guess.drafter for one in run.rounds for guess in one.guesses}
    window.preferences.choose_draft(None)
    window.preferences.choose_target(str(pair[0]))
    assert [picker.findText(head.stem) for picker in pickers] == [-1, -1]


def test_compare_runs_each_lane_with_its_own_settings(
    qtbot, open_window, pair, tmp_path, monkeypatch
):
    window = open_window(*pair)
    set_fields(window, max_tokens=20)
    press(qtbot, window, "Ctrl+2")
    page = window.compare
    qtbot.mouseClick(page.add_button, LEFT)
    page.lanes[1].length.setText("2")
    page.lanes[2].drafters.setCurrentText("Off")
    qtbot.mouseClick(page.run_button, LEFT)
    wait_until_idle(qtbot, window)
    code, story, alone = (lane.run for lane in page.lanes)
    assert code.text != story.text == alone.text
    assert story.stats.drafted > alone.stats.drafted == 0
    monkeypatch.setattr(
        QFileDialog, "getSaveFileName", lambda *_: (str(tmp_path / "a"), "Markdown (*.md)")
    )
    press(qtbot, window, "Ctrl+E")
    wait_until_idle(qtbot, window)
    assert "## Reply 3" in (tmp_path / "a.md").read_text("utf-8")


def test_tune_applies_its_winner_and_copies_a_command(qtbot, open_window, pair):
    window = open_window(*pair)
    set_fields(window, max_tokens=12)
    press(qtbot, window, "Ctrl+3")
    page = window.tune
    qtbot.mouseClick(page.start_button, LEFT)
    wait_until_idle(qtbot, window)
    assert page.verdict.text() == page.findings.verdict
    qtbot.mouseClick(page.apply_button, LEFT)
    assert (
        window.chat.drawer.fields["speculation"].currentData() == page.findings.winner.speculation
    )
    page.tools.setCurrentText("koboldcpp")
    qtbot.mouseClick(page.copy_button, LEFT)
    assert QApplication.clipboard().text().startswith(f"koboldcpp --model {pair[0]}")


def test_evaluate_fills_its_heat_map_and_opens_a_replay(qtbot, open_window, pair):
    window = open_window(*pair)
    press(qtbot, window, "Ctrl+4")
    page = window.evaluate
    page.prompts.setCurrentText("Edits")
    page.tokens.setText("8")
    qtbot.mouseClick(page.start_button, LEFT)
    wait_until_idle(qtbot, window)
    assert (page.heat_map.rowCount(), page.heat_map.columnCount(), len(page.runs.objects)) == (
        3,
        2,
        16,
    )
    page.heat_map.setCurrentCell(1, 1)
    assert len(page.runs.objects) == 4
    page.runs.choose(0)
    page.runs.view.setFocus()
    press(qtbot, window, "Return")
    wait_until_idle(qtbot, window)
    [run] = window.conversation.session.turns
    assert (run.started.request.options.speculation, run.stats.baseline.source) == (
        "lookup",
        "rerun",
    )
    assert window.chat.isVisible()
