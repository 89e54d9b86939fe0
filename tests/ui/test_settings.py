import pytest
from msgspec.structs import replace
from PySide6.QtCore import Qt

from app.protocol.settings import Sampling
from app.runs.opening import open_session
from tests.support import tiny
from tests.support.driving import field, press, send, set_fields, wait_until_idle
from tests.support.running import draftscope


def test_a_preset_sets_the_sampling_and_keeps_the_seed(open_window):
    window = open_window()
    drawer = window.settings
    set_fields(window, seed=7, top_k=3)
    assert drawer.presets.currentText() == "Custom"
    drawer.presets.setCurrentText("Greedy")
    drawer.presets.activated.emit(drawer.presets.currentIndex())
    sampling = window.preferences.now.options.sampling
    assert (sampling.temperature, sampling.seed, field(window, "top_k").value()) == (0, 7, 40)


def test_a_number_out_of_range_is_marked_and_not_used(qtbot, open_window):
    window = open_window()
    top_p = field(window, "top_p")
    for typed, value, tone in (("0,5", 0.5, ""), ("7", 0.5, "warning"), ("x", 0.5, "warning")):
        set_fields(window, top_p=typed)
        assert (window.preferences.now.options.sampling.top_p, top_p.property("tone")) == (
            value,
            tone,
        )
    qtbot.keyClick(top_p, Qt.Key.Key_Up)
    assert (top_p.text(), window.preferences.now.options.sampling.top_p) == ("0.55", 0.55)


def test_a_new_chat_takes_the_publishers_sampling_but_a_command_does_not(
    qtbot, open_window, tmp_path, pair
):
    values = {"general.sampling.temp": 0.6, "general.sampling.top_k": 20}
    values["general.sampling.top_p"] = 7.0  # out of range
    model = tiny.scripted_model(tmp_path / "m.gguf", b":ok", values=values)
    window = open_window(model)

    def sampling():
        return replace(send(qtbot, window, "Hi").started.request.options.sampling, seed=None)

    assert sampling() == Sampling(temperature=0.6, top_k=20)
    assert window.settings.presets.currentText() == "The publisher's"
    set_fields(window, temperature=0.1)
    assert sampling().temperature == pytest.approx(0.1)
    first = window.conversation.journal.path
    press(qtbot, window, "Ctrl+N")
    assert sampling() == Sampling(temperature=0.6, top_k=20)
    set_fields(window, top_k=5)
    window.settings.keep_buttons[0].click()
    window.open_path(first)
    wait_until_idle(qtbot, window)
    assert sampling() == Sampling(temperature=0.1, top_k=20)
    press(qtbot, window, "Ctrl+N")
    assert window.preferences.now.options.sampling == Sampling(temperature=0.6, top_k=5)
    window.preferences.choose_target(str(pair[0]))
    assert window.preferences.now.options.sampling == Sampling()
    draftscope("generate", "--target", model, "--prompt", "Hi", "--log", tmp_path / "log")
    [run] = open_session(tmp_path / "log").runs
    assert replace(run.request.options.sampling, seed=None) == Sampling()
