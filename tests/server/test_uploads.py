"""Images and files in a request, as the engine gets them."""

import base64
import json
import threading
import zlib

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec.structs import replace

from app.chat.images import CANNOT_SEE, LEFT_OUT
from app.protocol.errors import CancelledError
from app.protocol.requests import Setup, images_in, well_formed
from app.protocol.settings import Options
from app.runs.attachments import ComposedMessage, read_attachment
from app.server import base64_runs, intake, uploads
from app.server.apis.anthropic import MessagesBody
from app.server.apis.openai import ChatBody
from app.server.apis.responses_request import ResponsesBody
from app.server.intake import parse_body
from app.server.models import Defaults
from app.server.refusals import TOO_LONG, RefusalError
from tests.support import pdfs
from tests.support.dialects import (
    Document,
    Picture,
    chat_body,
    data_url,
    messages_body,
    responses_body,
    sent_picture,
)
from tests.support.vision import picture, picture_bytes

DIALECTS = {ChatBody: chat_body, ResponsesBody: responses_body, MessagesBody: messages_body}
ONE, TWO = sent_picture(1), sent_picture(2)
CUT = Picture(data_url(picture_bytes()[:200]))
ADDRESS = Picture("https://pictures.invalid/a.png")
MIXED_PDF = pdfs.pdf_bytes(
    pdfs.lines("The total for the year is 42 crowns, before tax."), pdfs.SCAN
)


def parsed(kind, body):
    return parse_body(json.dumps(body).encode(), kind)


def read(kind, body, *, can_see=True, reader=None):
    """The engine's request, and the notices for the user."""
    body, sent, _ = parsed(kind, body)
    found = (reader or uploads.UploadReader()).read(sent, threading.Event(), can_see=can_see)
    [request] = body.requests(Defaults(Setup(target=""), Options()), found.readings)
    return request, found.notices


def in_every_dialect(*turns, **options):
    first, *others = (read(kind, write(turns), **options) for kind, write in DIALECTS.items())
    for request, notices in others:
        assert (request.messages, request.typed_text) == (first[0].messages, first[0].typed_text)
        assert notices == first[1]
    return first


def refusal(*turns):
    errors = []
    for kind, write in DIALECTS.items():
        with pytest.raises(RefusalError) as raised:
            read(kind, write(turns))
        errors.append(raised.value)
    assert len(set(map(str, errors))) == 1
    return errors[0]


def claiming(width, height, seed=0):
    """A PNG whose header has this size, and whose data does not."""
    content = picture_bytes(seed)
    header = b"IHDR" + width.to_bytes(4) + height.to_bytes(4) + content[24:29]
    return Picture(data_url(content[:12] + header + zlib.crc32(header).to_bytes(4) + content[33:]))


@pytest.fixture
def decoded(monkeypatch):
    """The contents that have been decoded as images."""
    contents, clean_image = [], uploads.clean_image

    def recording(content, name):
        contents.append(content)
        return clean_image(content, name)

    monkeypatch.setattr(uploads, "clean_image", recording)
    return contents


def test_texts_are_joined_by_newlines_and_images_by_nothing():
    request, notices = in_every_dialect(
        ("user", ONE, "Añ😀", "b", TWO, ONE, "c"),
        ("tool", "Read", TWO),
        ("user", "A note", "Why?", ONE),
    )
    asked, _, result, last = request.messages
    one, two = (replace(picture(seed), name="") for seed in (1, 2))
    assert asked.content == "Añ😀\nbc"
    assert asked.images == (one, replace(two, at=5), replace(one, at=5))
    assert (result.role, result.content, result.images) == ("tool", "Read", (replace(two, at=4),))
    assert (last.content, request.typed_text, notices) == ("A note\nWhy?", "Why?", [])


