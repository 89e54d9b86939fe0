"""Images and PDFs in the window: attaching them, seeing them, and models that cannot."""

import io
import shutil
import threading

import PIL.Image
import pytest
from PySide6.QtCore import QBuffer, QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDropEvent, QImage
from PySide6.QtWidgets import QApplication, QFileDialog

from app.models.catalogue import load_entries
from app.protocol.requests import images_in
from app.runs.attachments import ComposedMessage, read_attachment
from app.runs.opening import open_session
from app.system.images import MAX_IMAGES, read_image, rgb_of
from app.ui.widgets import attachment_reader
from app.ui.widgets.image_tiles import ImageTile
from app.ui.widgets.image_viewer import ImageViewer
from tests.support.driving import (
    LEFT,
    TIMEOUT_MS,
    agree,
    chat_titles,
    click_under,
    copied_files,
    drop,
    export,
    press,
    send,
    set_fields,
    wait_until_idle,
)
from tests.support.pdfs import SCAN, lines, pdf_bytes
from tests.support.vision import picture_bytes, seeing_pair

RED = (200, 30, 40)


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    return seeing_pair(tmp_path_factory.mktemp("seeing"))[0]


@pytest.fixture
def window(open_window, seeing):
    set_fields(window := open_window(seeing), max_tokens=4, temperature=0)
    yield window
    QApplication.clipboard().clear()  # Qt would delete Python's object after Python has ended


@pytest.fixture
def photos(tmp_path):
    for seed in range(3):
        (tmp_path / f"{seed}.png").write_bytes(picture_bytes(seed))
    return sorted(tmp_path.glob("?.png"))


@pytest.fixture
def slow_disk(monkeypatch):
    """No file is read until it is set."""
    release = threading.Event()

    def read(path, **options):
        release.wait()
        return read_attachment(path, **options)

    monkeypatch.setattr(attachment_reader, "read_attachment", read)
    yield release
    release.set()


def clipboard_data(*, image=None, encoded=None, text=None, html=None, url=None):
    data = QMimeData()
    if image:
        data.setImageData(QImage.fromData(image))
    if encoded:
        data.setData("image/png", encoded)
    if text:
        data.setText(text)
    if html:
        data.setHtml(html)
    if url:
        data.setUrls([QUrl(url)])
    return data


def paste(qtbot, window, data):
    QApplication.clipboard().setMimeData(data)
    press(qtbot, window, "Ctrl+V")
    wait_until_idle(qtbot, window)


def pixels_of(image):
    image.save(buffer := QBuffer(), "PNG")
    return PIL.Image.open(io.BytesIO(bytes(buffer.data().data()))).convert("RGB").tobytes()


def names(images):
    return [image.name for image in images]


def sent(run):
    return names(images_in(run.request.messages))


def tiles_of(strip):
    return [tile for tile in strip.tiles if isinstance(tile, ImageTile)]


def test_a_paste_is_an_image_unless_it_is_text_with_a_picture_of_itself(qtbot, window, photos):
    composer, content = window.chat.composer, photos[0].read_bytes()
    address = "https://example.com/cat.png"
    pastes = {
        "a screenshot": (clipboard_data(image=content), ""),
        "a screenshot, on X11": (clipboard_data(encoded=content), ""),
        "a copied file": (copied_files(photos[0]), ""),
        "Chrome's": (clipboard_data(image=content, html=f'<img src="{address}">'), ""),
        "Safari's": (clipboard_data(image=content, text=address, url=address), ""),
        "cells": (clipboard_data(image=content, text="1\t2", html="<td>1<td>2"), "1\t2"),
        "a link's cell": (clipboard_data(image=content, text=address, html="<td>"), address),
    }
    for name, (data, text) in pastes.items():
        composer.show_writing(ComposedMessage())
        window.chat.transcript.setFocus() if name == "Chrome's" else composer.setFocus()
        paste(qtbot, window, data)
        expected = [] if text else [rgb_of(read_image(photos[0]))]
        assert (composer.text(), [*map(rgb_of, composer.writing.images)]) == (text, expected), name
    paste(qtbot, window, clipboard_data(encoded=content[:60]))
    assert "Pasted image" in window.chat.notice.message.text()

    dragged, keys = clipboard_data(image=content, url=address), Qt.KeyboardModifier.NoModifier
    window.dropEvent(QDropEvent(QPointF(), Qt.DropAction.CopyAction, dragged, LEFT, keys))
    qtbot.waitUntil(lambda: names(composer.writing.images) == ["Pasted image"])


