import re

from msgspec.structs import replace
from PySide6.QtWidgets import QFileDialog

from app.experiments.configuration import Configuration
from app.runs.session import Session
from tests.support.changed_runs import changed_run
from tests.support.driving import LEFT, TIMEOUT_MS, press, send, set_fields, wait_until_idle
from tests.support.made_up import made_up_run


def test_a_stopped_race_is_raced_again_in_full_after_a_lane_is_removed(qtbot, open_window):
    page = open_window().compare
    runs = [made_up_run("word " * 16) for _ in range(2)]
    page.race(runs)
    qtbot.waitUntil(lambda: page.lanes[1].run is not None)
    page.player.stop()
    assert len(page.lanes[1].run.tokens) < len(runs[1].tokens)
    page.lanes[0].removed.emit()
    with qtbot.waitSignal(page.player.ended, timeout=TIMEOUT_MS):
        page.race_button.click()
    assert page.lanes[0].run.text == runs[1].text


def test_a_race_has_a_clock_a_winner_and_a_next_step(qtbot, open_window):
    window = open_window()
    page, bar = window.compare, window.compare.race_bar
    assert (bar.clock.text(), *bar.steps.buttons) == ("0.0 s", "Watch a recorded race")
    fast, slow = (made_up_run("word " * 12, kept=[kept], verify_ms=19) for kept in (3, 0))
    readings = []
    page.player.ticked.connect(lambda _: readings.append(float(bar.clock.text().split()[0])))
    with qtbot.waitSignal(page.player.ended, timeout=TIMEOUT_MS):
        page.race([slow, fast])
    assert (sorted(readings), readings[0], readings[-1]) == (readings, 0.0, 0.6)
    assert [lane.time.text() for lane in page.lanes] == ["0.6 s", "0.1 s, won"]
    assert bar.result.text().startswith("Lane 2 won, 0.5 s ahead of lane 1.")
    bar.steps.buttons["Step through lane 2"].click()
    assert window.chat.inspector.isVisible()
    assert window.chat.selection.run.stats == fast.stats


def test_the_winners_set_up_goes_to_the_chat(open_window, pair):
    window = open_window(*pair)
    engine = made_up_run().started.engine
    engine = replace(engine, target=replace(engine.target, file=pair[0].name), draft=None)
    runs = [
        changed_run(made_up_run(kept=[kept]), options, engine=engine)
        for kept, options in ((1, {}), (3, {"speculation": "lookup", "draft_tokens": 3}))
    ]
    window.show_page("Compare")
    window.compare.show_session(Session.of(runs, as_lanes=True))
    window.compare.lanes[1].length.setText("9")  # what counts is the set-up that ran
    window.compare.race_bar.steps.buttons["Chat with lane 2's set-up"].click()
    options = window.preferences.now.options
    assert (options.speculation, options.draft_tokens, window.page_name) == ("lookup", 3, "Chat")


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
    assert page.lanes[2].time.text().startswith(f"{alone.stats.generation_ms / 1000:.1f} s")
    assert "lane" in page.race_bar.result.text().lower()
    assert page.race_bar.steps.isVisible()
    monkeypatch.setattr(
        QFileDialog, "getSaveFileName", lambda *_: (str(tmp_path / "a"), "Markdown (*.md)")
    )
    press(qtbot, window, "Ctrl+E")
    wait_until_idle(qtbot, window)
    assert "## Reply 3" in (tmp_path / "a.md").read_text("utf-8")


def test_a_comparison_waits_for_the_chat_and_escape_stops_the_page_in_view(
    qtbot, open_window, pair
):
    window = open_window(*pair)
    set_fields(window, context=60_000)
    run, page = send(qtbot, window, "Go", wait=False), window.compare
    set_fields(window, max_tokens=5)
    press(qtbot, window, "Ctrl+2")
    qtbot.mouseClick(page.run_button, LEFT)
    qtbot.waitUntil(lambda: page.progress.stage.text().startswith("Waiting"))
    press(qtbot, window, "Esc")
    qtbot.waitUntil(lambda: not page.is_busy)
    assert window.chat.is_busy
    qtbot.mouseClick(page.run_button, LEFT)
    window.chat.stop()
    wait_until_idle(qtbot, window)
    assert (run.finish_reason, [len(lane.run.tokens) for lane in page.lanes]) == (
        "cancelled",
        [5, 5],
    )


def test_a_comparison_has_one_baseline_and_reopens_as_one(qtbot, open_window, pair, home):
    window = open_window(*pair)
    set_fields(window, max_tokens=20)
    press(qtbot, window, "Ctrl+2")
    window.compare.lanes[1].length.setText("2")
    window.compare.run_button.click()
    wait_until_idle(qtbot, window)
    shown = [
        (lane.verdict.headline.text(), lane.verdict.against.text()) for lane in window.compare.lanes
    ]
    assert shown[0][1] == shown[1][1]
    assert shown[0][1].startswith("Target alone: ")
    window.close()

    [stored] = home.glob("sessions/*")
    unmarked = stored.with_name("older.jsonl")
    unmarked.write_bytes(re.sub(rb',"lane":\d', b"", stored.read_bytes()))
    for path in (stored, unmarked):
        window = open_window()
        window.open_path(path)
        wait_until_idle(qtbot, window)
        lanes = window.compare.lanes
        assert window.compare.isVisible()
        assert [
            (lane.verdict.headline.text(), lane.verdict.against.text()) for lane in lanes
        ] == shown
        assert lanes[1].configuration == Configuration(draft=str(pair[1]), draft_tokens=2)
    window.preferences.update_view(speed=True)
    lanes[1].inspect_button.click()
    verdict = window.chat.panel.verdict
    assert (verdict.headline.text(), verdict.against.text()) == shown[1]
