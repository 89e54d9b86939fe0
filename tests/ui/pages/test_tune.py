from PySide6.QtWidgets import QApplication

from app.experiments.configuration import Configuration
from app.experiments.tune import applied
from tests.support.driving import LEFT, field, press, set_fields, wait_until_idle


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


def test_tune_applies_its_winner_and_copies_a_command(qtbot, open_window, pair):
    window = open_window(*pair)
    set_fields(window, max_tokens=12)
    press(qtbot, window, "Ctrl+3")
    page = window.tune
    qtbot.mouseClick(page.start_button, LEFT)
    wait_until_idle(qtbot, window)
    assert page.verdict.text() == page.findings.verdict
    qtbot.mouseClick(page.apply_button, LEFT)
    assert field(window, "speculation").currentData() == page.findings.winner.speculation
    page.tools.setCurrentText("koboldcpp")
    qtbot.mouseClick(page.copy_button, LEFT)
    assert QApplication.clipboard().text().startswith(f"koboldcpp --model {pair[0]}")
