import json
import os
import socket
from contextlib import ExitStack
from http.client import HTTPConnection
from itertools import count

import openai
import pytest
from msgspec.structs import replace
from PySide6.QtWidgets import QApplication, QMessageBox

from app.experiments.configuration import Configuration
from app.experiments.tune import applied
from app.protocol.provenance import Served
from app.protocol.settings import MAX_PARALLEL
from app.runs.journal import Journal
from app.runs.served import SUFFIX, served_sizes
from app.runs.session import Session
from app.server import recall, routes
from app.server.clients import CLIENTS
from app.server.settings import ServerSettings
from app.system import paths
from app.system.progress import Monitor
from app.ui.pages.chat.schema_dialog import SchemaDialog
from app.ui.pages.server.empty import ROUTES
from app.ui.pages.server.requests import COLUMNS
from app.ui.widgets.basics import select
from app.ui.widgets.table import ObjectTable
from tests.support import tiny
from tests.support.driving import (
    LEFT,
    TIMEOUT_MS,
    agree,
    export,
    press,
    send,
    set_fields,
    start_server,
)
from tests.support.made_up import made_up_events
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
    page.form.port.editingFinished.emit()
    assert page.notice.isHidden()  # its cause is gone
    page.form.key_button.click()
    assert len(ServerSettings.load().key) == 32
    page.form.key.setText("7secret7")
    qtbot.mouseClick(page.switch, LEFT)
    qtbot.waitUntil(lambda: server.is_ready, timeout=TIMEOUT_MS)
    assert server.address.removeprefix("http://") in window.status.serving.text()
    assert page.status.text() == "Running"
    qtbot.mouseClick(page.copy_button, LEFT)
    assert QApplication.clipboard().text() == f"{server.address}/v1"
    qtbot.mouseClick(page.requests.empty.view.steps.buttons["Copy a test request"], LEFT)
    assert QApplication.clipboard().text().startswith(f"curl {server.address}/v1/chat")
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
    page.storage.store.setChecked(False)
    assert page.requests.not_stored.isVisible()
    ask()
    wait_for_statuses("Refused", "Token limit", "Token limit")
    assert len(served_sizes()) == 1
    page.storage.delete_button.click()
    window.findChild(QMessageBox).button(QMessageBox.StandardButton.Yes).click()
    assert (served_sizes(), page.storage.held.text()) == ({}, "None stored")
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


def test_several_requests_and_the_chat_are_written_at_once(qtbot, open_window, pair):
    window = open_window(*pair)
    set_fields(window, context=60_000, max_tokens=12, threads=1)
    page, table = window.server, window.server.requests.table
    page.form.parallel.setText("2")
    address = start_server(qtbot, window)
    assert (page.form.parallel.isEnabled(), ServerSettings.load().parallel) == (False, 2)

    def wait_for_statuses(*statuses):
        qtbot.waitUntil(
            lambda: tuple(row.status for row in table.rows.objects) == statuses, timeout=TIMEOUT_MS
        )

    with ExitStack() as stack:
        body = json.dumps({"messages": HI, "temperature": 0, "ignore_eos": True})

        def ask_without_end():
            connection = HTTPConnection(address.removeprefix("http://"))
            stack.callback(connection.close)
            headers = {"Content-Type": "application/json"}
            connection.request("POST", "/v1/chat/completions", body, headers)
            return connection

        first = ask_without_end()
        wait_for_statuses("Writing")
        ask_without_end()
        wait_for_statuses("Writing", "Writing")
        assert table.current is table.rows.objects[0]
        beside = table.rows.index(0, COLUMNS.index("Beside"))
        qtbot.waitUntil(lambda: beside.data() == "1 other", timeout=TIMEOUT_MS)
        ask_without_end()
        wait_for_statuses("Writing", "Writing", "Waiting")
        assert window.status.serving.text().endswith("3 in progress")

        window.show_chat()
        run = send(qtbot, window, "And mine", wait=False)
        qtbot.waitUntil(lambda: not window.chat.is_busy, timeout=TIMEOUT_MS)
        assert (len(run.tokens), run.shared_with, run.speed_up) == (12, 2, None)
        assert window.status.context.text() == f"Context {run.context_used} of 60,000"
        first.close()
        wait_for_statuses("Cancelled", "Writing", "Writing")
        assert table.current is not table.rows.objects[0]
    wait_for_statuses("Cancelled", "Cancelled", "Cancelled")
    assert "in progress" not in window.status.serving.text()
    run = send(qtbot, window, "Alone", wait=False)
    qtbot.waitUntil(lambda: not window.chat.is_busy, timeout=TIMEOUT_MS)
    assert (run.shared_with, run.speed_up is None) == (0, False)


def test_a_burst_of_events_redraws_the_list_once(qtbot, open_window, monkeypatch):
    redraws = []
    monkeypatch.setattr(ObjectTable, "refresh", lambda table: redraws.append(table))
    window = open_window()
    table = window.server.requests.table
    for _ in range(50):
        window.state.server.advanced.emit(set())
    qtbot.waitUntil(lambda: table in redraws)  # a closed window's timer may still fire too
    assert redraws.count(table) == 1


