import pytest

from app.gguf.memory import FreeMemory
from app.models import starter
from app.ui.state.preferences import Preferences
from tests.support.drafts import heavy_model, measure, measured_replies, relative, stranger
from tests.support.driving import TIMEOUT_MS, send, set_fields, wait_until_idle


@pytest.fixture(autouse=True)
def quick_library(monkeypatch):
    """Without the engines that dry runs and a survey of the memory would start."""
    monkeypatch.setattr("app.models.dry_run.DryRunner.problem", lambda *_: None)
    for name in ("automatic.free_memory_quickly", "shortlist.free_memory"):
        monkeypatch.setattr(f"app.models.{name}", lambda _: FreeMemory(10**11))


@pytest.fixture
def lonely(hub, home, tmp_path):
    """A target with no draft, and a Hub that has the starter's."""
    content = stranger(tmp_path / "small.gguf").read_bytes()
    hub.add(starter.DRAFT.repository, {starter.DRAFT.path.name: content})
    return heavy_model(home / "models/target.gguf", 1500)


def pick(picker, text):
    picker.setCurrentIndex(index := picker.findText(text))
    assert index >= 0
    picker.activated.emit(index)


def test_the_first_reply_waits_for_the_choice_which_holds_until_a_new_chat(
    qtbot, open_window, home
):
    target, draft = heavy_model(home / "models/t.gguf"), relative(home / "models/small.gguf")
    window = open_window(target, automatic_draft=True)
    set_fields(window, max_tokens=40)
    window.chat.messenger.send_text("Hi")
    wait_until_idle(qtbot, window)
    bar = window.chat.pair_bar
    assert window.conversation.session.runs[0].started.engine.draft.file == draft.name
    assert (bar.draft.currentText(), "estimate" in bar.verdict.words) == ("Automatic: small", True)
    qtbot.waitUntil(lambda: len(measured_replies(target, draft)) == 1, timeout=TIMEOUT_MS)

    measure(target, draft, [0.5] * 3)
    window.show_page("Compare")
    window.show_chat()
    assert send(qtbot, window, "On").started.engine.draft.file == draft.name
    window.named_actions["new"].trigger()
    wait_until_idle(qtbot, window)
    assert (window.preferences.setup.draft, bar.verdict.words) == (None, "No draft helped")


def test_each_target_keeps_its_own_draft_and_compare_follows(qtbot, open_window, home):
    for name in ("one", "two"):
        heavy_model(home / f"models/{name}.gguf")
    best, other = relative(home / "models/best.gguf"), stranger(home / "models/other.gguf")
    window = open_window()
    bar, lanes = window.chat.pair_bar, window.compare.lanes

    def drafts_after(picker, text):
        wait_until_idle(qtbot, window)
        pick(picker, text)
        wait_until_idle(qtbot, window)
        return [window.preferences.setup.draft, *(lane.configuration.draft for lane in lanes)]

    assert drafts_after(bar.target, "one") == [str(best)] * 3
    assert bar.draft.findText("two (too large to help)") > bar.draft.findText("other")
    assert drafts_after(lanes[1].draft, "No draft model") == [str(best), str(best), None]
    assert drafts_after(bar.draft, "other") == [str(other), str(other), None]
    assert bar.verdict.words == "Other tokenizer"
    assert drafts_after(bar.target, "two") == [str(best)] * 3
    assert drafts_after(bar.draft, "No draft model") == [None] * 3
    assert window.chat.draft_hint.isHidden()
    assert drafts_after(bar.target, "one") == [str(other)] * 3
    assert drafts_after(bar.draft, "Automatic") == [str(best)] * 3
    assert drafts_after(bar.target, "two") == [None] * 3


def test_older_settings_keep_no_draft_and_are_offered_automatic(qtbot, open_window, home):
    target, draft = heavy_model(home / "models/t.gguf"), relative(home / "models/small.gguf")
    (home / "settings.json").write_text(
        f'{{"format_version": 1, "target": "{target.as_posix()}", "draft": null}}'
    )
    window = open_window()
    wait_until_idle(qtbot, window)
    assert (window.preferences.setup.draft, window.chat.draft_hint.isVisible()) == (None, True)
    window.chat.draft_hint.accept_button.click()
    wait_until_idle(qtbot, window)
    assert (window.preferences.setup.draft, window.chat.draft_hint.isHidden()) == (str(draft), True)


def test_the_chat_fetches_the_named_draft_with_one_button(qtbot, open_window, hub, lonely):
    window = open_window(lonely, automatic_draft=True)
    wait_until_idle(qtbot, window)
    hint = window.chat.draft_hint
    assert "(145 MB)" in hint.message.text()
    assert (hint.isVisible(), hub.requests) == (True, [])
    hub.rate_limited = True
    hint.accept_button.click()
    wait_until_idle(qtbot, window)
    assert "rate limit" in hint.message.text()
    hub.rate_limited = False
    hint.accept_button.click()
    wait_until_idle(qtbot, window)
    assert (window.preferences.setup.draft, hint.isHidden()) == (str(starter.DRAFT.path), True)
    assert window.preferences.now.automatic_draft


def test_a_dismissed_hint_stays_away_and_the_models_page_still_fetches(qtbot, open_window, lonely):
    window = open_window(lonely, automatic_draft=True)
    wait_until_idle(qtbot, window)
    window.chat.draft_hint.dismiss_button.click()
    window.close()
    assert Preferences.load().automatic_draft
    window = open_window()
    wait_until_idle(qtbot, window)
    assert window.chat.draft_hint.isHidden()
    window.show_page("Models")
    wait_until_idle(qtbot, window)
    window.models.library_tab.table.choose(0)
    wait_until_idle(qtbot, window)
    assert window.models.advisor.pair_button.text() == "Download this draft and chat (145 MB)"
    window.models.advisor.pair_button.click()
    wait_until_idle(qtbot, window)
    assert window.preferences.setup.draft == str(starter.DRAFT.path)
