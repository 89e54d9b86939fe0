"""Replies as a picture of their coloured text, side by side, each with its figures."""

import math
from collections.abc import Sequence

from msgspec.structs import replace
from PySide6.QtCore import Qt
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QWidget

from ...protocol.errors import InputError
from ...runs.run import Run
from ...runs.wording import run_figures, setup_facts
from ..state.preferences import View
from ..state.theme import Theme
from ..widgets.basics import NO_BAR, STRETCH, column, framed, label, row
from .looks import Legend
from .view import Transcript

WIDTH, LANE_WIDTH, SCALE = 760, 480, 2
MOST_CHARACTERS, TALLEST = 40_000, 12_000
TOO_LONG = "This reply is too long for one picture. Export it as a web page instead."


def picture_of(runs: Sequence[Run], view: View, theme: Theme) -> QImage:
    if any(run.offsets[-1] > MOST_CHARACTERS for run in runs):
        raise InputError(TOO_LONG)
    view = replace(view, zoom=0, layout=view.layout if view.is_coloured else "formatted")
    sheet, width = QWidget(autoFillBackground=True), WIDTH if len(runs) == 1 else LANE_WIDTH
    try:
        sheet.setAttribute(Qt.WidgetAttribute.WA_DontShowOnScreen)
        transcripts = [Transcript(theme, footers=False) for _ in runs]
        cards = (_card(*pair, view, theme, width) for pair in zip(runs, transcripts, strict=True))
        sheet.setLayout(layout := row(*cards, margin=12))
        sheet.show()
        for run, transcript in zip(runs, transcripts, strict=True):
            _write(transcript, run, view)
        sheet.setFixedWidth(layout.sizeHint().width())
        sheet.setFixedHeight(layout.heightForWidth(sheet.width()))
        image = QImage(sheet.size() * SCALE, QImage.Format.Format_RGB32)
        image.setDevicePixelRatio(SCALE)
        sheet.render(image)
        return image
    finally:
        sheet.hide()
        sheet.deleteLater()


def _card(run: Run, transcript: Transcript, view: View, theme: Theme, width: int) -> QWidget:
    legend, facts = Legend(theme), setup_facts(run)
    legend.show_run(run, view.colouring, is_formatted=view.is_formatted)
    source = "\n".join(f"{name.title()}: {facts[name]}" for name in facts)
    words = label(run_figures(run), "section", wordWrap=True), label(source, "small", wordWrap=True)
    caption = column(legend, *words, spacing=6, margin=(14, 0, 14, 10))
    card = framed(column(transcript, STRETCH, caption, spacing=0, margin=2))
    card.setFixedWidth(width)
    return card


def _write(transcript: Transcript, run: Run, view: View) -> None:
    transcript.offers_copying, transcript.fills_its_width = False, True
    transcript.waits_for_thumbnails = True
    transcript.setVerticalScrollBarPolicy(NO_BAR)
    transcript.setHorizontalScrollBarPolicy(NO_BAR)
    transcript.may_grow = lambda _run: False
    transcript.set_view(view)
    transcript.show_runs([run])
    transcript.finish_writing()
    document, card = transcript.document(), transcript.parentWidget()
    # A table that the window would scroll sideways widens its card.
    if card and (hidden := math.ceil(document.size().width() - document.textWidth())) > 0:
        card.setFixedWidth(card.width() + hidden)
    if (height := math.ceil(document.size().height())) > TALLEST:
        raise InputError(TOO_LONG)
    transcript.setFixedHeight(height + 4)
