import os
import shutil

import msgspec
from PySide6.QtWidgets import QApplication

from app.experiments.configuration import Configuration
from app.experiments.tune import applied
from app.experiments.tune.ranking import TOO_CLOSE, Findings, RankedEntrant
from app.experiments.tune.search import MAX_TRIALS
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
    page.other_programs.programs.setCurrentText("koboldcpp")
    page.other_programs.copy_button.click()
    model = f"'{pair[0]}'" if os.name == "nt" else pair[0]  # as for PowerShell
    assert QApplication.clipboard().text().startswith(f"koboldcpp --model {model}")
    window.close()
    window = open_window()
    press(qtbot, window, "Ctrl+3")
    exported = export(qtbot, window, monkeypatch, tmp_path / "t.json")
    assert msgspec.json.decode(exported, type=Findings) == page.findings


def store_findings(target, configuration, low=1.04, verdict="Fastest", trials=5):
    figures = {"speed_up": 1.1, "interval": (low, 1.2), "tokens_per_second": 9.0, "trials": trials}
    row = RankedEntrant(name="a", configuration=configuration, status="measured", **figures)
    rest = {"ranking": [row], "commands": None, "notes": [], "seconds": 60.0}
    findings = Findings(target=str(target), verdict=verdict, winner=configuration, **rest)
    applied.LastTune(findings=findings).save()
    return findings


def test_every_verdict_has_a_next_step_and_noise_is_not_offered(open_window):
    page, draft = open_window().tune, Configuration(draft="d.gguf")
    for facts, steps in (
        ((draft,), ["Apply and chat"]),
        ((Configuration(speculation="lookup"),), ["Apply and chat", "Find a draft model"]),
        ((Configuration(speculation="off"),), ["Find a draft model"]),
        ((draft, 1.04, TOO_CLOSE), ["Apply and chat", "Tune for 3 minutes"]),
        ((draft, 0.97, "Unclear", MAX_TRIALS), ["Measure them in Evaluate"]),
        ((draft, 0.97, "Unclear"), ["Tune for 3 minutes"]),
    ):
        page.task.produced.emit([store_findings("t.gguf", *facts)])
        assert list(page.steps.buttons) == steps
    assert not page.apply_button.isEnabled()
    assert page.table.card_of(page.findings.ranking[0]).corner == "No clear difference"


def test_applied_says_what_is_stored(open_window, pair, tmp_path):
    draft = shutil.copy(pair[1], tmp_path / "d.gguf")
    [row] = store_findings(pair[0], Configuration(draft=str(draft), threads=1)).ranking

    def is_marked(window):
        window.show_page("Chat")
        window.show_page("Tune")
        is_applied = "Applied" in window.tune.table.card_of(row).spoken
        assert (window.tune.apply_button.text() == "Stop using it") == is_applied
        return is_applied

    window = open_window()
    assert not is_marked(window)
    window.tune.steps.buttons["Apply and chat"].click()
    assert (window.page_name, window.preferences.setup.draft) == ("Chat", str(draft))
    window.close()
    window = open_window()
    assert is_marked(window)
    window.tune.apply_button.click()
    assert (is_marked(window), window.preferences.now.placement.threads) == (False, None)
    window.tune.apply_button.click()
    assert is_marked(window)
    applied.apply(str(pair[0]), Configuration(speculation="lookup"))
    assert not is_marked(window)

    draft.unlink()
    window.tune.apply_button.click()
    assert "d.gguf is gone" in window.tune.notice.message.text()
    assert applied.tuned_for(str(pair[0])).speculation == "lookup"
    window.preferences.choose_target(str(pair[1]))
    assert window.tune.notice.isHidden()
