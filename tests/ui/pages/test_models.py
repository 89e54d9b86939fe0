from pathlib import Path

import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QMessageBox

from app.gguf.memory import FreeMemory
from app.models.catalogue import load_catalogue
from app.system.units import format_bytes
from tests.support import tiny
from tests.support.drafts import heavy_model
from tests.support.driving import drop, wait_until_idle
from tests.support.vision import random_projector

LEFT = Qt.MouseButton.LeftButton
TIMEOUT_MS = 60_000


def wait(qtbot, condition):
    qtbot.waitUntil(lambda: bool(condition()), timeout=TIMEOUT_MS)


def names(table):
    return [table.rows.index(row, 0).data() for row in range(table.rows.rowCount())]


def open_models(qtbot, open_window):
    window = open_window()
    window.show_page("Models")
    return window, window.models


def menu_item(library, words):
    library.menu_button.click()
    library.menu.close()
    return next(item for item in library.menu.actions() if item.text().startswith(words))


def spoken(table):
    rows, role = table.rows, Qt.ItemDataRole.AccessibleDescriptionRole
    return [rows.index(row, 0).data(role) for row in range(rows.rowCount())]


@pytest.mark.posix
def test_a_dropped_folder_gives_a_pair_without_the_network(qtbot, open_window, hub, tmp_path):
    target = tiny.random_model(tmp_path / "mine" / "<b>big.gguf", width=256)
    draft = tiny.random_model(tmp_path / "mine" / "small.gguf")
    (tmp_path / "mine" / "page.gguf").write_text("<html>")
    drop(window := open_window(), tmp_path / "mine")
    library, advisor = window.models.library_tab, window.models.advisor
    wait(qtbot, lambda: names(library.table) == ["<b>big", "small", "page"])
    assert "2 models" in window.welcome.found.text()

    library.table.choose(2)
    assert "web page" in advisor.empty.message.text()
    library.table.choose(0)
    assert not menu_item(library, "Delete").isEnabled()
    wait(qtbot, lambda: names(advisor.drafts) == ["small", "No draft model"])
    advisor.drafts.choose(0)
    assert "of RAM free" in advisor.memory.text()
    qtbot.mouseClick(advisor.pair_button, LEFT)
    assert window.chat.isVisible()
    assert (window.preferences.now.target, window.preferences.now.draft) == (
        str(target),
        str(draft),
    )
    assert hub.requests == []

    menu_item(library, "Stop listing").trigger()
    wait(qtbot, lambda: not library.table.rows.objects)
    assert target.exists()


def test_deleting_asks_first(qtbot, open_window, home):
    path = tiny.random_model(home / "models" / "ours.gguf")
    window, page = open_models(qtbot, open_window)
    window.preferences.choose_target(str(path))
    wait(qtbot, lambda: page.library_tab.table.rows.objects)
    page.library_tab.table.choose(0)
    for answer, remains in (
        (QMessageBox.StandardButton.Cancel, True),
        (QMessageBox.StandardButton.Yes, False),
    ):
        menu_item(page.library_tab, "Delete").trigger()
        question = next(box for box in page.findChildren(QMessageBox) if box.isVisible())
        qtbot.mouseClick(question.button(answer), LEFT)
        assert (path.exists(), window.preferences.now.target is not None) == (remains, remains)


def test_from_a_search_to_a_downloaded_pair(qtbot, open_window, hub, tmp_path, monkeypatch):
    files = {
        f"big-{quant}.gguf": tiny.random_model(
            tmp_path / "x.gguf", width=512, quant=quant
        ).read_bytes()
        for quant in ("Q4_0", "Q8_0", "F16")
    }
    hub.add("maker/llama-big", files, gguf={"total": 2_500_000, "chat_template": "<think>"})
    small = tiny.random_model(tmp_path / "x.gguf").read_bytes()
    hub.add("maker/llama-small", {"small-Q8_0.gguf": small}, gguf={"total": 90_000})
    monkeypatch.setattr("app.models.shortlist.free_memory", lambda _: FreeMemory(10**10))
    window, page = open_models(qtbot, open_window)
    page.tabs.setCurrentWidget(page.search)
    qtbot.keyClicks(page.search.words, "big\r")
    wait(qtbot, lambda: names(page.search.table) == ["maker/llama-big"])
    assert spoken(page.search.table) == ["2M, Reasoning"]
    page.search.table.choose(0)
    wait(qtbot, lambda: "small-Q8_0" in names(page.advisor.drafts))
    assert (page.advisor.files.count(), page.advisor.files.currentText()[:4]) == (3, "Q8_0")

    page.advisor.drafts.choose(0)
    qtbot.mouseClick(page.advisor.pair_button, LEFT)
    wait(qtbot, window.chat.isVisible)
    now = window.preferences.now
    assert (Path(now.target).read_bytes(), Path(now.draft).read_bytes()) == (
        files["big-Q8_0.gguf"],
        small,
    )