def test_send_waits_for_the_reading_but_not_past_a_failure(qtbot, window, photos, slow_disk):
    chat, runs = window.chat, window.conversation.session.runs
    photos[1].write_bytes(photos[1].read_bytes()[:60])
    drop(window, *photos[:2], wait=False)
    press(qtbot, window, "Return")
    [chip] = chat.card.attached.chips
    assert (chip.name, chip.about) == ("0.png", "Reading, and 1 more, then sending…")
    slow_disk.set()
    wait_until_idle(qtbot, window)
    assert "1.png" in chat.notice.message.text()
    assert (runs, names(chat.composer.writing.images)) == ([], ["0.png"])

    slow_disk.clear()
    drop(window, photos[2], wait=False)
    press(qtbot, window, "Esc")
    assert chat.card.attached.chips == []
    drop(window, photos[2], wait=False)
    press(qtbot, window, "Return")
    slow_disk.set()
    wait_until_idle(qtbot, window)
    assert (sent(runs[0]), runs[0].request.prompt) == (["0.png", "2.png"], "")
    assert runs[0].encoder_ms > 0
    assert (chat.card.attached.isHidden(), chat_titles(window)) == (True, ["0.png"])


def test_an_image_dropped_while_a_message_waits_is_for_the_next(qtbot, window, photos):
    qtbot.keyClicks(window.chat.composer, "First")
    press(qtbot, window, "Return")
    qtbot.waitUntil(window.chat.composer.isReadOnly)
    drop(window, photos[0], wait=False)
    wait_until_idle(qtbot, window)
    assert sent(window.conversation.session.runs[0]) == []
    assert names(window.chat.composer.writing.images) == ["0.png"]


def test_a_message_holds_a_stated_number_of_images(qtbot, window, tmp_path):
    for seed in range(MAX_IMAGES + 2):
        (tmp_path / f"{seed:02}.png").write_bytes(picture_bytes(seed))
    window.resize(1024, 640)
    drop(window, tmp_path / "00.png", *sorted(tmp_path.glob("*.png")))
    assert window.chat.notice.message.text().count(f"at most {MAX_IMAGES} images") == 1
    tiles = tiles_of(window.chat.card.attached)
    assert (len(tiles), window.size().toTuple()) == (MAX_IMAGES, (1024, 640))
    qtbot.keyClick(tiles[0], Qt.Key.Key_Delete)
    tiles_of(window.chat.card.attached)[1].remove_button.click()
    assert names(window.chat.composer.writing.images)[:2] == ["01.png", "03.png"]


def test_images_stay_right_through_each_action_on_a_message(qtbot, window, photos):
    chat, session = window.chat, window.conversation.session
    drop(window, photos[0])
    first = send(qtbot, window, "One")
    drop(window, photos[1])
    second = send(qtbot, window, "Two")
    assert sent(second) == ["0.png", "1.png"]
    for keys in ("Ctrl+R", "Ctrl+G", "Ctrl+B"):
        press(qtbot, window, keys)
        wait_until_idle(qtbot, window)
        assert session.runs[-1].started.prompt_tokens == second.started.prompt_tokens
    assert (len(session.runs), sent(session.runs[-1])) == (5, sent(second))

    drop(window, photos[2])
    press(qtbot, window, "Ctrl+Up")
    assert names(chat.composer.writing.images) == ["1.png"]
    tiles_of(chat.card.attached)[0].remove_button.click()
    assert sent(send(qtbot, window, "!")) == ["0.png"]
    assert sent(send(qtbot, window, "Three")) == ["0.png", "2.png"]  # it was set aside

    chat.selection.choose(first)
    chat.named_actions["delete message"].trigger()
    agree(window)
    wait_until_idle(qtbot, window)
    [kept] = images_in(open_session(window.conversation.journal.path).turns[-1].request.messages)
    assert kept == read_image(photos[2])


def test_a_refused_message_keeps_its_image_and_can_leave_out_the_oldest(qtbot, window, photos):
    drop(window, photos[0])
    first = send(qtbot, window, "One " * 30)
    set_fields(window, context=first.context_used + 20)
    drop(window, photos[1])
    assert send(qtbot, window, "Two " * 20) is None
    assert names(window.chat.composer.writing.images) == ["1.png"]
    window.chat.notice.buttons["Leave out the oldest messages"].click()
    wait_until_idle(qtbot, window)
    assert sent(window.conversation.session.turns[-1]) == ["1.png"]
    assert window.chat.composer.writing.is_blank


