from types import SimpleNamespace
from typing import get_args

import pytest
from PySide6.QtCore import QPointF
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QApplication, QPushButton

from app.protocol.settings import SETTINGS
from app.runs import charts
from app.runs.session import Session
from app.runs.verdict import Step
from app.ui.inspector.buttons import TOUR_TIP
from app.ui.inspector.next_step import STEPS
from app.ui.inspector.rounds import Inspector
from app.ui.inspector.speed_panel import SpeedPanel
from app.ui.state.selection import Selection
from app.ui.widgets.actions import PAGES
from tests.support.changed_runs import changed_run, edited_run
from tests.support.driving import LEFT, press
from tests.support.made_up import WRONG, made_up_run


def test_token_round_and_chart_select_each_other(qtbot, open_window):
    window = open_window(session=Session.of([made_up_run()]))
    window.preferences.update_view(speed=True)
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
    assert (
        chat.inspector.reason.text()
        == "Guessing stopped at 3: that is the draft length in the settings."
    )
    assert (selection.token, chart.marker.value()) == (6, 6.5)
    press(qtbot, window, "Left")
    assert selection.token == 4

    *_, start, end = list(chat.transcript.spans.tokens_within(0, 10**9))[9]
    place = next(chat.transcript.text_geometry().boxes(start, end)).center()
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


def test_the_panel_says_why_a_shared_reply_has_no_verdict(qtbot, open_window):
    window = open_window(session=Session.of([made_up_run(shared_with={4: 2})]))
    window.preferences.update_view(speed=True)
    panel = window.chat.panel
    assert panel.verdict.headline.text().endswith("tokens/s")
    assert "beside 2 other replies" in panel.verdict.against.text()
    assert "while the server is idle" in panel.explanation.text()
    assert panel.verdict.figures["accepted"].text().endswith("%")
    heading = panel.views[charts.speed_chart].getPlotItem().titleLabel
    assert ("beside 2" in heading.text, "target alone" in heading.text) == (True, False)
    window.conversation.show(Session.of([made_up_run()]))
    assert "faster" in panel.verdict.headline.text()
    assert ("beside 2" in heading.text, "target alone" in heading.text) == (False, True)


@pytest.fixture
def instrument(qtbot, open_window):
    """A hidden panel and inspector of their own, and a list of all that they ask for."""
    window, asked = open_window(), []
    navigation, selection = window.state.navigation, Selection(window)
    navigation.disconnect(window)
    for signal in (navigation.page_wanted, navigation.settings_wanted, navigation.tour_wanted):
        signal.connect(lambda what="tour": asked.append(what))
    actions = {}
    for name in ("baseline", "draft anyway", "regenerate", "inspect"):
        actions[name] = QAction(window, triggered=lambda _=False, name=name: asked.append(name))
    panel, inspector = (
        SpeedPanel(selection, window.state, actions),
        Inspector(selection, window.state.theme, window.state.navigation),
    )
    for part in (panel, inspector):
        part.setParent(window)
    return SimpleNamespace(
        window=window,
        selection=selection,
        actions=actions,
        panel=panel,
        inspector=inspector,
        asked=asked,
    )


def test_every_next_step_does_something(instrument):
    panel, preferences = instrument.panel, instrument.window.preferences
    panel.show()
    assert set(STEPS) == set(get_args(Step))
    for step, declared in STEPS.items():
        instrument.asked.clear()
        panel.next_step.offer(step)
        panel.next_step.click()
        assert instrument.asked == [declared.action or declared.page or declared.reveals]
        assert declared.page in ("", *PAGES)
        assert declared.reveals in ("", *SETTINGS)
        assert panel.next_step.sizeHint().width() <= panel.minimumWidth() - 40, step

    preferences.update_settings(draft_tokens=8)
    too_long = made_up_run(kept=[0, 1], length=8, verify_ms=300)
    instrument.selection.choose(changed_run(too_long, {"draft_tokens": 8}))
    instrument.actions["regenerate"].setEnabled(False)
    assert not panel.next_step.isEnabled()
    instrument.actions["regenerate"].setEnabled(True)
    instrument.asked.clear()
    panel.next_step.click()
    panel.compare_button.click()
    assert (preferences.now.options.draft_tokens, instrument.asked) == (
        None,
        ["regenerate", "baseline"],
    )


def test_hidden_views_draw_nothing_and_catch_up_when_shown(instrument):
    panel, inspector = instrument.panel, instrument.inspector
    instrument.selection.choose(made_up_run(), 5)
    assert (panel.views, panel.verdict.headline.text(), inspector.strip.columns) == ({}, "", [])
    panel.show()
    inspector.show()
    assert "faster" in panel.verdict.headline.text()
    assert panel.views[charts.speed_chart].marker.value() == 5.5
    assert inspector.title.text().startswith("Round 3 of")
    for part in (panel, inspector):
        next(b for b in part.findChildren(QPushButton) if b.toolTip() == TOUR_TIP).click()
    assert instrument.asked == ["tour", "tour"]


def test_an_edited_reply_says_who_wrote_it(instrument):
    panel, inspector = instrument.panel, instrument.inspector
    panel.show()
    inspector.show()
    instrument.selection.choose(edited_run("Mine."))
    for action in inspector.named_actions.values():
        action.trigger()
    assert (panel.verdict.headline.text(), panel.next_step.step) == ("Edited reply", "regenerate")
    assert inspector.outcome.text().startswith("You wrote this reply")
    instrument.selection.choose(edited_run("Mine, ", "and the model's."), 0)
    assert "start was typed in" in panel.explanation.text()
    assert inspector.reason.text().startswith("You wrote the reply's start")