def test_a_search_that_hangs_blocks_nothing(qtbot, open_window, hub):
    hub.add("maker/model", {"m.gguf": b"GGUF" * 999})
    hub.hold_after = 1
    _, page = open_models(qtbot, open_window)
    page.tabs.setCurrentWidget(page.search)
    qtbot.keyClicks(page.search.words, "maker/model\r")
    wait(qtbot, lambda: hub.storage_requests)
    hub.rate_limited = True
    qtbot.keyClicks(page.search.words, "\r")
    wait(qtbot, lambda: "rate limit" in page.search.table.message.text())


def test_downloads_pause_survive_a_restart_and_cancel(qtbot, open_window, hub, pair, home):
    listed = load_catalogue()[0]
    for model, path in zip((listed.target, listed.draft), pair, strict=True):
        hub.add(model.repository, {f"renamed.{model.quantisation.lower()}.gguf": path.read_bytes()})
    hub.hold_after = 50_000
    window, page = open_models(qtbot, open_window)
    page.tabs.setCurrentWidget(page.catalogue)
    page.catalogue.table.choose(0)
    assert hub.requests == []
    qtbot.mouseClick(page.catalogue.summary.chat_button, LEFT)
    draft, target = page.queue.downloads
    wait(qtbot, lambda: draft.progress and draft.progress.done)
    assert target.state == "waiting"
    qtbot.mouseClick(page.downloads.rows[draft].pause_button, LEFT)
    wait(qtbot, lambda: target.progress and target.progress.done)
    window.close()

    hub.hold_after = None
    hub.requests.clear()
    window, page = open_models(qtbot, open_window)
    draft, target = page.queue.downloads
    assert (draft.state, target.state, hub.requests) == ("paused", "paused", [])
    qtbot.mouseClick(page.downloads.rows[target].cancel_button, LEFT)
    qtbot.mouseClick(page.downloads.rows[draft].pause_button, LEFT)
    wait(qtbot, lambda: page.library_tab.table.rows.objects)
    assert draft.path.read_bytes() == pair[1].read_bytes()
    assert hub.storage_requests[-1]["Range"] == "bytes=50000-"
    assert not list(home.rglob("*.part"))
    assert page.downloads.isHidden()


def test_choosing_rows_starts_no_engine(qtbot, open_window, home, monkeypatch):
    for number in range(4):
        tiny.random_model(home / f"models/{number}.gguf", noise=0.01 * number)
    window, page = open_models(qtbot, open_window)
    wait_until_idle(qtbot, window)
    monkeypatch.setattr("app.client.doctor.run_apart", None)
    for row in range(4):
        page.library_tab.table.choose(row)
        wait_until_idle(qtbot, window)
        assert len(names(page.advisor.drafts)) == 4


def test_the_catalogue_says_what_fits_without_the_network(qtbot, open_window, hub, monkeypatch):
    free = FreeMemory(9 * 10**9)
    monkeypatch.setattr("app.ui.pages.models.catalogue_tab.free_memory", lambda _: free)
    window = open_window()
    window.show_page("Models")
    window.models.tabs.setCurrentWidget(catalogue := window.models.catalogue)
    wait_until_idle(qtbot, window)
    fits = [words.rpartition(", ")[2] for words in spoken(catalogue.table)]
    assert (fits[:3], fits[-1], hub.requests) == (["Fits"] * 3, "Too large", [])


def test_a_search_that_is_not_served_does_not_blame_the_spelling(
    qtbot, open_window, hub, monkeypatch
):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "ENDPOINT", f"{hub.url}/mirror")
    _, page = open_models(qtbot, open_window)
    qtbot.keyClicks(page.search.words, "llama\r")
    wait(qtbot, lambda: not page.search.task.is_busy)
    assert "search cannot be reached" in page.search.table.message.text()


def test_the_library_says_what_each_model_is_and_filters_by_it(
    qtbot, open_window, hub, home, monkeypatch
):
    monkeypatch.setattr("app.models.dry_run.DryRunner.problem", lambda *_: None)
    for place in ("ui.state.library.free_memory_quickly", "models.shortlist.free_memory"):
        monkeypatch.setattr(f"app.{place}", lambda _: FreeMemory(10**9))
    heavy_model(home / "models/huge-q4_k_m.gguf", 2000)
    thinker = tiny.random_model(home / "models/thinker.gguf", template="<think>{{ tool_calls }}")
    window, page = open_models(qtbot, open_window)
    library = page.library_tab
    wait_until_idle(qtbot, window)
    huge, small = spoken(library.table)
    assert huge.endswith("2.0 GB, Too large")
    assert small.endswith("Reasoning, Tools, Fits")
    page.advisor.steps.buttons["Find a smaller file"].click()
    assert (page.search.isVisible(), page.search.words.text()) == (True, "huge")
    page.tabs.setCurrentWidget(library)
    for words, shown in (("TOOLS llama", ["thinker"]), ("hug", ["huge-q4_k_m"]), ("absent", [])):
        library.words.setText(words)
        assert names(library.table) == shown
    library.table.empty.steps.buttons["Show all"].click()
    library.kinds.setCurrentText("That fit")
    assert (names(library.table), library.total.text()[:13]) == (["thinker"], "1 of 2 models")

    wait_until_idle(qtbot, window)
    page.advisor.summary.chat_button.click()
    assert (window.page_name, window.preferences.now.target) == ("Chat", str(thinker))
    assert "Target, Reasoning" in spoken(library.table)[0]
    window.state.client.submit(window.preferences.setup)
    wait(qtbot, lambda: "Target, Loaded" in spoken(library.table)[0])


