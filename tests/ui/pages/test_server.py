import json
import socket

import openai
import pytest
from PySide6.QtWidgets import QApplication, QMessageBox

from app.runs.served import served_sizes
from app.server.settings import ServerSettings
from app.ui.pages.chat.schema_dialog import SchemaDialog
from tests.support.driving import LEFT, TIMEOUT_MS, export, press, send, set_fields
from tests.support.serving import HI, sdk_for


def test_the_page_serves_shows_and_comes_back_on(qtbot, open_window, pair, tmp_path, monkeypatch):
    window = open_window(*pair)
    press(qtbot, window, "Ctrl+6")
    page, server, table = window.server, window.state.server, window.server.requests.table
    with socket.create_server(("127.0.0.1", 0)) as taken:
        page.form.port.setText(str(taken.getsockname()[1]))
        qtbot.mouseClick(page.switch, LEFT)
        qtbot.waitUntil(page.notice.isVisible, timeout=TIMEOUT_MS)
    assert ("in use" in page.notice.message.text(), page.switch.text()) == (True, "Start")
    page.form.port.setText("0")
    page.form.key.setText("7secret7")
    qtbot.mouseClick(page.switch, LEFT)
    qtbot.waitUntil(lambda: server.is_ready, timeout=TIMEOUT_MS)
    assert server.address.removeprefix("http://") in window.status.serving.text()
    qtbot.mouseClick(page.clients.copy_button, LEFT)
    assert "7secret7" in QApplication.clipboard().text()
    assert "7secret7" not in page.clients.text.toPlainText()

    def ask(key="7secret7"):
        with sdk_for(server.address, key) as sdk:
            reply = sdk.chat.completions.create(model="", messages=HI, max_tokens=30)
        return reply.choices[0].message.content

    def wait_for_statuses(*statuses):
        qtbot.waitUntil(lambda: tuple(row.status for row in table.rows.objects) == statuses)

    with pytest.raises(openai.AuthenticationError):
        ask("wrong")
    text = ask()
    wait_for_statuses("Refused", "Token limit")
    assert [run.text for run in page.requests.transcript.runs] == [text]
    exported = export(qtbot, window, monkeypatch, tmp_path / "r.json")
    assert (json.loads(exported)["runs"][0]["text"], b"7secret7" in exported) == (text, False)
    page.form.store.setChecked(False)
    ask()
    wait_for_statuses("Refused", "Token limit", "Token limit")
    assert len(served_sizes()) == 1
    page.form.delete_button.click()
    window.findChild(QMessageBox).button(QMessageBox.StandardButton.Yes).click()
    assert (served_sizes(), page.form.held.text()) == ({}, "None stored")
    qtbot.mouseClick(page.requests.inspect_button, LEFT)
    assert window.chat.isVisible()
    assert window.chat.selection.run.text == table.current.run.text
    window.close()

    window = open_window(*pair)
    server = window.state.server
    qtbot.waitUntil(lambda: server.is_ready, timeout=TIMEOUT_MS)
    assert ask()
    window.server.switch.click()
    qtbot.waitUntil(lambda: not server.is_on, timeout=TIMEOUT_MS)
    assert not ServerSettings.load().is_on


def test_a_schema_stays_and_a_prediction_is_for_one_message(qtbot, open_window, pair):
    window = open_window(*pair)
    set_fields(window, max_tokens=20)
    press(qtbot, window, "Ctrl+J")
    dialog = window.findChild(SchemaDialog)
    dialog.schema.edit.setPlainText('{"enum": ["left", "right"]')
    dialog.prediction.edit.setPlainText('"left"')
    dialog.done_button.click()
    assert "not valid JSON" in dialog.notice.message.text()
    dialog.schema.edit.appendPlainText("}")
    dialog.done_button.click()
    assert len(window.chat.attached.buttons) == 2
    for prediction in ('"left"', None):
        run = send(qtbot, window, "Which?")
        assert json.loads(run.text) in ("left", "right")
        assert (run.request.prediction or None) == prediction
    assert "With a JSON schema, a prediction" in window.chat.transcript.toPlainText()
    window.close()
    window = open_window(*pair)
    [chip] = window.chat.attached.buttons
    chip.click()
    assert not window.chat.composer.writing.json_schema
