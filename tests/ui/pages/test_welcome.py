from app.models.starter import DRAFT, TARGET
from tests.support.driving import LEFT, TIMEOUT_MS, press, set_fields, wait_until_idle


def test_the_first_run_fetches_the_pair_only_when_asked(qtbot, open_window, hub, pair):
    for model, path in zip((TARGET, DRAFT), pair, strict=True):
        hub.add(f"unsloth/{model.name}-GGUF", {f"{model.name}-Q8_0.gguf": path.read_bytes()})
    hub.hold_after = 1000
    window = open_window()
    welcome = window.welcome
    assert (welcome.isVisible(), hub.requests) == (True, [])
    assert "2.0 GB" in welcome.starter_button.text()
    qtbot.mouseClick(welcome.starter_button, LEFT)
    qtbot.waitUntil(lambda: "Downloading" in welcome.progress.stage.text(), timeout=TIMEOUT_MS)
    qtbot.mouseClick(welcome.starter_button, LEFT)
    qtbot.waitUntil(lambda: "Cancelled" in welcome.notice.message.text())
    hub.hold_after = None
    qtbot.mouseClick(welcome.starter_button, LEFT)
    qtbot.waitUntil(window.chat.isVisible, timeout=TIMEOUT_MS)
    set_fields(window, max_tokens=4)
    qtbot.mouseClick(window.chat.examples.buttons["Story"], LEFT)
    wait_until_idle(qtbot, window)
    assert window.conversation.session.runs[0].started.engine.draft.file == DRAFT.path.name


def test_a_first_launch_races_a_recording_offline(qtbot, open_window, hub):
    window = open_window()
    qtbot.mouseClick(window.welcome.recording_button, LEFT)
    fast, slow = window.compare.lanes
    qtbot.waitUntil(lambda: len(fast.run.tokens) > len(slow.run.tokens) + 5, timeout=TIMEOUT_MS)
    assert slow.verdict.headline.text() == "Target alone"
    press(qtbot, window, "Esc")
    assert (window.compare.player.is_playing, hub.requests) == (False, [])


def test_settings_open_beside_the_cards_and_a_request_for_a_target_goes(qtbot, open_window, pair):
    window = open_window()
    press(qtbot, window, "Ctrl+,")
    assert (window.welcome.starter_button.isVisible(), window.settings.isVisible()) == (
        True,
        True,
    )
    window.show_chat()
    window.chat.messenger.send_text("Hi")
    assert window.chat.notice.isVisible()
    window.preferences.choose_target(str(pair[0]))
    assert not window.chat.notice.isVisible()


def test_the_tour_is_offered(qtbot, open_window):
    window = open_window()
    with qtbot.waitSignal(window.state.navigation.tour_wanted):
        qtbot.mouseClick(window.welcome.tour_button, LEFT)
