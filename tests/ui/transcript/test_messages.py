"""Bubbles, actions, links, reasoning and edited replies."""

import pytest
from msgspec.structs import replace
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QDesktopServices, QTextDocumentFragment, QWheelEvent
from PySide6.QtWidgets import QApplication, QToolTip

from app.runs.run import Run
from app.ui.transcript.message_actions import MessageAction
from tests.support.made_up import made_up_events, made_up_run
from tests.support.transcripts import LEFT, box_of, copied, show, stream

REASONED = "<think>\nLet me **see** about that.\n</think>\n\n**Four** it is"
ACTIONS = {
    "prompt": [MessageAction("edit prompt", "pencil", "Edit the message")],
    "reply": [
        MessageAction("copy", "copy", "Copy the reply"),
        MessageAction("again", "refresh-cw", "Write it again", "Again", enabled=False),
    ],
}


def click(qtbot, transcript, box):
    qtbot.mouseClick(transcript.viewport(), LEFT, pos=box.center())


def tip_at(qtbot, transcript, box):
    QToolTip.hideText()
    qtbot.waitUntil(lambda: not QToolTip.isVisible())
    for offset in (-1, 0):
        qtbot.mouseMove(transcript.viewport(), box.center() + QPoint(offset, 0))
    qtbot.waitUntil(QToolTip.isVisible)
    return QTextDocumentFragment.fromHtml(QToolTip.text()).toPlainText()


@pytest.fixture
def chosen(transcript):
    transcript.actions_for = lambda _run, side: ACTIONS[side]
    transcript.action_chosen.connect(lambda *pair: pairs.append(pair))
    return (pairs := [])


def test_a_bubble_is_at_the_right_and_the_column_in_the_middle(transcript):
    transcript.resize(1400, 600)
    show(transcript, made_up_run("a", prompt="Short"), made_up_run("b", prompt="Long one " * 40))
    column, (short, long) = (
        transcript.viewport().geometry(),
        [b for _, b in transcript.scene().bubbles()],
    )
    assert 700 < column.width() < 900
    assert abs(column.center().x() - 700) < 10
    assert short.right() == long.right() > column.width() - 30
    assert short.width() < 100 < 500 < long.width() < column.width() - 80
    assert short.adjusted(8, 4, -8, -4).contains(box_of(transcript, "Short"))


def test_the_wheel_scrolls_beside_the_column_too(transcript):
    transcript.resize(1400, 300)
    show(transcript, made_up_run("line\n\n" * 60))
    (bar := transcript.verticalScrollBar()).setValue(0)
    place, keys = QPointF(20, 20), (Qt.MouseButton.NoButton, Qt.KeyboardModifier.NoModifier)
    turn = QWheelEvent(
        place, place, QPoint(), QPoint(0, -120), *keys, Qt.ScrollPhase.NoScrollPhase, False
    )
    QApplication.sendEvent(transcript, turn)
    assert bar.value() > 0


def test_each_message_has_its_own_actions(qtbot, transcript, chosen):
    first, second = made_up_run("One", prompt="Ask"), made_up_run("Two words")
    show(transcript, first, second)
    before = transcript.viewport().grab(box := transcript.action_box(first, "copy")).toImage()
    for run, name in [
        (first, "copy"),
        (first, "again"),
        (second, "edit prompt"),
        (second, "speed"),
    ]:
        click(qtbot, transcript, transcript.action_box(run, name))
    assert chosen == [(first, "copy"), (second, "edit prompt"), (second, "speed")]
    assert transcript.viewport().grab(box).toImage() != before  # the tick
    assert transcript.message_at(box_of(transcript, "Ask").center()) == (first, "prompt")
    assert transcript.message_at(box_of(transcript, "Two").center()) == (second, "reply")
    assert tip_at(qtbot, transcript, box) == "Copy the reply"
    transcript.resize(260, 600)
    again, figures = (transcript.action_box(second, name) for name in ("again", "speed"))
    assert again.right() < figures.left() < figures.right() < transcript.viewport().width()


def test_a_reply_gets_its_actions_when_it_ends(transcript, chosen):
    for run in stream(transcript, "A few words of a reply"):
        assert (transcript.action_box(run, "copy") is not None) == bool(run.finished)