def test_a_download_does_not_change_the_model_of_a_chat_in_view(qtbot, open_window, hub, pair):
    listed = load_catalogue()[0]
    for model in listed.models:
        hub.add(model.repository, {f"m.{model.quantisation}.gguf": pair[1].read_bytes()})
    window = open_window(pair[0])
    window.show_page("Models")
    window.models.tabs.setCurrentWidget(window.models.catalogue)
    window.models.catalogue.summary.chat_button.click()
    window.show_page("Chat")
    wait(qtbot, lambda: not window.models.queue.downloads)
    assert window.preferences.now.target == str(pair[0])
    window.models.notice.buttons["Chat with it"].click()
    assert Path(window.preferences.now.target).name == f"m.{listed.target.quantisation}.gguf"
    wait(qtbot, lambda: "Downloaded" in spoken(window.models.catalogue.table)[0])
    assert window.models.catalogue.summary.chat_button.text() == "Chat with this model"


def publish_seeing_model(hub, tmp_path):
    model = tiny.random_model(tmp_path / "published/Eye-Q8_0.gguf", architecture="qwen3vl")
    projector = random_projector(model, path=model.with_name("mmproj-F16.gguf"))
    hub.add("maker/eye", {file.name: file.read_bytes() for file in (model, projector)})
    return model, projector


def test_a_download_brings_the_projector(qtbot, open_window, hub, tmp_path):
    model, projector = publish_seeing_model(hub, tmp_path)
    window, page = open_models(qtbot, open_window)
    page.tabs.setCurrentWidget(page.search)
    qtbot.keyClicks(page.search.words, "maker/eye\r")
    wait(qtbot, lambda: names(page.search.table) == ["maker/eye"])
    page.search.table.choose(0)
    wait(qtbot, lambda: "includes its projector" in page.advisor.projector.text.text())
    both = format_bytes(model.stat().st_size + projector.stat().st_size)
    assert both in page.advisor.summary.chat_button.text()
    page.advisor.summary.chat_button.click()
    wait(qtbot, lambda: window.preferences.now.target and page.library_tab.table.rows.objects)
    [entry] = page.library_tab.table.rows.objects
    assert Path(entry.projector).read_bytes() == projector.read_bytes()
    assert "Vision" in spoken(page.library_tab.table)[0]


def test_a_missing_projector_is_one_click_away(qtbot, open_window, hub, tmp_path):
    publish_seeing_model(hub, tmp_path)
    studio = Path.home() / ".lmstudio/models/maker/eye"
    tiny.random_model(studio / "Eye-Q8_0.gguf", architecture="qwen3vl")
    _, page = open_models(qtbot, open_window)
    note = page.advisor.projector
    wait(qtbot, note.get_button.isVisible)
    assert ("No projector" in spoken(page.library_tab.table)[0], hub.requests) == (True, [])
    qtbot.mouseClick(note.get_button, LEFT)
    wait(qtbot, lambda: "sees through mmproj-F16.gguf" in note.text.text())
    assert ("Vision" in spoken(page.library_tab.table)[0], note.get_button.isHidden()) == (
        True,
    ) * 2


def test_a_shared_projector_counts_once_and_goes_with_its_last_model(qtbot, open_window, home):
    models = [
        tiny.random_model(home / f"models/Eye-{quant}.gguf", architecture="qwen3vl")
        for quant in ("Q4_0", "Q8_0")
    ]
    projector = random_projector(models[0], path=home / "models/mmproj-Eye-F16.gguf")
    tiny.random_model(home / "models/text.gguf")
    _, page = open_models(qtbot, open_window)
    library = page.library_tab
    library.kinds.setCurrentText("Vision")
    wait(qtbot, lambda: names(library.table) == ["Eye-Q4_0", "Eye-Q8_0"])
    stored_bytes = sum(file.stat().st_size for file in (*models, projector))
    assert library.total.text() == f"2 of 3 models · {format_bytes(stored_bytes)}"
    for is_last in (False, True):
        wait(qtbot, lambda left=2 - is_last: len(names(library.table)) == left)
        library.table.choose(0)
        menu_item(library, "Delete").trigger()
        question = next(box for box in page.findChildren(QMessageBox) if box.isVisible())
        assert ("and its projector" in question.text()) == is_last
        qtbot.mouseClick(question.button(QMessageBox.StandardButton.Yes), LEFT)
        assert projector.exists() != is_last
