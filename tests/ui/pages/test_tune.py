import os

import msgspec
import pytest
from PySide6.QtWidgets import QApplication

from app.experiments.configuration import Configuration
from app.experiments.tune import applied
from app.experiments.tune.ranking import Findings, RankedEntrant
from tests.support.driving import LEFT, export, field, press, set_fields, wait_until_idle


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


def test_tune_applies_the_selected_row_and_keeps_its_findings(
    qtbot, open_window, pair, tmp_path, monkeypatch
):
    window = open_window(*pair)
    set_fields(window, max_tokens=12)
    press(qtbot, window, "Ctrl+3")
    page = window.tune
    qtbot.mouseClick(page.start_button, LEFT)
    wait_until_idle(qtbot, window)
    assert page.verdict.text() == page.findings.verdict
    for place, row in enumerate(page.findings.ranking):
        page.table.choose(place)
        qtbot.mouseClick(page.apply_button, LEFT)
        assert field(window, "speculation").currentData() == row.configuration.speculation
    page.tools.setCurrentText("koboldcpp")
    qtbot.mouseClick(page.copy_button, LEFT)
    model = f"'{pair[0]}'" if os.name == "nt" else pair[0]  # as for PowerShell
    assert QApplication.clipboard().text().startswith(f"koboldcpp --model {model}")
    window.close()
    window = open_window()
    press(qtbot, window, "Ctrl+3")
    exported = export(qtbot, window, monkeypatch, tmp_path / "t.json")
    assert msgspec.json.decode(exported, type=Findings) == page.findings


@pytest.mark.parametrize(("low", "is_offered"), [(1.04, True), (0.97, False)])
def test_a_gain_within_the_noise_is_not_offered(open_window, low, is_offered):
    lookup = Configuration(speculation="lookup")
    figures = {"speed_up": 1.1, "interval": (low, 1.2), "tokens_per_second": 9.0, "trials": 5}
    row = RankedEntrant(name="a", configuration=lookup, status="measured", **figures)
    rest = {"commands": None, "notes": [], "seconds": 1.0}
    findings = Findings(target="t.gguf", verdict="", winner=lookup, ranking=[row], **rest)
    applied.LastTune(findings=findings).save()
    page = open_window().tune
    assert page.apply_button.isEnabled() == is_offered
    assert ("no clear difference" in page.table.rows.index(0, 1).data()) != is_offered