def test_a_link_shows_its_address_and_opens_only_on_a_click(qtbot, transcript, chosen, monkeypatch):
    opened = []
    monkeypatch.setattr(QDesktopServices, "openUrl", lambda url: opened.append(url.toString()))
    show(transcript, run := made_up_run("See [the manual](https://x.y/a) or [this](file:///b)"))
    link, viewport = box_of(transcript, "the manual"), transcript.viewport()
    assert tip_at(qtbot, transcript, link) == "https://x.y/a"
    qtbot.mousePress(viewport, LEFT, pos=QPoint(link.left() + 2, link.center().y()))
    qtbot.mouseMove(viewport, link.center())
    qtbot.mouseRelease(viewport, LEFT, pos=link.center())
    assert transcript.textCursor().hasSelection()
    click(qtbot, transcript, box_of(transcript, "this"))
    qtbot.mouseClick(viewport, Qt.MouseButton.MiddleButton, pos=link.center())
    assert opened == []
    click(qtbot, transcript, link)
    assert opened == ["https://x.y/a"]
    menu = transcript.context_menu(link.center())
    entries = {
        entry.text(): entry for entry in menu.actions() if entry.isEnabled() and entry.text()
    }
    assert list(entries) == ["Select all", "Copy the link's address", "Copy the reply"]
    entries["Copy the link's address"].trigger()
    entries["Copy the reply"].trigger()
    assert (QApplication.clipboard().text(), chosen) == ("https://x.y/a", [(run, "copy")])


def test_a_tooltip_shows_markup_as_text(qtbot, transcript):
    run = made_up_run("one two three four five")
    run.tokens[1].label = "<i>two"
    show(transcript, run)
    assert "<i>two" in tip_at(qtbot, transcript, box_of(transcript, "two"))


@pytest.mark.parametrize("is_shown", [True, False])
def test_reasoning_folds_when_the_answer_starts(transcript, is_shown):
    seen = set()
    for _ in stream(transcript, REASONED, reasoning=is_shown):
        text = transcript.toPlainText()
        seen.add(("Reasoning…" in text, "Let me see" in text, "Four" in text))
    assert ((True, True, False) in seen) == is_shown
    assert {state for state in seen if state[2]} == {(False, False, True)}
    [run] = transcript.runs
    first, last = (run.tokens[run.token_at(REASONED.index(mark))].round for mark in ("\nLet", "."))
    assert f"Reasoned for {(last - first) * 0.191:.1f} s\nFour it is" in text


def test_a_click_unfolds_one_replys_reasoning_and_the_view_stays(qtbot, transcript):
    filler = "\n\nMore." * 40
    runs = [made_up_run(REASONED.replace("that", name) + filler) for name in ("ant", "bee", "cow")]
    show(transcript, *runs)
    QApplication.processEvents()
    transcript.reveal(transcript.spans.position_of(runs[1], 0))
    place = transcript.action_box(runs[1], "toggle")
    for is_unfolded in (True, False):
        click(qtbot, transcript, place)
        assert transcript.action_box(runs[1], "toggle") == place
        qtbot.waitUntil(lambda: not transcript.is_writing)
        QApplication.processEvents()
        assert transcript.action_box(runs[1], "toggle") == place
        text = transcript.toPlainText()
        assert [name in text for name in ("ant.", "bee.", "cow.")] == [False, is_unfolded, False]
        assert text.count("More.") == 120
    for _ in range(2):
        transcript.unfold_reasoning(runs[2])
        transcript.finish_writing()
        assert "cow." in transcript.toPlainText()
    transcript.select(runs[0], runs[0].token_at(REASONED.index("see")))
    transcript.finish_writing()
    assert transcript.viewport().rect().contains(box_of(transcript, "see about ant."))


@pytest.mark.parametrize("layout", ["formatted", "tokens"])
@pytest.mark.parametrize("generated", [" word** more words", ""])
def test_an_edited_start_is_part_of_the_reply_but_no_token(transcript, layout, generated):
    run = made_up_run(generated, prefill="My **own")
    assert "edited" in show(transcript, run, layout=layout)
    assert transcript.token_at(box_of(transcript, "own").center()) is None
    tokens = list(transcript.spans.tokens_within(0, 10**9))
    assert bool(tokens) == bool(generated)
    assert all(start >= transcript.document().find("own").selectionEnd() for *_, start, _ in tokens)
    assert copied(transcript) == f"Hi\n\nMy **own{generated}"
    transcript.grab()


def test_a_reply_to_a_schema_is_shown_as_the_json_that_it_is(transcript):
    started, *events = made_up_events(text := r'{"a": "*b* \"c\" $d$"}')
    run = Run(replace(started, request=replace(started.request, json_schema="{}")))
    for event in events:
        run.apply(event)
    assert f"json\n{text}" in show(transcript, run)


def test_a_link_defined_below_its_use_works_at_the_end_and_the_view_stays(transcript):
    text = "See [the manual][1].\n\n" + "More.\n\n" * 100 + "[1]: https://x.y/a\n"
    bar = transcript.verticalScrollBar()
    for run in stream(transcript, text, every=40):
        QApplication.processEvents()
        if not run.finished:
            bar.setValue(place := bar.maximum() - 100)
    assert bar.value() == place > 1000
    links = {text[span.source : span.source_end]: span.link for span in transcript.spans}
    assert links["the manual"] == "https://x.y/a"
