import json
import shutil
import subprocess
import threading

import psutil
import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QAbstractButton, QFileDialog, QMessageBox, QWidget

from app import __version__
from app.runs import charts
from app.runs.colours import DARK
from app.runs.opening import open_session
from app.runs.session import Session
from app.ui.shell.menus import MENUS, ShortcutList
from app.ui.widgets.actions import ACTIONS, PAGES
from tests.support import tiny
from tests.support.driving import TIMEOUT_MS, field, press, send, set_fields, wait_until_idle
from tests.support.made_up import made_up_run
from tests.support.running import COMMAND, ROOT, has_ended, wait_until


@pytest.mark.real
def test_from_prompt_to_exported_log_on_real_weights(
    qtbot, open_window, real_pair, tmp_path, monkeypatch
):
    window = open_window(*real_pair)
    window.preferences.update_view(speed=True)
    set_fields(window, temperature=0, max_tokens=48, draft_tokens=3)
    first = send(qtbot, window, "What is the capital of France?")
    assert "Paris" in first.text
    assert "Paris" in window.chat.transcript.toPlainText()
    press(qtbot, window, "Ctrl+B")
    wait_until_idle(qtbot, window)
    assert window.chat.panel.sameness.text().startswith("Identical")
    chart = window.chat.panel.views[charts.speed_chart]
    assert chart.chart.series[1].ys == [first.rerun.stats.tokens_per_second]

    second = send(qtbot, window, "Write a Python function that adds two numbers.")
    assert second.prompt_read.cached_tokens >= len(first.started.prompt_tokens)
    assert window.chat.legend.entries[0] == f"Accepted {second.stats.accepted}"
    assert (
        window.chat.panel.verdict.figures["tokens/s"].text()
        == f"{second.stats.tokens_per_second:.1f}"
    )
    assert len(chart.getPlotItem().items[0].yData) == len(second.rounds) - 1

    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(tmp_path / "log.json"), ""))
    press(qtbot, window, "Ctrl+E")
    wait_until_idle(qtbot, window)
    runs = json.loads((tmp_path / "log.json").read_bytes())["runs"]
    assert [run["text"] for run in runs] == [first.text, first.text, second.text]
    assert open_session(window.conversation.journal.path).runs[2].tokens == second.tokens


def test_other_kernels_reload_the_models_and_show_in_the_status_bar(open_window, pair, qtbot):
    window = open_window(*pair)
    set_fields(window, max_tokens=4)
    for choice in ("Draftscope's", "llama.cpp's"):
        field(window, "kernels").setCurrentText(choice)
        send(qtbot, window, "Hi")
        assert ("stock kernels" in window.status.placement.text()) == (choice == "llama.cpp's")


def test_a_workers_garbage_is_collected_on_the_windows_thread(qtbot):
    freed_on = []

    class Cycle:
        def __del__(self):
            freed_on.append(threading.current_thread())

    def litter():
        for _ in range(30_000):
            cycle = Cycle()
            cycle.itself = cycle

    worker = threading.Thread(target=litter)
    worker.start()
    worker.join()
    qtbot.waitUntil(lambda: len(freed_on) == 30_000)
    assert set(freed_on) == {threading.main_thread()}


def test_settings_are_remembered(open_window, pair):
    window = open_window(*pair)
    set_fields(window, top_k=7, draft_threads=1)
    field(window, "theme").setCurrentText("Dark")
    field(window, "stop").setPlainText("a\\nb\n\nEND")
    window.preferences.update_view(layout="tokens")
    window.resize(700, 500)
    window.close()
    again = open_window()
    now = again.preferences.now
    assert (now.target, now.options.sampling.top_k, now.options.stop) == (
        str(pair[0]),
        7,
        ("a\nb", "END"),
    )
    assert (now.view.layout, again.height()) == ("tokens", window.height())
    assert (now.placement.draft_threads, again.state.theme.colours) == (1, DARK)


@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_no_process_outlives_the_window(pair, home, ending):
    with subprocess.Popen([*COMMAND, "--target", pair[0], "--prompt", "Hi"]) as process:
        try:
            wait_until(lambda: list(home.glob("sessions/*.jsonl")))
            engines = psutil.Process(process.pid).children()
        finally:
            getattr(process, ending)()
    assert engines
    wait_until(lambda: all(has_ended(engine.pid) for engine in engines))


def test_closing_during_a_load_leaves_nothing(qtbot, open_window, pair):
    window = open_window(*pair, prompt="Hi")
    qtbot.waitUntil(lambda: window.state.client.pid is not None)
    engine = window.state.client.pid
    window.close()
    assert has_ended(engine)


