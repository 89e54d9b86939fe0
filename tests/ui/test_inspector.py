import pytest
from PySide6.QtCore import QPointF
from PySide6.QtWidgets import QApplication

from app.runs import charts
from app.runs.session import Session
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
    assert chat.inspector.reason.text() == "Stopped at 3: the draft length is fixed."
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
