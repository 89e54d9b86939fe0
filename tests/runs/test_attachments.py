import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.protocol.errors import InputError
from app.protocol.requests import Message
from app.protocol.stored_request import StoredRequest
from app.runs.attachments import ComposedMessage, TextFile, code_blocks, edits_of, patch_lines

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


@pytest.mark.parametrize("end", ["", "\n"])
@pytest.mark.posix
def test_the_block_that_edits_a_file_becomes_a_patch_that_applies(tmp_path, end):
    file = TextFile("my file.py", f"def area(r):\n    pi = 3\n    return pi * r * r{end}")
    other, edited = TextFile("b.txt", "Shopping list"), file.text.replace("pi", "PI")
    answer = f"Run\n```sh\npip list\n```\nthen:\n```python\n{edited.strip()}\n```"
    edits = edits_of([file, other], answer)
    assert list(edits) == [file]
    (tmp_path / file.name).write_text(file.text)
    patch = "\n".join([*patch_lines(edits.items()), ""])
    subprocess.run(["git", "apply", "-"], input=patch.encode(), cwd=tmp_path, check=True)
    assert (tmp_path / file.name).read_text() == edited
    assert edits_of([file], "It works out the size of a circle.") == {}
