import shutil
import threading
from collections import Counter

import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFileDialog

from app.experiments.bench.answer import BenchAnswer
from app.experiments.bench.measurement import Trial
from app.experiments.configuration import Configuration
from app.experiments.tune import applied
from app.ui.state.desk import Desk
from tests.support.driving import LEFT, export, press, wait_until_idle
from tests.support.running import ROOT


def test_evaluate_fills_its_heat_map_and_opens_a_replay(qtbot, open_window, pair):
    window = open_window(*pair)
    press(qtbot, window, "Ctrl+4")
    page = window.evaluate
    page.prompts.sets.setCurrentText("Samples: edits")
    page.tokens.setText("8")
    qtbot.mouseClick(page.start_button, LEFT)
    wait_until_idle(qtbot, window)
    assert (
        page.tables.heat_map.rowCount(),
        page.tables.heat_map.columnCount(),
        len(page.tables.runs.rows.objects),
    ) == (
        3,
        2,
        16,
    )
    page.tables.heat_map.setCurrentCell(1, 1)
    assert len(page.tables.runs.rows.objects) == 4
    page.tables.runs.choose(0)
    page.tables.tabs.setCurrentIndex(1)
    page.tables.runs.view.setFocus()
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
    page.tables.runs.rows.modelReset.connect(lambda: resets.append(1))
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
    assert page.notice.isHidden()
    page.tokens.setText("4")
    page.start_button.click()
    wait_until_idle(qtbot, window)
    cell, answer = page.tables.heat_map.item(0, 0).text(), page.verdict.text()
    assert "the speed of the target alone (95% interval" in answer
    window.close()

    window = open_window()
    press(qtbot, window, "Ctrl+4")
    wait_until_idle(qtbot, window)
    page = window.evaluate
    assert [prompt.text for prompt in page.prompts.reader()()] == ["One\nand more", "Two"]
    assert (page.tables.heat_map.item(0, 0).text(), len(page.tables.runs.rows.objects)) == (cell, 8)
    report = export(qtbot, window, monkeypatch, tmp_path / "e.html").decode()
    assert page.verdict.text() == answer
    assert report.index(answer) < report.index(cell.replace("\n", " "), report.index("<table>"))
    assert len(export(qtbot, window, monkeypatch, tmp_path / "e.csv").splitlines()) == 1 + 12


def add_set_up(page, draft, length):
    page.set_ups.add_button.click()
    [lengths] = [item.menu() for item in page.set_ups.menu.actions() if item.text() == draft]
    next(item for item in lengths.actions() if item.text() == length).trigger()
    page.set_ups.menu.close()


def test_every_choice_comes_back_unless_its_file_has_gone(
    qtbot, open_window, pair, home, tmp_path, monkeypatch
):
    monkeypatch.setattr("app.models.dry_run.DryRunner.problem", lambda *_: None)
    (home / "models").mkdir(parents=True)
    other, prompts = shutil.copy(pair[1], home / "models/other.gguf"), tmp_path / "mine.txt"
    prompts.write_text("One\nTwo\nThree")
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(prompts), ""))
    window = open_window(*pair)
    page = window.evaluate
    wait_until_idle(qtbot, window)
    page.prompts.sets.activated.emit(page.prompts.sets.findText("From a file…"))
    page.repeats.setText("5")
    page.tokens.setText("40")
    page.set_ups.list.item(1).setCheckState(Qt.CheckState.Unchecked)
    add_set_up(page, "other", "Draft length 4")
    window.tune.budget.setCurrentText("10 minutes")
    window.tune.prompts.sets.setCurrentText("Samples: code")
    window.tune.other_programs.programs.setCurrentText("LM Studio")
    window.close()

    window = open_window()
    page, tune = window.evaluate, window.tune
    wait_until_idle(qtbot, window)
    assert page.set_ups.list.item(2).text() == "other (draft length 4, no lookup)"
    assert [set_up.name for set_up in page.set_ups.ticked] == ["draft", "other alone, K=4"]
    assert page.prompts.sets.currentText() == "mine.txt"
    assert "45 replies of up to 40 tokens: roughly" in page.empty.message.text()
    boxes = tune.budget, tune.prompts.sets, tune.other_programs.programs
    assert [box.currentText() for box in boxes] == ["10 minutes", "Samples: code", "LM Studio"]
    window.close()

    prompts.unlink()
    other.unlink()
    page = open_window().evaluate
    assert [set_up.name for set_up in page.set_ups.ticked] == ["draft"]
    assert (page.prompts.sets.currentText(), page.notice.isHidden()) == ("Samples: mixed", True)


def test_each_answer_has_next_steps_that_work(qtbot, open_window, pair, monkeypatch):
    answer = BenchAnswer("tie", "Too close.", "", "draft")
    monkeypatch.setattr("app.experiments.bench.answer.AnswerSums.add", lambda *_: answer)
    applied.apply(str(pair[0]), Configuration(speculation="off", threads=1))
    window = open_window(*pair)
    window.show_page("Evaluate")
    page = window.evaluate
    page.prompts.sets.setCurrentText("Typed or pasted")
    page.prompts.typed.setPlainText("One")
    page.tokens.setText("4")
    page.start_button.click()
    wait_until_idle(qtbot, window)
    first = list(page.tables.trials)
    page.steps.buttons["Go on to 4 repeats"].click()
    wait_until_idle(qtbot, window)
    assert (page.tables.trials[:2], len(page.tables.trials), page.repeats.value()) == (first, 4, 4)

    slowest = min(page.tables.trials, key=lambda trial: trial.speed_ratio("draft"))
    page.steps.buttons["Slowest run"].click()
    wait_until_idle(qtbot, window)
    speed = window.conversation.session.turns[0].stats.tokens_per_second
    assert speed == pytest.approx(slowest.readings["draft"].tokens_per_second)

    window.show_page("Evaluate")
    page.steps.buttons["Chat with the first"].click()
    assert applied.tuned_for(str(pair[0])) == Configuration(draft=str(pair[1]), threads=1)
    assert (window.page_name, window.preferences.setup.draft) == ("Chat", str(pair[1]))

    answer = BenchAnswer("slower", "Slower.", "", "draft")
    page.start_button.click()
    wait_until_idle(qtbot, window)
    page.steps.buttons["Find a draft model"].click()
    assert window.page_name == "Models"
    page.tune_link.click()
    assert window.page_name == "Tune"


def test_stored_choices_open():
    desk = Desk.load_from(ROOT / "tests/fixtures/v1/desk-choices.json")
    assert (desk.tune.seconds, desk.prompt_choices["evaluate"].file) == (600, b"/prompts/mine.txt")
    ticks = desk.evaluate.set_ups["/models/t.gguf"]
    assert [(tick.configuration.name, tick.is_ticked) for tick in ticks] == [
        ("lookup alone", False),
        ("d alone, K=4", True),
    ]
