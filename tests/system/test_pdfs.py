import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import PIL.Image
import pytest

from app.protocol.errors import InputError
from app.system import pdfs
from app.system.pdfs import page_count, read_pdf
from tests.support.pdfs import BLANK_SCAN, LOGO, SCAN, lines, pdf_bytes

PROSE = lines("This page has a whole sentence of real text on it, and so it is no scan.")
OUTLINES = "".join(f"{72 + 7 * letter} 700 5 9 re f " for letter in range(60))


def read(*pages, can_see=True, **options):
    return read_pdf(pdf_bytes(*pages, **options), "a.pdf", can_see=can_see)


def test_pages_are_marked_and_columns_are_read_in_turn():
    columns = lines("Left one", "left two") + lines("Right one", "right two", x=320)
    text, scans = read(columns, "", lines("Grüße, 5 €"))
    assert text == (
        "[Page 1]\nLeft one\nleft two\nRight one\nright two\n\n"
        "[Page 2 is blank]\n\n[Page 3]\nGrüße, 5 €\n"
    )
    assert (scans, page_count(text)) == ([], 3)


def test_ligatures_are_spelt_out_and_broken_words_are_joined():
    page = lines(
        r"The \001rst \002oor is an exam-", "ple of a well-known, well-", "known Navier-", "Stokes"
    )
    assert read(page).text == (
        "The first floor is an example of a well-known, well-known Navier-Stokes\n"
    )


def test_a_compound_keeps_its_hyphens_and_a_browsers_hyphen_goes():
    assert (
        read(lines("state-of-the-", "art, up-", "to-date")).text == "state-of-the-art, up-to-date\n"
    )
    assert read(lines(r"through\003", "out")).text == "throughout\n"


def test_what_was_typed_into_a_form_is_read():
    assert read(lines("Name:"), field="Ada Lovelace").text.split() == ["Name:", "Ada", "Lovelace"]


@pytest.mark.parametrize(
    ("page", "is_scan"),
    [
        (SCAN, True),
        (SCAN + lines("7", y=30), True),
        (SCAN + lines("Downloaded from the archive on 3 May 2026. For personal use.", y=30), True),
        (OUTLINES + lines("7", y=30), True),
        (lines(r"\016\017\020\021\022\023 \024\025\026\027") + "72 600 90 9 re f", True),
        (
            SCAN + lines(*["The text that OCR has laid over this scan is all that we need."] * 6),
            False,
        ),
        (LOGO + lines("Annual report"), False),
        (lines("7", y=30), False),
        (BLANK_SCAN, False),
        (f"1 g {OUTLINES}", False),
    ],
    ids=range(10),
)
def test_which_pages_are_scans(page, is_scan):
    text, scans = read(PROSE, page)
    assert [scan.name for scan in scans] == ["a.pdf, page 2"] * is_scan
    assert ("[Page 2 is a scan, and is attached as an image]" in text) == is_scan


def test_a_scan_shows_its_page():
    [scan] = read(SCAN).scans
    assert (scan.width, scan.height) == (1131, 1600)
    rows, _ = np.nonzero(np.asarray(PIL.Image.open(io.BytesIO(scan.data)).convert("L")) < 100)
    assert 150 < rows.min() < rows.max() < 230


def test_scans_are_named_where_the_model_cannot_see(caplog):
    text, scans = read(SCAN, PROSE, SCAN, SCAN, can_see=False)
    assert (scans, text.count("is a scan, and was left out since this model cannot see")) == ([], 3)
    assert "a.pdf is attached without its scanned pages 1, 3–4" in caplog.text
    with pytest.raises(pdfs.CannotSeeScansError, match="only the scanned pages 1–2"):
        read(SCAN, SCAN + lines("2"), can_see=False)


def test_scans_beyond_the_limit_are_named(monkeypatch, caplog):
    monkeypatch.setattr(pdfs, "MAX_IMAGES", 2)
    text, scans = read(PROSE, SCAN, SCAN, SCAN)
    assert len(scans) == 2
    assert "[Page 4 is a scan, and was left out since the limit is 2 images]" in text
    assert "without its scanned page 4" in caplog.text


def test_a_pdf_that_opens_without_a_password_is_read():
    assert b"sentence" not in pdf_bytes(PROSE, password="")
    assert read(PROSE, password="") == read(PROSE)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: pdf_bytes(PROSE, password="secret"), "is encrypted"),
        (lambda: pdf_bytes(*[""] * 501), "too long: it has 501 pages, and the limit is 500"),
        (lambda: pdf_bytes(*[SCAN] * 21), "too long: it has over 20 scanned pages"),
        (lambda: pdf_bytes(PROSE)[:900], "is damaged"),
        (lambda: b"<html>Not found</html>", "not a PDF"),
        (lambda: b"", "is empty"),
        (lambda: pdf_bytes(), "it has no pages"),
        (lambda: pdf_bytes("", BLANK_SCAN), "its pages are blank"),
    ],
    ids=range(8),
)
def test_what_cannot_be_read_says_why(content, cause):
    with pytest.raises(InputError, match=f"^a.pdf .*{cause}"):
        read_pdf(content(), "a.pdf", can_see=True)


def test_too_much_text_is_refused(monkeypatch):
    monkeypatch.setattr(pdfs, "MAX_TEXT_BYTES", 100)
    with pytest.raises(InputError, match="its text is over the limit of 100 bytes"):
        read(PROSE, PROSE)


def test_several_threads_may_read_at_once():
    files = [pdf_bytes(lines(f"File {number}"), SCAN) for number in range(8)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda file: read_pdf(file, "a.pdf", can_see=True), files))
    assert [text.split("\n")[1] for text, _ in found] == [f"File {n}" for n in range(8)]
    assert len({scans[0].id for _, scans in found}) == 1
