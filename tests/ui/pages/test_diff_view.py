import pytest
from PySide6.QtWidgets import QApplication, QFileDialog, QWidget

from app.runs.attachments import TextFile
from app.runs.colours import LIGHT
from app.ui.pages.chat.diff_view import DiffView

PATCH = "--- a/f.txt\n+++ b/f.txt\n@@ -1,2 +1,2 @@\n é\r\n-b\r\n+c\r\n"


@pytest.mark.parametrize(("encoding", "can_copy"), [("utf-8", True), ("cp1252", False)])
def test_a_patch_is_saved_and_is_copied_if_it_is_text(
    qtbot, tmp_path, monkeypatch, encoding, can_copy
):
    (tmp_path / "f.txt").write_bytes("é\r\nb\r\n".encode(encoding))
    qtbot.addWidget(parent := QWidget())
    view = DiffView(parent, {TextFile.read(tmp_path / "f.txt"): "é\nc\n"}, LIGHT, is_whole=True)
    QApplication.clipboard().clear()
    view.copy_button.click()
    assert QApplication.clipboard().text() == (PATCH if can_copy else "")
    assert ("cannot carry" in view.caution.text()) != can_copy

    def save_as(path):
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(path), ""))
        view.save_button.click()
        return view.outcome.property("tone")

    assert save_as(tmp_path / "f.txt" / "f.patch") == "warning"
    assert save_as(tmp_path / "f.patch") == "good"
    assert (tmp_path / "f.patch").read_bytes() == PATCH.encode(encoding)
