import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication

from app.ui.inspector.tour import TourDialog
from app.ui.inspector.tour_script import choose_round, slides_for
from app.ui.inspector.tour_stage import ORDER, TourStage
from tests.support.made_up import WRONG, made_up_run


def test_the_tour_walks_through_a_recorded_round_and_opens_its_reply(qtbot, open_window, hub):
    window = open_window()
    tour = TourDialog(window.state, window)
    tour.open()
    tour.activateWindow()
    qtbot.waitUntil(lambda: QApplication.activeWindow() is tour)
    shown, texts = tour.shown, [tour.text.text()]
    assert shown.round.accepted
    assert shown.run.text.startswith(shown.text_before + "".join(t.text for t in shown.tokens))
    assert not tour.back_button.isEnabled()
    for _ in tour.slides:
        qtbot.keyClick(tour, Qt.Key.Key_Right)
        texts.append(tour.text.text())
        tour.grab()
    assert texts[:-1] == [slide.text for slide in tour.slides]
    assert any(f"{shown.round.draft_ms:.0f} ms" in text for text in texts)
    assert (tour.width() <= 1024, tour.height() <= 640) == (True, True)
    qtbot.keyClick(tour, Qt.Key.Key_Left)
    assert not any(step.isVisible() for step in tour.next_steps.values())
    tour.next_button.click()
    tour.next_steps["Step through this reply"].click()
    assert window.chat.inspector.isVisible()
    assert window.chat.selection.run.text == shown.run.text
    assert (window.state.client.pid, hub.requests) == (None, [])


@pytest.mark.parametrize(
    ("kept", "words", "saving"),
    [((0, 3, 2), f"The guess was “{WRONG}”", "saved 109 ms"), ((3,), "also gave", "saved 209 ms")],
)
def test_the_round_and_its_figures_come_from_the_recording(qtbot, open_window, kept, words, saving):
    shown = choose_round([made_up_run(kept=kept)])  # 191 ms a round, and 100 ms a token alone
    slides = {slide.scene: slide for slide in slides_for(shown)}
    assert words in slides["correct"].text
    assert slides["time"].title == f"This round {saving}"
    stage = TourStage(shown, open_window().state.theme)
    qtbot.addWidget(stage)
    for scene in ORDER:
        stage.show_scene(scene)
        stage.grab()