def test_unsent_images_return_and_are_written_once(qtbot, open_window, window, photos, home):
    drop(window, *photos)
    window.state.desk.save()
    written = {path: path.stat().st_ino for path in home.glob("unsent/*")}
    qtbot.keyClicks(window.chat.composer, "Half typed")
    unsent = window.chat.composer.writing
    window.close()
    assert {path: path.stat().st_ino for path in home.glob("unsent/*")} == written
    assert (home / "desk.json").stat().st_size < photos[0].stat().st_size
    again = open_window()
    assert (again.chat.composer.writing, len(tiles_of(again.chat.card.attached))) == (unsent, 3)
    again.close()

    next(iter(written)).unlink()
    last = open_window()
    qtbot.waitUntil(lambda: "could not be restored" in last.chat.notice.message.text())
    assert len(sent(send(qtbot, last, ""))) == 2
    last.close()
    assert list(home.glob("unsent/*")) == []


def test_a_thumbnail_shows_in_each_view_and_opens(qtbot, window, photos, tmp_path, monkeypatch):
    PIL.Image.new("RGB", (90, 60), RED).save(red := tmp_path / "<b>red.png")
    drop(window, photos[0], red)
    send(qtbot, window, "Which?")
    transcript = window.chat.transcript

    def box():
        return [placed.box for placed in transcript.scene().images()][1]

    def is_red():
        return transcript.viewport().grab().toImage().pixelColor(box().center()).getRgb()[:3] == RED

    for layout in ("tokens", "rejected", "reading", "formatted"):
        window.preferences.update_view(layout=layout)
        qtbot.waitUntil(is_red)
    transcript.selectAll()
    assert transcript.createMimeDataFromSelection().text().startswith("Which?")
    exported = export(qtbot, window, monkeypatch, tmp_path / "out.png", "Ctrl+Shift+E")
    counts = {rgb: count for count, rgb in PIL.Image.open(io.BytesIO(exported)).getcolors(10**7)}
    assert counts[RED] > 3.5 * box().width() * box().height()  # at twice the size

    menu = transcript.context_menu(box().center())
    next(action for action in menu.actions() if action.text() == "Copy the image").trigger()
    qtbot.waitUntil(lambda: not QApplication.clipboard().image().isNull())
    assert pixels_of(QApplication.clipboard().image()) == bytes(RED) * 90 * 60
    press(qtbot, window, "Ctrl+Shift+M")
    assert window.findChild(ImageViewer).image.name == "0.png"
    window.findChild(ImageViewer).close()
    qtbot.waitUntil(lambda: not window.findChild(ImageViewer))

    qtbot.mouseClick(transcript.viewport(), LEFT, pos=box().center())
    viewer = window.findChild(ImageViewer)
    assert viewer.caption.text() == "<b>red.png, 90 × 60"
    qtbot.waitUntil(lambda: bytes(RED) * 90 in pixels_of(viewer.canvas.grab().toImage()))
    qtbot.waitUntil(viewer.isActiveWindow)
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(tmp_path / "saved"), ""))
    press(qtbot, window, "Right")
    for keys, outcome in (("Ctrl+C", "Copied"), ("Ctrl+S", "Saved")):
        qtbot.waitUntil(lambda: viewer.image.name == "0.png")
        press(qtbot, window, keys)
        qtbot.waitUntil(lambda outcome=outcome: viewer.outcome.text() == outcome)
    saved = rgb_of(read_image(tmp_path / "saved.png"))
    assert saved == pixels_of(QApplication.clipboard().image()) == rgb_of(read_image(photos[0]))


