import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QTextDocumentFragment
from PySide6.QtWidgets import QToolTip

from app.runs.colours import DARK, LIGHT
from app.runs.run import Run
from app.ui.state.preferences import View
from app.ui.state.theme import Theme
from app.ui.transcript.looks import LOOKS, TINTS, look_of
from app.ui.transcript.view import Transcript
from tests.support.made_up import WRONG, made_up_events, made_up_run

SAMPLE = """# A **bold** plan

Call `obj.__init__()` or __init__, <b>not</b> C:\\new\\_a 🦊 2*3*4 [x](http://y) &amp;

1. first *item*
2. second

```python
def f(x):  # note
    return "s"
```

| a | long |
|---|---|
| 1 | 2 |
"""
PARTS = [
    "# ",
    "**",
    "*",
    "`",
    "```",
    "py",
    "\n",
    "\n\n",
    "- ",
    "1. ",
    "> ",
    "|",
    "-|-",
    "    ",
    "\t",
]
PARTS += ["a", " b", "_", "🦊", "\r\n", "\0", "\u2029", "<think>", "</think>", "---", "\\"]


@pytest.fixture
def transcript(qtbot):
    view = Transcript(theme := Theme("light", None))
    theme.setParent(view)
    qtbot.addWidget(view)
    view.resize(700, 600)
    view.show()
    return view


def show(qtbot, transcript, run, **view):
    transcript.set_view(View(**view))
    transcript.show_runs([run])
    qtbot.waitUntil(lambda: not transcript.is_writing, timeout=60_000)
    return transcript.toPlainText()


def copied(transcript):
    transcript.selectAll()
    return transcript.createMimeDataFromSelection().text()


def test_markdown_is_rendered_and_what_only_looks_like_markup_is_not(qtbot, transcript):
    shown = show(qtbot, transcript, made_up_run(SAMPLE, prompt="<h1>Hi"))
    assert "<h1>Hi" in shown
    assert "\nA bold plan\n" in shown
    assert (
        "obj.__init__() or __init__, <b>not</b> C:\\new\\_a 🦊 2*3*4 [x](http://y) &amp;" in shown
    )
    assert (
        '1. first item\n2. second\npython\ndef f(x):  # note\n    return "s"\na │ long\n1 │ 2'
        in shown
    )
    keyword = transcript.document().find("return").charFormat()
    assert keyword.foreground().color() == QColor(LIGHT.keyword)


@pytest.mark.parametrize("layout", ["formatted", "tokens", "rejected"])
def test_colours_sit_on_their_own_tokens_and_copies_are_exact(qtbot, transcript, layout):
    run = made_up_run(SAMPLE)
    assert (WRONG in show(qtbot, transcript, run, layout=layout)) == (layout == "rejected")
    picture, checked = transcript.viewport().grab().toImage(), set()
    for _, index, start, end in transcript.spans.tokens_within(0, 10**9):
        token, box = run.tokens[index], [None, *transcript.text_geometry().boxes(start, end)][-1]
        if token.text.strip().isalnum() and token.origin != "plain":
            assert transcript.token_at(box.center()) == (run, index)
            corner = picture.pixelColor(int(box.left()) + 2, int(box.top()) + 2).name()
            tints = {LIGHT.tint(getattr(LIGHT, token.origin), tint) for tint in TINTS}
            checked.add((token.origin, corner in tints))
    assert {origin for origin, right in checked if right} == {"accepted", "corrected", "bonus"}
    assert copied(transcript) == f"Hi\n\n{SAMPLE}"
    transcript.setTextCursor(transcript.document().find("__init__,"))
    assert transcript.createMimeDataFromSelection().text() in ("__init__,", "")


@settings(max_examples=120)
@given(
    st.lists(st.sampled_from(PARTS), min_size=1, max_size=40),
    st.sampled_from(["formatted", "rejected"]),
)
def test_any_stream_shows_the_characters_that_its_spans_claim(qtbot, transcript, parts, layout):
    text = "".join(parts) + " end"
    started, *events = made_up_events(text)
    run = Run(started)
    show(qtbot, transcript, run, layout=layout)
    for event in events:
        run.apply(event)
        transcript.refresh()
    qtbot.waitUntil(lambda: not transcript.is_writing)
    units = transcript.document().toRawText().encode("utf-16-le")
    for span in (span for span in transcript.spans if span.part == "reply"):
        shown = units[2 * span.start : 2 * span.end].decode("utf-16-le")
        source = text[span.source : span.source + span.characters]
        assert all(a == b or not b.isprintable() for a, b in zip(shown, source, strict=True))
    assert copied(transcript) in (f"Hi\n\n{text}", "Hi")
    assert "end" in transcript.toPlainText() or "```" in text or "|" in text


@pytest.mark.parametrize(
    "text",
    ["<b>x</b> " * 12_500, "```python\n" + "a = '**'\n\n" * 2000, "- a\n" * 3000],
    ids=range(3),
)
def test_a_long_reply_is_cut_into_short_blocks_and_loses_nothing(qtbot, transcript, text):
    shown = show(qtbot, transcript, made_up_run(text))
    for word in ("<b>x</b>", "'**'"):
        assert shown.count(word) == text.count(word)
    assert max(map(len, shown.split("\n"))) <= 2400
    assert copied(transcript) == f"Hi\n\n{text}"


def test_reasoning_folds_away(qtbot, transcript):
    run = made_up_run("<think>\nLet me see.\n</think>\n\n**Four**")
    assert "▾ Reasoning\nLet me see.\nFour" in show(qtbot, transcript, run)
    assert "▸ Reasoning\nFour" in show(qtbot, transcript, run, reasoning=False)
    [toggle] = [span for span in transcript.spans if span.part == "toggle"]
    place = next(transcript.text_geometry().boxes(toggle.start, toggle.end)).center()
    with qtbot.waitSignal(transcript.reasoning_toggled):
        qtbot.mouseClick(transcript.viewport(), Qt.MouseButton.LeftButton, pos=place)


def test_a_tooltip_shows_markup_as_text(qtbot, transcript):
    run = made_up_run("one two three four five")
    run.tokens[1].label = "<i>two"
    show(qtbot, transcript, run)
    for _, _, start, end in list(transcript.spans.tokens_within(0, 10**9))[:2]:
        qtbot.mouseMove(
            transcript.viewport(), next(transcript.text_geometry().boxes(start, end)).center()
        )
    qtbot.waitUntil(lambda: "Accepted" in QToolTip.text())
    assert "<i>two" in QTextDocumentFragment.fromHtml(QToolTip.text()).toPlainText()


def test_colouring_by_drafter_credits_only_kept_guesses():
    run = made_up_run()
    names = [look_of(run, index, "drafter").name for index in range(5)]
    assert names == ["Target", "Draft model", "Lookup", "Draft model", "Target"]


@pytest.mark.parametrize("colours", [LIGHT, DARK])
@pytest.mark.parametrize("looks", LOOKS.values(), ids=LOOKS)
def test_looks_are_legible_and_differ_without_colour(colours, looks):
    def luminance(colour):
        channels = QColor(colour).getRgbF()
        linear = [((c + 0.055) / 1.055) ** 2.4 if c > 0.04045 else c / 12.92 for c in channels]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05

    for look in filter(lambda look: look.colour, looks.values()):
        for ink in (colours.text, colours.keyword, colours.literal):
            back = colours.tint(getattr(colours, look.colour, look.colour), max(TINTS))
            dark, light = sorted(map(luminance, (back, ink)))
            assert light / dark >= 4.5
    assert len({look.cue for look in looks.values()}) == len(looks)
