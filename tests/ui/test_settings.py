import pytest
from msgspec.structs import replace
from PySide6.QtCore import QObject, QPoint, QPointF, Qt
from PySide6.QtGui import QWheelEvent
from PySide6.QtWidgets import QApplication

from app.experiments.configuration import Configuration
from app.experiments.tune import applied
from app.gguf.model_file import open_model
from app.protocol.events import Build
from app.protocol.settings import Options, Placement, Sampling, flatten
from app.runs.opening import open_session
from app.ui.settings.advice import Situation, advice_on
from app.ui.settings.named import NameDialog
from app.ui.settings.panel import FIELDS
from app.ui.state.preferences import LivePreferences, Preferences, Preset
from app.ui.widgets.fields import NumberField
from tests.support import tiny
from tests.support.driving import LEFT, agree, field, press, send, set_fields, wait_until_idle
from tests.support.running import ROOT, draftscope

CPU_BUILD = Build(
    draftscope="", llama_cpp_python="", features="", gpu_offload=False, kernels="avx2"
)


def reveal(window, name):
    window.state.navigation.settings_wanted.emit(name)
    return window.settings.editors.get(name)


def pick(chooser, name):
    chooser.box.setCurrentText(name)
    chooser.box.activated.emit(chooser.box.currentIndex())


def name_dialog(window):
    [dialog] = [dialog for dialog in window.findChildren(NameDialog) if dialog.isVisible()]
    return dialog


def save_as(window, chooser, name, with_prompt=False):
    chooser.save_button.click()
    dialog = name_dialog(window)
    dialog.name.setText(name)
    dialog.with_prompt.setChecked(with_prompt)
    dialog.done_button.click()


def test_every_setting_can_be_revealed_and_its_group_stays_open(open_window):
    window = open_window()
    window.resize(1024, 640)
    window.settings.show_build(CPU_BUILD)  # which hides some
    for name in FIELDS:
        editor = reveal(window, name)
        control = editor.widget if editor else window.settings.prompt_cache.cap
        assert control.hasFocus(), name
        assert control.visibleRegion().boundingRect() == control.rect(), name
    window.settings.groups["Reply"].heading.click()
    window.settings.close_button.click()
    assert window.settings.isHidden()
    window.close()
    groups = open_window().settings.groups
    assert [title for title, group in groups.items() if not group.heading.isChecked()] == [
        "Defaults",
        "Reply",
    ]


def test_a_slider_applies_once_it_is_let_go_and_ignores_the_wheel(qtbot, open_window):
    window = open_window()
    editor, changes = reveal(window, "temperature"), []
    slider = editor.slider
    window.preferences.changed.connect(lambda: changes.append(window.preferences.now))
    keys = Qt.KeyboardModifier.NoModifier
    turn = QPoint(), QPoint(0, -120), Qt.MouseButton.NoButton, keys, Qt.ScrollPhase.NoScrollPhase
    QApplication.sendEvent(slider, QWheelEvent(QPointF(5, 5), QPointF(5, 5), *turn, False))
    assert editor.widget.text() == "0.8"

    qtbot.mousePress(slider, LEFT, pos=QPoint(2, 10))
    assert editor.widget.text() == "0.0"
    for x in range(2, slider.width() + 20, 10):
        qtbot.mouseMove(slider, QPoint(x, 10))
    window.state.engine.polled.emit(None)  # as happens each second
    assert (editor.widget.text(), changes) == ("2.0", [])
    qtbot.mouseRelease(slider, LEFT, pos=QPoint(slider.width(), 10))
    assert [now.options.sampling.temperature for now in changes] == [2]

    set_fields(window, temperature="3,5")  # beyond the slider
    assert (changes[-1].options.sampling.temperature, slider.value()) == (3.5, slider.maximum())
    editor.reset_button.click()
    assert (changes[-1].options.sampling, editor.reset_button.isVisible()) == (Sampling(), False)

    editor = reveal(window, "context")
    changes.clear()
    qtbot.keyClicks(editor.widget, "32768")
    qtbot.waitUntil(lambda: bool(changes))
    assert [now.placement.context for now in changes] == [32_768]
    qtbot.keyClick(editor.slider, Qt.Key.Key_Left)
    qtbot.waitUntil(lambda: changes[-1].placement.context == 24_576)
    editor.reset_button.click()
    assert (changes[-1].placement.context, editor.widget.text()) == (None, "")

    editor = reveal(window, "rpc")
    set_fields(window, rpc="somewhere")
    assert (window.preferences.now.placement.rpc, "HOST:PORT" in editor.note.text()) == ((), True)
    set_fields(window, zoom=3)
    field(window, "show_reasoning").click()
    assert (window.preferences.now.view.zoom, window.preferences.now.view.reasoning) == (3, False)


