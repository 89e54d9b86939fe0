from tests.support.driving import LEFT, press, wait_until_idle


def test_evaluate_fills_its_heat_map_and_opens_a_replay(qtbot, open_window, pair):
    window = open_window(*pair)
    press(qtbot, window, "Ctrl+4")
    page = window.evaluate
    page.prompts.setCurrentText("Edits")
    page.tokens.setText("8")
    qtbot.mouseClick(page.start_button, LEFT)
    wait_until_idle(qtbot, window)
    assert (page.heat_map.rowCount(), page.heat_map.columnCount(), len(page.runs.objects)) == (
        3,
        2,
        16,
    )
    page.heat_map.setCurrentCell(1, 1)
    assert len(page.runs.objects) == 4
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
