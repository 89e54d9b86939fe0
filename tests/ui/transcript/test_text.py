"""What a reply's Markdown becomes in the document, at once and while it streams."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from PySide6.QtCore import QPoint
from PySide6.QtGui import QColor, QTextCursor
from PySide6.QtWidgets import QApplication

from app.runs.colours import LIGHT
from app.runs.run import Run
from app.ui.state.preferences import View
from app.ui.transcript import chunks
from app.ui.transcript.picture import picture_of
from tests.support.made_up import WRONG, made_up_events, made_up_run
from tests.support.transcripts import LEFT, box_of, copied, in_greyscale, show, stream

LONG_CELL = "some words that go on " * 12
SAMPLE = f"""# A **bold** plan

Take _care_ of obj.__init__(), <b>not</b> C:\\new 🦊 2*3*4 [docs](http://y.z) &amp; $O(n \\log n)$

1. first *item*
- [x] second

```python
def f(x):  # note
    return "s"
```

$$\\frac{{a}}{{b}}$$

| name | long |
|---|---|
| one | {LONG_CELL}last |
"""
PARTS = ["# ", "**", "*", "_", "`", "```", "py", "\n", "\n\n", "- ", "1. ", "> ", "|", "    ", "\t"]
PARTS += ["a", " b", " some more words", "🦊", "\r\n", "\0", "\u2029", "<think>", "</think>", "---"]
PARTS += ["\\", "$", "$x$", "$\\bad$", "\n$$\nx\n$$\n", "[a]", "(http://x.y)", "&amp;", "- [ ] "]
PARTS += ["\n| a | b |\n|-|-:|\n", "| c | $x$ |\n", "\n[a]: http://x.y\n", "\n   "]
PARTS += ["$$", "`a|b`", "中", "]()", "\n|a|b|c|d|\n|-|-|-|-|\n"]


def contents(transcript):
    """All that decides how the document looks, and what a click on it means."""
    lines = [
        (line.start, line.kind, line.bars, line.marker, line.icon)
        for line in transcript.scene().document.lines
    ]
    spans = [(s.start, s.end, s.source, s.characters, s.style, s.link) for s in transcript.spans]
    return transcript.toHtml(), lines, spans


def test_markdown_is_rendered_and_what_only_looks_like_markup_is_not(transcript):
    shown = show(transcript, made_up_run(SAMPLE, prompt="<h1>Hi"))
    assert "<h1>Hi" in shown
    assert "\nA bold plan\n" in shown
    assert "Take care of obj.__init__(), <b>not</b> C:\\new 🦊 2*3*4 docs & \ufffc\n" in shown
    assert 'first item\nsecond\npython\ndef f(x):  # note\n    return "s"\n\ufffc' in shown
    document = transcript.document()
    assert document.find("return").charFormat().foreground().color() == QColor(LIGHT.keyword)
    assert document.find("care").charFormat().fontItalic()
    markers = [line.marker or line.icon for line in transcript.scene().document.lines]
    assert list(filter(None, markers)) == ["1.", "square-check"]


def test_a_long_cell_wraps_in_its_own_column(transcript):
    show(transcript, made_up_run(SAMPLE))
    cell = transcript.document().find(f"{LONG_CELL}last")
    lines = list(transcript.text_geometry().boxes(cell.selectionStart(), cell.selectionEnd()))
    assert len(lines) > 2
    assert {line.left() for line in lines} == {box_of(transcript, "long").left()}
    assert lines[0].left() > box_of(transcript, "name").right()
    assert transcript.horizontalScrollBar().maximum() == 0


def test_a_wide_table_scrolls_and_breaks_no_word(transcript):
    row = "".join(f"| 8,030,000,{n:03} " for n in range(12))
    show(transcript, made_up_run(f"{row}| its dependable notes |\n{'|-' * 13}|\n\n{LONG_CELL}last"))
    geometry = transcript.text_geometry()
    for word in map(transcript.document().find, ("8,030,000,005", "dependable")):
        assert len(list(geometry.boxes(word.selectionStart(), word.selectionEnd()))) == 1
    assert transcript.horizontalScrollBar().maximum() > 0
    prose = transcript.document().find(f"{LONG_CELL}last")
    lines = geometry.boxes(prose.selectionStart(), prose.selectionEnd())
    assert max(line.right() for line in lines) <= transcript.viewport().width()


def test_a_picture_is_as_wide_as_its_table(theme):
    def picture(columns):
        run = made_up_run(f"{'| 8,030,000,000 ' * columns}|\n{'|-' * columns}|")
        return picture_of([run], View(), theme)

    wide = Image.fromqimage(picture(20)).convert("L")
    assert picture(2).width() == picture(3).width() < wide.width / 2
    last_column = wide.crop((wide.width - 400, 150, wide.width - 200, wide.height))
    assert last_column.getextrema()[0] < 90


@pytest.mark.parametrize("layout", ["formatted", "tokens", "rejected"])
def test_every_token_is_where_it_is_shown_and_copies_are_exact(transcript, layout):
    run = made_up_run(SAMPLE)
    transcript.resize(700, 1200)
    assert (WRONG in show(transcript, run, layout=layout)) == (layout == "rejected")
    words = set()
    for _, index, start, end in transcript.spans.tokens_within(0, 10**9):
        box = [None, *transcript.text_geometry().boxes(start, end)][-1]
        if (word := run.tokens[index].text.strip()).isalnum():
            assert transcript.token_at(box.center()) == (run, index)
            words.add(word)
    assert {"plan", "docs", "item", "def", "name", "last"} <= words
    assert copied(transcript) == f"Hi\n\n{SAMPLE}"


def test_a_selection_copies_the_source_of_its_cells_and_formulas(transcript):
    def between(first, last):
        cursor = transcript.textCursor()
        cursor.setPosition(transcript.document().find(first).selectionStart())
        end = transcript.document().find(last).selectionEnd()
        cursor.setPosition(end, QTextCursor.MoveMode.KeepAnchor)
        transcript.setTextCursor(cursor)
        return transcript.createMimeDataFromSelection().text()

    table = "| name | long |\n|---|---|\n| one | **two** |"
    show(transcript, made_up_run(f"So _very_ $x^2$ &amp; more.\n\n{table}\n\nAfter"))
    assert between("ry", "more") == "ry_ $x^2$ &amp; more"
    assert between("name", "two") == table
    assert between("very", "more") == "_very_ $x^2$ &amp; more"
    assert between("So", "very") == "So _very_"
    assert between("very", "very") == "very"


def test_a_formula_is_typeset_in_the_background_in_the_themes_ink(qtbot, transcript, theme):
    def formula():
        qtbot.waitUntil(
            lambda: all(s.typeset for s, _ in transcript.scene().formulas()), timeout=60_000
        )
        [(_, box)] = transcript.scene().formulas()
        return box, in_greyscale(transcript, box.toRect()).getextrema()

    run = made_up_run(r"Since $\sqrt{p_k + 17}$, $\nonsense{q}$ *is* so")
    transcript.show_runs([run])
    box, (darkest, _) = formula()
    assert darkest < 90
    assert "Since \ufffc, $\\nonsense{q}$ is so" in transcript.toPlainText()
    assert run.tokens[transcript.token_at(box_of(transcript, "so").center())[1]].text == " so"
    row = round(box.center().y())
    points = (QPoint(x, row) for x in range(int(box.left()) + 1, int(box.right())))
    indices = sorted({token[1] for point in points if (token := transcript.token_at(point))})
    assert "".join(run.tokens[index].text for index in indices) == r"$\sqrt{p_k + 17}$"
    theme.choose("dark")
    show(transcript, run, zoom=11)
    larger, (_, lightest) = formula()
    assert lightest > 200
    assert larger.width() == pytest.approx(2 * box.width(), rel=0.1)


def test_a_wide_formula_is_scaled_to_fit(transcript):
    show(transcript, made_up_run(f"$${'abc+' * 30}z$$"))
    [(span, box)] = transcript.scene().formulas()
    assert span.typeset
    assert 0 < box.left() < box.right() < transcript.viewport().width()


@settings(max_examples=100)
@given(
    st.lists(st.sampled_from(PARTS), min_size=1, max_size=50),
    st.sampled_from(["formatted", "formatted", "formatted", "rejected"]),
    st.sampled_from([40, 2400]),
)
def test_a_streamed_reply_ends_as_one_that_is_written_at_once(
    transcript, monkeypatch, parts, layout, chunk
):
    monkeypatch.setattr(chunks, "CHUNK_CHARACTERS", chunk)
    text = "".join(parts) + " end"
    *_, run = stream(transcript, text, layout=layout)
    streamed = contents(transcript)
    transcript.show_runs([])
    show(transcript, run, layout=layout)
    assert contents(transcript) == streamed
    units = transcript.document().toRawText().encode("utf-16-le")
    for span in transcript.spans:
        if span.part == "reply" and span.is_verbatim:
            shown = units[2 * span.start : 2 * span.end].decode("utf-16-le")
            source = text[span.source : span.source_end]
            pairs = zip(shown, source, strict=True)
            assert all(a == b or not b.isprintable() or a + b == " >" for a, b in pairs)
    assert copied(transcript) in (f"Hi\n\n{text}", "Hi")
    assert "end" in transcript.toPlainText() or any(
        mark in text for mark in ("```", "|", "<think>")
    )


@pytest.mark.parametrize(
    ("text", "word", "kind"),
    [
        ("<b>x</b> " * 3000, "<b>x</b>", "text"),
        ("```python\n" + "a = '**'\n\n" * 500, "'**'", "code"),
        ("- top\n" + "  - word\n" * 500, "word", "text"),
        ("1. So\n\n   ```\n" + "   - word\n" * 200 + "   ```\n", "- word", "code"),
        (
            "| a | b |\n|-|-|\n" + "".join(f"| word | {'c' * (n // 9)} |\n" for n in range(300)),
            "word",
            "row",
        ),
    ],
    ids=["paragraph", "code", "list", "listed code", "table"],
)
def test_a_long_block_goes_on_through_its_chunks(transcript, text, word, kind):
    shown = show(transcript, made_up_run(text))
    assert shown.count(word) == text.count(word)
    assert max(map(len, shown.split("\n"))) <= 2400
    document, geometry = transcript.scene().document, transcript.text_geometry()
    lines = [
        document.lines[document.index_at(s.start)]
        for s in transcript.spans
        if word in text[s.source : s.source_end]
    ]
    assert {(line.kind, line.indent) for line in lines} == {(kind, lines[0].indent)}
    if kind == "row":
        edges = {geometry.first_box(s.start).left() for s in transcript.spans if s.part == "reply"}
        assert len(edges) == 2
    assert copied(transcript) == f"Hi\n\n{text}"


def test_long_code_in_a_list_is_copied_whole_and_without_the_lists_indent(qtbot, transcript):
    code = "".join(f"if x:\n\n    y = {n}\n" for n in range(50)) + "z" * 3000 + "\n"
    listed = "".join(f"  {line}" for line in code.splitlines(True))
    show(transcript, made_up_run(f"- So\n  ```py\n{listed}  ```\n"))
    transcript.verticalScrollBar().setValue(0)
    [frame] = transcript.scene().code_frames()
    qtbot.mouseClick(transcript.viewport(), LEFT, pos=frame.button.center().toPoint())
    assert QApplication.clipboard().text() == code


def test_a_reply_that_will_not_grow_holds_nothing_back(transcript):
    started, *events, _ = made_up_events("The answer:\n42")
    run = Run(started)
    for event in events:
        run.apply(event)
    assert "42" not in show(transcript, run)  # it may yet start a numbered list
    for may_grow in (False, True):
        transcript.may_grow = lambda _run, answer=may_grow: answer
        transcript.finish_writing()
        assert ("42" in transcript.toPlainText()) != may_grow