@pytest.mark.parametrize(
    ("name", "typed", "value", "is_marked"),
    [
        ("top_p", " 0,5", 0.5, False),
        ("top_p", "1.5", 0.25, True),  # and not the 1 on the way there
        ("top_p", "x", 0.25, True),
        ("context", "32,768", 32_768, False),
        ("context", "32 768", 32_768, False),
        ("context", "32,5", 64, True),
        ("context", "Auto", None, False),
    ],
)
def test_a_typed_number_is_read_or_marked(qtbot, name, typed, value, is_marked):
    before = 0.25 if name == "top_p" else 64
    qtbot.addWidget(number := NumberField(FIELDS[name].setting, before, type(before)))
    number.selectAll()
    qtbot.keyClicks(number, typed)
    assert (number.value(), number.property("tone") == "warning") == (value, is_marked)
    qtbot.keyClick(number, Qt.Key.Key_Up)
    assert number.value() == (value and value + (0.05 if name == "top_p" else 1))


def test_the_context_says_what_automatic_will_give(tmp_path):
    model = open_model(tiny.random_model(tmp_path / "m.gguf", context=65_536)).profile

    def advice(context=None, build=CPU_BUILD, **facts):
        values = flatten(Options(), Placement(context=context))
        return advice_on("context", Situation(values, 2, 2, model, build=build, **facts))

    assert advice().note == "Automatic gives as much of this model's 65,536 as fits in memory."
    assert advice().stops[-3:] == [32_768, 49_152, 65_536]
    assert advice(loaded_context=20_480).note == "Automatic gave 20,480 of this model's 65,536."
    assert advice(build=replace(CPU_BUILD, kernels="stock")).automatic == 4096
    assert [advice(context).is_warning for context in (65_536, 65_537)] == [False, True]


def test_a_control_that_does_nothing_hides_or_says_so(qtbot, open_window, pair):
    window = open_window(pair[0])
    layers, experts = reveal(window, "gpu_layers"), window.settings.editors["cpu_experts"]
    assert layers.slider.maximum() == window.state.chat_settings.profile.layers + 1
    reveal(window, "threads")
    window.settings.show_build(replace(CPU_BUILD, gpu_offload=True))
    assert (layers.isVisible(), experts.isVisible()) == (True, False)
    window.settings.show_build(CPU_BUILD)
    assert not layers.isVisible()
    window.preferences.update_settings(gpu_layers=3, reasoning="off")
    assert (layers.isVisible(), "does nothing" in layers.note.text()) == (True, True)
    assert "no switch" in window.settings.editors["reasoning"].note.text()


@pytest.mark.parametrize(("switch", "sent"), [("", "auto"), ("{{ enable_thinking }}", "off")])
def test_reasoning_is_chosen_only_for_a_model_with_the_switch(open_window, tmp_path, switch, sent):
    model = tiny.reciting_model(tmp_path / "m.gguf", ["Yes"], template=tiny.CHATML + switch)
    window = open_window(model)
    window.preferences.update_settings(reasoning="off")
    assert window.state.chat_settings.options.reasoning == sent
    assert window.preferences.now.options.reasoning == "off"


def test_presets_are_saved_changed_renamed_and_deleted(open_window):
    window = open_window()
    presets, prompt = window.settings.presets, reveal(window, "system_prompt").widget
    set_fields(window, seed=7, top_k=3)
    assert presets.box.currentText() == "Balanced (changed)"
    prompt.setPlainText("Be brief.")
    save_as(window, presets, "  <b>Mine ", with_prompt=True)
    pick(presets, "Greedy")
    assert window.preferences.now.options.sampling == Sampling(temperature=0, seed=7)
    assert not any(action.isEnabled() for action in presets.named_actions.values())
    prompt.clear()
    pick(presets, "<b>Mine")
    assert (field(window, "top_k").value(), prompt.toPlainText()) == (3, "Be brief.")

    set_fields(window, top_k=4)
    assert presets.box.currentText() == "<b>Mine (changed)"
    presets.named_actions["revert"].trigger()
    assert (field(window, "top_k").value(), presets.box.currentText()) == (3, "<b>Mine")
    set_fields(window, top_k=5)
    presets.named_actions["overwrite"].trigger()
    save_as(window, presets, "Other")
    pick(presets, "<b>Mine")
    presets.named_actions["rename"].trigger()
    dialog = name_dialog(window)
    for refused in (" ", "greedy", "OTHER", "Custom"):
        dialog.name.setText(refused)
        assert not dialog.done_button.isEnabled()
    dialog.name.setText("Terse")
    dialog.done_button.click()
    pick(presets, "Other")
    presets.named_actions["delete"].trigger()
    assert "Other" in agree(window)
    window.close()
    assert Preferences.load().presets == {"Terse": Preset(Sampling(top_k=5), "Be brief.")}
    assert open_window().settings.presets.box.currentText() == "Terse"