def test_a_blind_model_names_one_that_sees_before_sending(qtbot, window, pair, photos, seeing):
    chat, banner, session = window.chat, window.chat.sight_banner, window.conversation.session
    window.state.library.add([seeing.parent])
    drop(window, photos[0])
    assert banner.isHidden()
    window.preferences.choose_target(str(pair[0]))
    assert banner.isVisible()
    assert send(qtbot, window, "What?") is None
    assert "in your library, can. Nothing was sent." in banner.message.text()
    banner.accept_button.click()
    assert (window.preferences.now.target, banner.isHidden()) == (str(seeing), True)
    first = send(qtbot, window, "")
    assert (first.request.prompt, sent(first)) == ("What?", ["0.png"])

    window.preferences.choose_target(str(pair[0]))
    assert "a note takes the place of 1 earlier image" in banner.message.text()
    banner.dismiss_button.click()
    click_under(qtbot, window, first, "regenerate")
    wait_until_idle(qtbot, window)
    assert (banner.isVisible(), session.runs) == (True, [first])
    second = send(qtbot, window, "And?")
    assert ("left out" in second.started.rendered_prompt, chat.notice.isHidden()) == (True, True)
    window.preferences.choose_target(str(seeing))
    third = send(qtbot, window, "Again")
    assert (sent(third), "left out" in third.started.rendered_prompt) == (["0.png"], False)

    window.preferences.choose_target(str(pair[0]))
    press(qtbot, window, "Ctrl+N")
    assert banner.isHidden()
    drop(window, photos[1])
    assert banner.isVisible()
    tiles_of(chat.card.attached)[0].remove_button.click()
    assert banner.isHidden()


def test_a_model_that_sees_is_fetched_from_the_banner(
    qtbot, open_window, pair, photos, seeing, hub
):
    window, offered = open_window(pair[0]), next(e for e in load_entries() if e.target.can_see)
    name, projector = "seer-Q8_0.gguf", seeing.with_name(f"mmproj-{seeing.name}")
    files = {name: seeing.read_bytes(), f"mmproj-{name}": projector.read_bytes()}
    hub.add(offered.target.repository, files)
    drop(window, photos[0])
    wait_until_idle(qtbot, window)
    banner = window.chat.sight_banner
    assert offered.target.name in banner.message.text()
    banner.accept_button.click()
    assert banner.progress.isVisible()
    qtbot.waitUntil(banner.isHidden, timeout=TIMEOUT_MS)
    assert window.preferences.now.target.endswith(name)
    assert names(window.chat.composer.writing.images) == ["0.png"]


def test_a_pdfs_scans_follow_the_target_that_it_is_sent_to(qtbot, window, pair, seeing, tmp_path):
    chat, banner = window.chat, window.chat.sight_banner
    (mixed := tmp_path / "bill.pdf").write_bytes(pdf_bytes(lines("Dear Sir"), SCAN))
    (scanned := tmp_path / "scan.pdf").write_bytes(pdf_bytes(SCAN))
    window.preferences.choose_target(str(pair[0]))
    drop(window, scanned)
    assert (send(qtbot, window, ""), banner.isVisible()) == (None, True)
    chat.card.attached.chips[0].remove_button.click()
    assert (chat.composer.writing.is_blank, banner.isHidden()) == (True, True)

    drop(window, mixed)
    assert chat.card.attached.chips[0].about == "PDF, 2 pages, 1 scanned"
    assert "a note takes the place of 1 scanned page" in banner.message.text()
    blind = send(qtbot, window, "Sum?")
    [as_for_the_blind] = read_attachment(mixed, can_see=False)
    assert (as_for_the_blind.text in blind.request.prompt, sent(blind)) == (True, [])
    assert "Attached: bill.pdf, 2 pages" in chat.transcript.toPlainText()

    drop(window, mixed)
    tiles_of(chat.card.attached)[0].remove_button.click()
    assert "[Page 2 is a scan, and was left out]" in chat.composer.files[0].text
    chat.card.attached.chips[0].remove_button.click()
    drop(window, shutil.copy(mixed, tmp_path / "no suffix"))
    window.preferences.choose_target(str(seeing))
    set_fields(window, context=8000)
    assert sent(send(qtbot, window, "Now?")) == ["no suffix, page 2"]


def test_lanes_race_on_an_image_and_reopen_with_it(qtbot, window, pair, photos, home):
    window.show_page("Compare")
    page = window.compare
    page.lanes[1].remove_button.click()
    page.lanes[0].prompt.setFocus()
    paste(qtbot, window, copied_files(photos[0]))
    page.add_button.click()
    page.run_button.click()
    wait_until_idle(qtbot, window)
    assert [sent(lane.run) for lane in page.lanes] == [["0.png"]] * 2
    [path] = home.glob("sessions/*.jsonl")
    page.show_session(open_session(path))
    assert [lane.images for lane in page.lanes] == [(read_image(photos[0]),)] * 2
    window.preferences.choose_target(str(pair[0]))
    page.run_button.click()
    wait_until_idle(qtbot, window)
    assert "Nothing was run." in page.sight_banner.message.text()
    assert list(home.glob("sessions/*.jsonl")) == [path]
