import threading
from collections import Counter

from app.experiments.bench.measurement import Trial
from tests.support.driving import LEFT, export, press, wait_until_idle


def test_evaluate_fills_its_heat_map_and_opens_a_replay(qtbot, open_window, pair):
    window = open_window(*pair)
    press(qtbot, window, "Ctrl+4")
    page = window.evaluate
    page.prompts.sets.setCurrentText("Edits")
    page.tokens.setText("8")
    qtbot.mouseClick(page.start_button, LEFT)
    wait_until_idle(qtbot, window)
    assert (page.heat_map.rowCount(), page.heat_map.columnCount(), len(page.runs.rows.objects)) == (
        3,
        2,
        16,
    )
    page.heat_map.setCurrentCell(1, 1)
    assert len(page.runs.rows.objects) == 4
    page.runs.choose(0)
    page.runs.view.setFocus()
    press(qtbot, window, "Return")
    wait_until_idle(qtbot, window)
    [run] = window.conversation.session.turns
    assert (run.request.options.speculation, run.stats.baseline.source) == (
        "lookup",
        "rerun",
    )
    assert window.chat.isVisible()


def test_a_new_trial_does_not_revisit_the_earlier_ones(qtbot, open_window, pair, monkeypatch):
    visits, matches = Counter(), Trial.matches_plain

    def counting(trial, *names):
        if threading.current_thread() is not threading.main_thread():  # painting is the view's
            visits[trial.repeat] += 1
        return matches(trial, *names)

    monkeypatch.setattr(Trial, "matches_plain", counting)
    window = open_window(*pair)
    page, resets = window.evaluate, []
    page.runs.rows.modelReset.connect(lambda: resets.append(1))
    page.tokens.setText("4")
    page.start_button.click()
    wait_until_idle(qtbot, window)
    assert (visits[0], len(resets)) == (visits[1], 1)
    assert visits[0] > 0


def test_typed_prompts_and_their_results_come_back_and_export(
    qtbot, open_window, pair, tmp_path, monkeypatch
):
    window = open_window(*pair)
    page = window.evaluate
    page.prompts.sets.setCurrentText("Typed or pasted")
    page.start_button.click()
    wait_until_idle(qtbot, window)
    assert "no prompts yet" in page.notice.message.text()
    page.prompts.typed.setPlainText("One\nand more\n---\nTwo\n")
    page.tokens.setText("4")
    page.start_button.click()
    wait_until_idle(qtbot, window)
    cell = page.heat_map.item(0, 0).text()
    window.close()

    window = open_window()
    press(qtbot, window, "Ctrl+4")
    wait_until_idle(qtbot, window)
    page = window.evaluate
    assert [prompt.text for prompt in page.prompts.reader()()] == ["One\nand more", "Two"]
    assert (page.heat_map.item(0, 0).text(), len(page.runs.rows.objects)) == (cell, 8)
    assert cell in export(qtbot, window, monkeypatch, tmp_path / "e.html").decode()
    assert len(export(qtbot, window, monkeypatch, tmp_path / "e.csv").splitlines()) == 1 + 12