def test_base64_is_taken_as_clients_write_it():
    content = picture_bytes(1)
    plain = base64.b64encode(content).decode()
    for url in (
        plain,
        base64.encodebytes(content).decode(),
        base64.urlsafe_b64encode(content).decode().rstrip("="),
        f"data:image/jpeg;charset=utf-8;base64,{plain}",
    ):
        for part in ({"image_url": url}, {"image_url": {"url": url}}):
            body = {"messages": [{"role": "user", "content": [{"type": "image_url", **part}]}]}
            assert images_in(read(ChatBody, body)[0].messages)[0].id == picture(1).id


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (CUT, "damaged or cut short"),
        (ADDRESS, "fetches no address"),
        (Picture("data:image/png;base64,????"), "not base64"),
        (claiming(60_000, 60_000), "megapixels"),
        (Document(data_url(MIXED_PDF[:300]), "a.pdf"), "a.pdf is damaged"),
        (Document(data_url(pdfs.pdf_bytes(pdfs.SCAN, password="x")), "a.pdf"), "is encrypted"),
        (Document(data_url(b"PK\x03\x04\0\0\0\0\xff" * 9), "a.docx"), "a.docx is not a PDF"),
        (Document("https://files.invalid/a.pdf"), "fetches no address"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_part_is_refused_only_where_the_user_can_take_it_out(bad, cause):
    newest = ("user", ONE, bad, "Well?")
    for after in ((), [("assistant", "It is")]):
        message = str(refusal(newest, *after))
        assert " 2 of the user's last message" in message
        assert cause in message
    for turns in (
        [newest, ("assistant", "No."), ("user", "Go on")],
        [newest, ("user", "Go on")],
        [newest, ("tool", "Done")],
        [("user", "Look"), ("tool", ONE, bad)],
        [("user", "Look"), ("tool", "Read"), ("user", "Its images:", ONE, bad)],
    ):
        request, [notice] = in_every_dialect(*turns)
        [note] = [message.content for message in request.messages if "left out" in message.content]
        assert cause in note
        assert cause in notice
        assert len(images_in(request.messages)) == 1


def test_a_part_without_content_that_can_be_read_gets_a_clear_answer():
    for kind, part, words in [
        (ChatBody, {"type": "file", "file": {"file_id": "f"}}, "keeps no files"),
        (ChatBody, {"type": "input_audio", "input_audio": {}}, "type 'input_audio'"),
        (ChatBody, {"type": "text", "text": None}, 'It has no "text"'),
        (ResponsesBody, {"type": "input_image", "file_id": "f"}, "keeps no files"),
        (MessagesBody, {"type": "image", "source": {"type": "file", "file_id": "f"}}, "no files"),
    ]:
        turns = [{"role": "user", "content": [part]}]
        with pytest.raises(RefusalError, match=words):
            read(kind, {"messages": turns, "input": turns})


def test_a_model_that_cannot_see_gets_notes_and_nothing_is_decoded(decoded):
    many = [CUT, ADDRESS, *[ONE] * uploads.MAX_UPLOADS, Document(TWO.url, "a.png")]
    request, notices = in_every_dialect(("user", *many, "Well?"), can_see=False)
    assert request.prompt == f"{LEFT_OUT}\n" * len(many) + "Well?"
    assert (images_in(request.messages), notices, decoded) == ([], [CANNOT_SEE], [])
    scan = Document(data_url(pdfs.pdf_bytes(pdfs.SCAN)), "scan.pdf")
    assert "scan.pdf has no text" in in_every_dialect(("user", scan), can_see=False)[0].prompt


@pytest.mark.parametrize("can_see", [True, False])
@pytest.mark.parametrize(
    ("name", "content"), [("a.pdf", MIXED_PDF), ("a.py", b"x = 1\r\n")], ids=["pdf", "text"]
)
def test_a_file_goes_in_as_the_window_attaches_it(tmp_path, name, content, can_see):
    (tmp_path / name).write_bytes(content)
    file, *scans = read_attachment(tmp_path / name, can_see=can_see)
    assert len(scans) == (can_see and file.is_pdf)
    sent = Document(data_url(content, "application/pdf"), f"C:\\Users\\me/{name}")
    request, _ = in_every_dialect(("user", sent, "Sum up"), can_see=can_see)
    assert request.messages == (ComposedMessage("Sum up", (file,), images=tuple(scans)).message(),)


def test_a_document_of_blocks_keeps_its_images():
    [plain] = messages_body([("user", "A", ONE, "B")])["messages"]
    document = {"type": "document", "source": {"type": "content", "content": plain["content"]}}
    request, _ = read(MessagesBody, {"messages": [{"role": "user", "content": [document]}]})
    assert (request.prompt, images_in(request.messages)[0].at) == ("AB", 1)


def test_too_many_images_or_pixels_are_refused_before_any_is_decoded(decoded):
    large = [claiming(8000, 8000, seed) for seed in range(8)]
    for parts, limit in ([ONE] * 201, "200 images"), (large, "500 megapixels"):
        error = refusal(("user", "Look"), ("tool", *parts))
        assert (limit in str(error), error.code, decoded) == (True, TOO_LONG, [])
    scans = Document(data_url(pdfs.pdf_bytes(pdfs.SCAN, pdfs.SCAN)))
    assert "200 images" in str(refusal(("user", *[scans] * 101)))


def test_what_is_sent_again_is_not_decoded_again(decoded, monkeypatch):
    reader = uploads.UploadReader()
    for _ in range(2):
        read(ChatBody, chat_body([("user", "Look"), ("tool", ONE, CUT, ONE)]), reader=reader)
    assert len(decoded) == 2
    monkeypatch.setattr(uploads, "KEPT_BYTES", 1.5 * len(picture(1).data))
    for part in (TWO, TWO, ONE):
        read(ChatBody, chat_body([("user", part)]), reader=reader)
    assert decoded[2:] == [picture_bytes(2), picture_bytes(1)]


def test_decoding_stops_at_a_disconnect(decoded):
    (gone := threading.Event()).set()
    sent = parsed(ChatBody, chat_body([("user", ONE)])).uploads
    with pytest.raises(CancelledError):
        uploads.UploadReader().read(sent, gone, can_see=True)
    assert decoded == []


def test_only_images_and_files_may_make_a_body_larger(monkeypatch):
    monkeypatch.setattr(intake, "MAX_TEXT_BYTES", 500_000)
    data = base64.b64encode(bytes(range(256)) * 2000).decode()
    assert not parsed(ChatBody, chat_body([("user", Picture(data), "Well?")])).is_large
    assert parsed(ChatBody, chat_body([("user", ONE, data[:200_000])])).is_large
    for text in (data, "a b " * 200_000):
        with pytest.raises(RefusalError, match="Apart from images and files") as raised:
            parsed(ChatBody, chat_body([("user", ONE, text)]))
        assert raised.value.status == 413


@given(st.lists(st.sampled_from(['"', "\\", "\n", "é", "😀", "\ud83d", "a" * 9, "+/0" * 9])))
@example(["a" * 9, "\\", "é", "+/0" * 9])
def test_setting_base64_aside_changes_no_text(pieces):
    text = "".join(pieces)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(base64_runs, "BLOCK_BYTES", 12)
        for padding in range(12):
            body = {"user": "-" * padding, "messages": [{"role": "user", "content": text}]}
            assert parsed(ChatBody, body).body.messages[0].content == well_formed(text)
