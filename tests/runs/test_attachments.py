import subprocess

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.protocol.errors import InputError
from app.protocol.requests import Message
from app.protocol.stored_request import StoredRequest
from app.runs.attachments import ComposedMessage, TextFile, code_blocks, edits_of, read_attachment
from app.runs.opening import open_session
from app.runs.patches import FilePatch, as_text
from tests.support.pdfs import SCAN, lines, pdf_bytes
from tests.support.running import ROOT
from tests.support.vision import picture_bytes

TEXT = st.text("a`\n é🦊", max_size=20)


@given(TEXT, st.lists(TEXT.filter(str.strip), max_size=3))
def test_a_message_gives_back_what_was_typed_and_attached(typed, texts):
    writing = ComposedMessage(
        typed, tuple(TextFile(f"{at}.py", text) for at, text in enumerate(texts))
    )
    prompt, attachments = writing.rendered()
    request = StoredRequest(messages=(Message("user", prompt),), attachments=attachments)
    assert ComposedMessage.of(request) == writing
    fenced = [block.code for block in code_blocks(prompt)][: len(texts)]
    assert fenced == [text.removesuffix("\n") + "\n" for text in texts]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "is empty"), (b"\x89PNG\0\0\0", "not a text file"), (b"a" * 2_000_001, "limit of 2 MB")],
    ids=range(3),
)
def test_what_cannot_be_attached_says_why(tmp_path, content, cause):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        TextFile.read(tmp_path / "file")


def test_the_block_that_edits_a_file_is_found():
    file = TextFile("my file.py", "def area(r):\n    pi = 3\n    return pi * r * r\n")
    other, edited = TextFile("b.txt", "Shopping list"), file.text.replace("pi", "PI")
    answer = f"Run\n```sh\npip list\n```\nthen:\n```python\n{edited}```"
    assert edits_of([file, other], answer) == {file: edited}
    assert edits_of([file], "It works out the size of a circle.") == {}


def reopened(file):
    """As a stored chat gives it back."""
    prompt, attachments = ComposedMessage("Edit", (file,)).rendered()
    request = StoredRequest(messages=(Message("user", prompt),), attachments=attachments)
    stored = msgspec.json.decode(msgspec.json.encode(request), type=StoredRequest)
    return ComposedMessage.of(stored).files[0]


def patched(folder, tool, content, edit):
    """The patch for `edit` of a file's text, and the file's bytes once the tool has applied it."""
    (path := folder / "my café.py").write_bytes(content)
    file = reopened(TextFile.read(path))
    patch = FilePatch.of(file, edit(file.text).removesuffix("\n") + "\n")
    subprocess.run(tool.split(), input=patch.content, cwd=folder, check=True, capture_output=True)
    return patch, path.read_bytes()


TOOLS = pytest.mark.parametrize("tool", ["git apply", "patch -p1"])
LINES = ["first = 'é'", *(f"kept = {number}" for number in range(9)), "last = '€'"]
ENCODINGS = [("utf-8", ""), ("cp1252", "")]
ENCODINGS += [(name, "\ufeff") for name in ("utf-8", "utf-16le", "utf-16be", "utf-32le")]


@TOOLS
@pytest.mark.parametrize(("encoding", "mark"), ENCODINGS)
@pytest.mark.posix
def test_a_patch_applies_to_the_files_own_bytes(tmp_path, tool, encoding, mark):
    def edit(text):
        return text.replace("first", "top").replace("last", "end")

    for line_end in ("\n", "\r\n", "\r"):
        for ending in (line_end, ""):
            text = mark + line_end.join(LINES) + ending
            patch, result = patched(tmp_path, tool, text.encode(encoding), edit)
            assert result == edit(text).encode(encoding)
            assert (patch.lines_with("+"), patch.lines_with("-")) == (2, 2)
            assert (as_text(patch.content) is not None) == (encoding == "utf-8")


@TOOLS
@pytest.mark.posix
def test_lines_keep_their_own_ends_and_new_ones_get_the_commonest(tmp_path, tool):
    content = b"a\r\nb\nc\r\nd\r\ne\n"
    _, result = patched(tmp_path, tool, content, lambda text: "new\n" + text.replace("e", "E"))
    assert result == b"new\r\na\r\nb\nc\r\nd\r\nE\n"


@TOOLS
@pytest.mark.posix
def test_a_character_that_the_encoding_lacks_makes_the_file_utf8(tmp_path, tool):
    patch, result = patched(tmp_path, tool, "é\n".encode("cp1252"), lambda text: text + "→\n")
    assert (patch.becomes_utf8, result) == (True, "é\n→\n".encode())


def test_a_stored_chat_keeps_its_files_form():
    [run] = open_session(ROOT / "tests/fixtures/v1/attached.jsonl").runs
    [file] = ComposedMessage.of(run.started.request).files
    patch = FilePatch.of(file, "a = 1\nb = 3\n").content
    assert patch.endswith(b" \xef\xbb\xbfa = 1\r\n-b = 2\r\n+b = 3\r\n")


def test_each_kind_of_file_attaches_whatever_it_is_called(tmp_path):
    contents = {
        "a": b"Some notes\n",
        "b.txt": picture_bytes(),
        "c": pdf_bytes(lines("Hello"), SCAN),
    }
    parts = []
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
        parts += read_attachment(tmp_path / name, can_see=True)
    notes, image, pdf, scan = parts
    assert [part.name for part in parts] == ["a", "b.txt", "c.pdf", "c, page 2"]
    assert (notes.extent, pdf.extent) == ("1 line", "2 pages")

    writing = ComposedMessage("What?", (notes, pdf), images=(image, scan))
    message = writing.message()
    assert message.images == (image, scan)
    assert "c.pdf:\n```\n[Page 1]\nHello\n" in message.content
    stored = StoredRequest(messages=(message,), attachments=writing.rendered()[1])
    assert ComposedMessage.of(stored) == writing
    assert not ComposedMessage(images=(image,)).is_blank


def test_a_reply_is_never_an_edit_of_a_pdf():
    text = "The quick brown fox\n"
    assert edits_of([TextFile("a.txt", text)], text)
    assert not edits_of([TextFile("a.PDF", text)], text)
