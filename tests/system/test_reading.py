import random

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from app.protocol.errors import InputError
from app.system.reading import decode_text, read_bytes, read_text
from tests.support.running import ROOT

SCRIPTS = [
    *((0x20, 0x7E), (0xA0, 0x17F), (0x391, 0x3C9), (0x410, 0x44F), (0x5D0, 0x5EA), (0x627, 0x64A)),
    *((0x905, 0x94D), (0xE01, 0xE30), (0x2010, 0x2027), (0x3041, 0x30FF), (0x4E00, 0x9FFF)),
    *((0xAC00, 0xD7A3), (0x1F600, 0x1F64F)),
]
TEXTS = st.one_of(
    st.text(
        st.characters(min_codepoint=low, max_codepoint=high) | st.sampled_from(" ?\n"), max_size=12
    )
    for low, high in SCRIPTS
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@given(TEXTS.filter(bool))
@example("Hi!\n")
@example("ok?\n")
@example("¿Qué?\n")
@example("a\0b")
@example('<?xml version="1.0" encoding="koi8-r"?><meta charset="latin-1">é')
def test_short_texts_in_many_scripts_are_read_as_written(tmp_path, encoding, text):
    assert decode_text(text.encode(encoding), tmp_path) == text


def test_the_project_s_own_files_are_read_as_written():
    files = [*ROOT.glob("app/**/*.py"), *ROOT.glob("docs/*.md")]
    assert len(files) > 100
    for file in files:
        text = f"What’s this?\n{file.read_text('utf-8')}"
        assert decode_text(text.encode(), file) == text


@pytest.mark.parametrize("text", ["é", "What’s 5 €?", "naïve – café"])
def test_windows_1252_is_read_and_said_to_be(tmp_path, caplog, text):
    assert decode_text(text.encode("cp1252"), tmp_path) == text
    assert "read as Windows-1252" in caplog.text


@pytest.mark.parametrize("content", [b"", b"\xef\xbb\xbf"])
def test_an_empty_file_is_an_empty_text(tmp_path, content):
    assert decode_text(content, tmp_path) == ""


@pytest.mark.parametrize(
    "content",
    [
        "Hello".encode("utf-16-le"),
        "Hello".encode("utf-16")[:-1],
        "こんにちは、世界".encode("shift-jis"),
        b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",
        random.Random(0).randbytes(5000),
    ],
    ids=["unmarked UTF-16", "cut UTF-16", "Shift JIS", "PNG", "noise"],
)
def test_what_cannot_be_read_for_sure_is_refused(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read_text(tmp_path / "file", 10**6)


def test_a_high_limit_costs_a_small_file_no_memory(tmp_path):
    (tmp_path / "small").write_bytes(b"Hi")
    assert read_bytes(tmp_path / "small", 2**60) == b"Hi"
