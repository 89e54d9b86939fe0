"""Drives a transcript on its own, without a window."""

from PIL import Image
from PySide6.QtCore import Qt
from PySide6.QtGui import QPainter, QPixmap

from app.runs.run import Run
from app.ui.state.preferences import View
from app.ui.state.theme import current_colours

from .made_up import made_up_events

LEFT = Qt.MouseButton.LeftButton


def show(transcript, *runs, **view):
    transcript.set_view(View(**view))
    transcript.show_runs(list(runs))
    transcript.finish_writing()
    return transcript.toPlainText()


def stream(transcript, text, every=1, **view):
    """Yields the run after each `every` rounds, and at its end."""
    started, *events = made_up_events(text)
    show(transcript, run := Run(started), **view)
    for number, event in enumerate(events):
        run.apply(event)
        if number % every == 0 or run.finished:
            transcript.finish_writing()
            yield run


def box_of(transcript, words):
    found = transcript.document().find(words)
    return next(transcript.text_geometry().boxes(found.selectionStart(), found.selectionEnd()))


def in_greyscale(transcript, area):
    """The transcript is transparent, so this puts it on the card that it has in the window."""
    picture = QPixmap(area.size())
    picture.fill(current_colours().surface)
    with QPainter(picture) as painter:
        painter.drawPixmap(0, 0, transcript.viewport().grab(area))
    return Image.fromqpixmap(picture).convert("L")


def copied(transcript):
    transcript.selectAll()
    return transcript.createMimeDataFromSelection().text()
