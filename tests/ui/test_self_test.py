import json

from PySide6.QtWidgets import QApplication, QFileDialog

from app.ui.shell import self_test
from tests.support.self_test import quick_self_test


def test_help_runs_it_and_its_report_can_be_copied_and_saved(
    qtbot, open_window, monkeypatch, tmp_path
):
    monkeypatch.setattr(self_test, "run_self_test", quick_self_test)
    window = open_window()
    window.named_actions["self-test"].trigger()
    dialog = window.findChild(self_test.SelfTestDialog)
    assert (dialog.isVisible(), dialog.save_button.isEnabled()) == (True, False)

    dialog.start_button.click()
    qtbot.waitUntil(dialog.progress.isVisible, timeout=60_000)
    dialog.reject()
    qtbot.waitUntil(lambda: not dialog.task.is_busy, timeout=60_000)
    assert (dialog.found, dialog.notice.isHidden()) == (None, True)

    window.named_actions["self-test"].trigger()
    dialog.start_button.click()
    assert dialog.start_button.text() == "Stop"
    qtbot.waitUntil(lambda: dialog.found is not None, timeout=200_000)
    assert (dialog.heading.text(), dialog.start_button.text()) == ("All is right.", "Run again")
    dialog.copy_button.click()
    assert "Exact batch sizes" in QApplication.clipboard().text()
    path = tmp_path / "report.json"
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(path), ""))
    dialog.save_button.click()
    qtbot.waitUntil(path.exists)
    assert json.loads(path.read_bytes())["ok"] is True