def test_clients_are_given_the_context_that_was_loaded(qtbot, open_window, tmp_path):
    long = tiny.random_model(tmp_path / "long.gguf", context=16_384)
    window = open_window(long)
    window.show_page("Server")
    clients = window.server.clients
    assert "Context: 4096" in clients.text.toPlainText().splitlines()
    assert clients.context_note.isVisible()
    start_server(qtbot, window)
    assert window.state.client.loaded.target.context == 16_384
    assert "Context: 16384" in clients.text.toPlainText().splitlines()
    assert not clients.context_note.isVisible()
    select(clients.clients, CLIENTS["Codex"])
    assert "model_context_window = 16384" in clients.text.toPlainText()
    assert "Codex needs a context of about 32,768" in clients.context_note.text()
    set_fields(window, context=40_000)
    assert "model_context_window = 40000" in clients.text.toPlainText()
    assert not clients.context_note.isVisible()


def test_the_served_model_changes_only_on_the_server_page(qtbot, open_window, pair):
    other = tiny.random_model(paths.models_folder() / "other.gguf", seed=5)
    window = open_window(*pair)
    window.show_page("Server")
    address, page = start_server(qtbot, window), window.server
    models, table = page.models, page.requests.table

    def answering_model(name="", prompt="Hi"):
        with sdk_for(address) as sdk:
            return sdk.responses.create(model=name, input=prompt, max_output_tokens=2).model

    assert not models.other_model.isVisible()
    served = window.state.server.defaults()
    applied.apply(str(other), Configuration(speculation="off", threads=1))
    window.preferences.choose_target(str(other))
    assert window.state.server.defaults() == served  # the chat's Tune is not the served model's
    window.named_actions["settings"].trigger()
    assert (window.settings.isVisible(), page.isVisible()) == (True, True)
    assert (models.other_model.isVisible(), models.draft.text()) == (True, "draft")
    assert answering_model("other", "é😀" * 30) == answering_model("", "é😀" * 30 + "!") == "target"
    qtbot.waitUntil(lambda: [row.status for row in table.rows.objects] == ["Token limit"] * 2)
    table.choose(1)
    cells = dict(zip(COLUMNS, (table.rows.index(1, at).data() for at in count()), strict=False))
    assert [cells[name] for name in ("Draft", "Prompt", "Cached")] == ["draft", "200", "93%"]
    page.requests.tabs.setCurrentIndex(1)
    prompt = page.requests.prompt
    assert prompt.toPlainText() == page.requests.run.started.rendered_prompt
    first_read = prompt.textCursor()
    first_read.movePosition(first_read.MoveOperation.End, first_read.MoveMode.KeepAnchor)
    assert first_read.selectedText().startswith("!<|im_end|>")

    models.any_model.click()
    assert (answering_model("other"), answering_model()) == ("other", "target")
    models.follow_button.click()
    assert (answering_model(), models.other_model.isVisible()) == ("other", False)
    stored = ServerSettings.load()
    assert (stored.target, stored.any_model) == (str(other), True)


def store_request(prompt, day):
    started, *rest = made_up_events("A reply", prompt=prompt)
    request = replace(started.request, served=Served("/v1/messages", "agent/1"))
    started = replace(started, request=request, started_at=f"2026-03-{day:02}T12:00:00+00:00")
    journal = Journal(Session(), paths.sessions_folder() / f"{day}{SUFFIX}")
    for event in (started, *rest):
        journal.append(event)
    os.utime(journal.path, (day, day))
    return journal.path


def test_stored_requests_return_to_the_list_until_they_are_deleted(qtbot, open_window):
    for day, prompt in enumerate(("One", "Two", "Damaged"), 10):
        path = store_request(prompt, day)
    path.write_text("{")
    window = open_window()
    window.show_page("Server")
    page, rows = window.server, window.server.requests.table.rows
    qtbot.waitUntil(lambda: bool(rows.objects))
    listed = [
        [rows.index(row, COLUMNS.index(name)).data() for name in ("Request", "Client", "Status")]
        for row in range(rows.rowCount())
    ]
    assert listed == [["One", "agent", "Done"], ["Two", "agent", "Done"]]
    assert " Mar " in rows.index(0, COLUMNS.index("Time")).data()
    assert (page.requests.run.request.prompt, page.requests.empty.isVisible()) == ("Two", False)
    page.storage.delete_button.click()
    agree(window)
    assert (rows.objects, page.can_export, page.requests.empty.isVisible()) == ([], False, True)


def test_only_the_latest_earlier_requests_are_read(monkeypatch):
    for day in (11, 12, 13, 14):
        size = store_request(f"{day}", day).stat().st_size

    def prompts(most):
        return [found.run.request.prompt for found in recall.stored_exchanges(13, most, Monitor())]

    assert (prompts(9), prompts(2)) == (["11", "12", "13"], ["12", "13"])
    monkeypatch.setattr(recall, "MOST_BYTES", 1.5 * size)
    assert prompts(9) == ["13"]


def test_the_routes_that_the_page_names_exist():
    assert ROUTES.keys() <= {*routes.ANSWERS, *routes.MODELS}


def test_a_stored_number_of_replies_is_brought_into_range(open_window):
    ServerSettings(parallel=999).save()
    assert open_window().server.form.parallel.value() == MAX_PARALLEL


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
    assert len(window.chat.card.attached.chips) == 2
    for prediction in ('"left"', None):
        run = send(qtbot, window, "Which?")
        assert json.loads(run.text) in ("left", "right")
        assert (run.request.prediction or None) == prediction
    assert "With a JSON schema, a prediction" in window.chat.transcript.toPlainText()
    window.close()
    window = open_window(*pair)
    [chip] = window.chat.card.attached.chips
    chip.remove_button.click()
    assert not window.chat.composer.writing.json_schema