def test_an_export_mid_run_is_whole_and_a_failed_one_is_shown(
    qtbot, open_window, pair, tmp_path, monkeypatch
):
    window = open_window(pair[0])
    set_fields(window, context=60_000, draft_tokens=0)
    run = send(qtbot, window, "Go", wait=False)
    (tmp_path / "file").touch()
    for path in (tmp_path / "log.json", tmp_path / "file/log.json"):
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, p=path: (str(p), ""))
        press(qtbot, window, "Ctrl+E")
        qtbot.waitUntil(lambda: not window.exporting.is_busy, timeout=TIMEOUT_MS)
    assert "Could not write" in window.chat.notice.message.text()
    [exported] = open_session(tmp_path / "log.json").runs
    assert exported.tokens == run.tokens[: len(exported.tokens)]
    assert (exported.finish_reason, exported.stats.acceptance) == ("cancelled", None)


def test_every_action_is_in_the_window_and_the_manual_under_its_own_key(open_window):
    keys = [key for action in ACTIONS.values() for key in action.keys.split()]
    bound = {k for action in open_window().findChildren(QAction) for k in action.shortcuts()}
    assert len(set(keys)) == len(keys)
    assert {QKeySequence(key) for key in keys} <= bound
    manual = (ROOT / "docs/using.md").read_text("utf-8")
    first_keys = (key for action in ACTIONS.values() for key in action.keys.split()[:1])
    assert [key for key in first_keys if f"`{key}`" not in manual] == []


def test_a_bad_draft_is_dropped_with_a_notice(qtbot, open_window, pair, tmp_path):
    window = open_window(pair[0], tiny.spoil(tiny.random_model(tmp_path / "bad.gguf")))
    set_fields(window, max_tokens=6)
    for text in ("One", "Two"):
        assert len(send(qtbot, window, text).tokens) == 6
        assert window.chat.notice.isVisible()
        assert "bad.gguf failed" in window.chat.notice.message.text()


@pytest.mark.posix
def test_a_chat_is_not_exported_over_itself(qtbot, open_window, pair, monkeypatch):
    window = open_window(*pair)
    set_fields(window, max_tokens=3)
    send(qtbot, window, "Hi")
    journal = window.conversation.journal.path
    before, link = journal.read_bytes(), journal.with_name("link.md")
    link.symlink_to(journal)
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(link), ""))
    press(qtbot, window, "Ctrl+E")
    wait_until_idle(qtbot, window)
    assert "one of the inputs" in window.chat.notice.message.text()
    assert journal.read_bytes() == before


def test_damaged_settings_are_reported_once_the_window_is_up(qtbot, open_window, home):
    home.mkdir()
    (home / "settings.json").write_text("{")
    window = open_window()
    qtbot.waitUntil(window.welcome.notice.isVisible)
    assert "settings.json is damaged" in window.welcome.notice.message.text()


def test_the_menus_hold_every_action_and_the_chat_s_keys_stay_on_its_page(qtbot, open_window):
    window = open_window(session=Session.of([made_up_run()]))
    in_menus = {name for names in MENUS.values() for name in names}
    assert [name for name in ACTIONS if not ACTIONS[name].local and name not in in_menus] == []
    press(qtbot, window, "Ctrl+5")
    press(qtbot, window, "Ctrl+Up")
    assert window.chat.messenger.edited is None
    press(qtbot, window, "F1")
    listed = window.findChild(ShortcutList)
    assert ("Find in this chat", "Ctrl+F", "Chat menu") in listed.table.rows.objects
    listed.close()
    window.named_actions["about"].trigger()
    assert f"Draftscope {__version__}" in window.findChild(QMessageBox).text()


@pytest.mark.parametrize("page", [*PAGES, "Settings"])
def test_a_page_fits_a_small_screen_and_names_its_controls(
    qtbot, open_window, pair, tmp_path, page
):
    name = "Mistral-Small-3.1-24B-Instruct-2503-abliterated-imatrix-UD-Q4_K_XL"
    models = [shutil.copy(path, tmp_path / f"{name}-{path.name}") for path in pair]
    window = open_window(*models, session=Session.of([made_up_run()]))
    window.compare.show_session(Session.of([made_up_run()] * 4, as_lanes=True))
    window.named_actions["settings"].trigger() if page == "Settings" else window.show_page(page)
    window.resize(1024, 640)
    wait_until_idle(qtbot, window)
    assert window.size().toTuple() == (1024, 640)
    for control in window.findChildren(QWidget):
        is_tab_stop = control.focusPolicy() & Qt.FocusPolicy.TabFocus and not control.focusProxy()
        if control.isVisible() and is_tab_stop:
            text = control.text() if isinstance(control, QAbstractButton) else ""
            assert any(map(str.isalpha, control.accessibleName() or text)), control
            assert control.mapTo(window, control.rect().topRight()).x() < 1024, control
            assert not text or control.width() >= control.sizeHint().width(), text
