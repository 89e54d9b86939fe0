"""The window shows what the prompt cache holds on disk, and deletes it with its owner."""

from PySide6.QtCore import Qt

from app.system import cache_folder
from app.system.units import format_bytes
from tests.support.driving import (
    TIMEOUT_MS,
    agree,
    press,
    send,
    set_fields,
    start_server,
    wait_until_idle,
)
from tests.support.serving import sdk_for

APPLES, PEARS = "apples " * 20, "pears " * 20


def has_files(owner):
    return any(path.suffix == cache_folder.suffix_for(owner) for path, _ in cache_folder.files())


def chat_until_cached(qtbot, window, text):
    """Returns the run, and the owner of its files."""
    run = send(qtbot, window, text)
    owner = cache_folder.owner_of(window.conversation.journal.path)
    qtbot.waitUntil(lambda: has_files(owner), timeout=TIMEOUT_MS)
    return run, owner


def test_the_size_follows_the_engine_and_the_button_clears_it(qtbot, open_window, pair):
    window = open_window(pair[0])
    set_fields(window, max_tokens=3)
    window.state.navigation.settings_wanted.emit("prompt_cache_mb")
    form = window.settings.prompt_cache
    qtbot.waitUntil(lambda: form.held.text() == "None cached")
    assert not form.clear_button.isEnabled()
    chat_until_cached(qtbot, window, APPLES)
    qtbot.waitUntil(
        lambda: form.held.text() == f"{format_bytes(cache_folder.size_bytes())} cached",
        timeout=TIMEOUT_MS,
    )
    form.clear_button.click()
    agree(window)
    qtbot.waitUntil(lambda: form.held.text() == "None cached", timeout=TIMEOUT_MS)
    assert list(cache_folder.files()) == []
    assert send(qtbot, window, "More").prompt_read.cached_tokens == 0


def test_the_folder_is_not_measured_while_its_size_is_hidden(qtbot, open_window, monkeypatch):
    scans = []
    monkeypatch.setattr(cache_folder, "size_bytes", lambda: scans.append(1) or 0)
    window = open_window()
    window.show_page("Server")
    wait_until_idle(qtbot, window)
    assert scans == []
    window.server.tabs.setCurrentWidget(window.server.storage)
    qtbot.waitUntil(lambda: window.server.storage.prompt_cache.held.text() == "None cached")
    assert scans


def test_the_cap_applies_once_it_is_typed_and_shows_on_both_pages(qtbot, open_window):
    window = open_window()
    typed, other = window.server.storage.prompt_cache.cap, window.settings.prompt_cache.cap
    typed.selectAll()
    qtbot.keyClicks(typed, "500")
    assert window.preferences.now.placement.prompt_cache_mb == 8000
    qtbot.keyClick(typed, Qt.Key.Key_Return)
    assert (window.preferences.now.placement.prompt_cache_mb, other.value()) == (500, 500)


def test_deleting_a_chat_deletes_its_cached_prompts_alone(qtbot, open_window, pair):
    window = open_window(pair[0])
    set_fields(window, max_tokens=3)
    _, kept = chat_until_cached(qtbot, window, APPLES)
    press(qtbot, window, "Ctrl+N")
    _, deleted = chat_until_cached(qtbot, window, PEARS)
    wait_until_idle(qtbot, window)
    window.chat.history.named_actions["delete"].trigger()
    assert "cached prompts" in agree(window)
    assert (has_files(kept), has_files(deleted)) == (True, False)
    assert send(qtbot, window, PEARS).prompt_read.cached_tokens < len("<|im_start|>user pears")


def test_deleting_the_stored_requests_deletes_their_cached_prompts(qtbot, open_window, pair):
    window = open_window(pair[0])
    set_fields(window, max_tokens=3)
    _, chat = chat_until_cached(qtbot, window, APPLES)
    form, address = window.server.storage, start_server(qtbot, window)

    def cached_tokens():
        with sdk_for(address) as sdk:
            messages = [{"role": "user", "content": PEARS}]
            reply = sdk.chat.completions.create(model="", messages=messages, max_tokens=3)
        return reply.usage.prompt_tokens_details.cached_tokens

    at_first = cached_tokens()
    qtbot.waitUntil(
        lambda: has_files(cache_folder.SERVED) and form.delete_button.isEnabled(),
        timeout=TIMEOUT_MS,
    )
    form.delete_button.click()
    assert "cached prompts" in agree(window)
    assert (has_files(chat), has_files(cache_folder.SERVED)) == (True, False)
    assert cached_tokens() == at_first
