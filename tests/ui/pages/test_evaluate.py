import threading
from collections import Counter

from app.experiments.bench.measurement import Trial
from tests.support.driving import LEFT, press, wait_until_idle


def test_evaluate_fills_its_heat_map_and_opens_a_replay(qtbot, open_window, pair):
    window = open_window(*pair)
    press(qtbot, window, "Ctrl+4")
    page = window.evaluate
    page.prompts.setCurrentText("Edits")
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
    assert (run.started.request.options.speculation, run.stats.baseline.source) == (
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