def test_a_system_prompt_is_saved_and_an_unsaved_one_is_not_lost_unasked(open_window):
    window = open_window()
    prompts, text = window.settings.system_prompts, reveal(window, "system_prompt").widget
    text.setPlainText("Answer in French.")
    assert prompts.box.currentText() == "Custom"
    save_as(window, prompts, "French")
    text.setPlainText("Réponds en français.")
    save_as(window, prompts, "french")
    assert window.preferences.now.system_prompts == {"french": "Réponds en français."}
    pick(prompts, "No system prompt")
    assert window.preferences.now.system_prompt == ""
    text.setPlainText("Long work")
    pick(prompts, "french")
    assert (text.toPlainText(), prompts.box.currentText()) == ("Long work", "Custom")
    agree(window)
    assert (text.toPlainText(), prompts.box.currentText()) == ("Réponds en français.", "french")


def test_stored_presets_open_and_older_settings_have_none():
    stored = Preferences.load_from(ROOT / "tests/fixtures/v1/settings-presets.json")
    assert stored.presets == {"Terse": Preset(Sampling(temperature=0.2), "Be brief.")}
    assert stored.system_prompts == {"French": "Answer in French."}
    assert (stored.before_tune, stored.open_groups) == ({"threads": 1}, ("Hardware",))
    older = Preferences.load_from(ROOT / "tests/fixtures/v1/settings.json")
    assert (older.presets, older.system_prompts) == ({}, {})


@pytest.fixture
def restart(qapp):
    """Gives the preferences as a new window has them, after saving the last ones."""
    parent = QObject()

    def restart(last=None):
        if last:
            last.save()
        return LivePreferences(parent)

    yield restart
    for preferences in parent.children():
        preferences.save()  # which stops its timer


OWN = {"threads": 1, "draft_threads": 3, "draft_gpu_layers": 4, "exact": False}
OWN |= {"speculation": "off", "draft_tokens": 6}
TUNED = {"threads": 2, "draft_threads": 1, "draft_gpu_layers": 0, "exact": True}
TUNED |= {"speculation": "lookup", "draft_tokens": None}


def tunable(preferences):
    values = flatten(preferences.now.options, preferences.now.placement)
    return {name: values[name] for name in Configuration.__struct_fields__ if name != "draft"}


def test_the_users_own_values_come_back_after_a_tune(restart):
    preferences = restart()
    preferences.choose_target("a.gguf")
    preferences.update_settings(**OWN)
    for _ in range(2):  # a second Tune must not take the first one's values for the user's
        applied.apply("a.gguf", Configuration(**TUNED))
        preferences.choose_target("a.gguf")
        assert tunable(preferences) == TUNED
    applied.apply("b.gguf", Configuration(threads=8))
    preferences.choose_target("b.gguf")
    assert tunable(preferences) == OWN | {"threads": 8, "speculation": "auto", "draft_tokens": None}
    preferences = restart(preferences)
    preferences.choose_target("c.gguf")
    assert tunable(preferences) == OWN

    preferences.choose_target("a.gguf")
    preferences.update_settings(threads=5)
    preferences.choose_target(None)
    assert tunable(preferences) == OWN | {"threads": 5}


def test_a_tune_in_older_settings_does_not_follow_to_another_target(restart):
    applied.apply("a.gguf", Configuration(speculation="lookup", threads=2))
    placement = Placement(threads=2, draft_threads=3)
    Preferences(target="a.gguf", options=Options(speculation="lookup"), placement=placement).save()
    preferences = restart()
    preferences.choose_target("b.gguf")
    assert (preferences.now.options, preferences.now.placement) == (
        Options(),
        Placement(draft_threads=3),
    )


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
    assert window.settings.presets.box.currentText() == "The publisher's"
    set_fields(window, temperature=0.1)
    assert sampling().temperature == pytest.approx(0.1)
    first = window.conversation.journal.path
    press(qtbot, window, "Ctrl+N")
    assert sampling() == Sampling(temperature=0.6, top_k=20)
    set_fields(window, top_k=5)
    window.settings.defaults.model_button.click()
    window.open_path(first)
    wait_until_idle(qtbot, window)
    assert sampling() == Sampling(temperature=0.1, top_k=20)
    press(qtbot, window, "Ctrl+N")
    assert window.preferences.now.options.sampling == Sampling(temperature=0.6, top_k=5)
    window.settings.defaults.forget_button.click()
    press(qtbot, window, "Ctrl+N")
    assert window.preferences.now.options.sampling == Sampling(temperature=0.6, top_k=20)
    window.preferences.choose_target(str(pair[0]))
    assert window.preferences.now.options.sampling == Sampling()
    draftscope("generate", "--target", model, "--prompt", "Hi", "--log", tmp_path / "log")
    [run] = open_session(tmp_path / "log").runs
    assert replace(run.request.options.sampling, seed=None) == Sampling()


def test_a_typed_system_prompt_outlasts_a_change_of_target(open_window, pair):
    window = open_window(pair[0])
    preferences, box = window.preferences, field(window, "system_prompt")
    box.setPlainText("This model's own.")
    window.settings.defaults.model_button.click()
    preferences.choose_target(str(pair[1]))
    assert box.toPlainText() == ""
    box.setPlainText("Saved nowhere.")
    preferences.choose_target(str(pair[0]))
    assert box.toPlainText() == "Saved nowhere."
