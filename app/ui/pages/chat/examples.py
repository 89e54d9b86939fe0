"""What an empty chat shows: prompts to try."""

from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QGridLayout, QPushButton, QWidget

from ....experiments.prompts import load_examples
from ....system import paths
from ...state.navigation import Navigation
from ...widgets.basics import CENTRE, STRETCH, button, column, label, plain_tip, row, scrolling
from ...widgets.icons import with_icon

EXAMPLE_ICONS = {
    "Code": "code",
    "Edit": "file-diff",
    "JSON": "braces",
    "Summary": "file-text",
    "Story": "book-open",
}
HINT = "Edits and code are easy to guess, so they speed up most. A story is hard to guess."
LOGO_SIZE, COLUMNS = 44, 2


class Examples(QWidget):
    chosen = Signal(str)

    def __init__(self, navigation: Navigation) -> None:
        super().__init__()
        self.buttons: dict[str, QPushButton] = {}
        for example in load_examples():
            send, tip = partial(self.chosen.emit, example.prompt), plain_tip(example.prompt)
            offer = button(example.title, send, "example", tip)
            self.buttons[example.category] = with_icon(offer, EXAMPLE_ICONS[example.category])
        tour = button("See how it works", navigation.tour_wanted.emit, "example")
        grid = QGridLayout(spacing=8)
        offers = [*self.buttons.values(), with_icon(tour, "graduation-cap", "accent")]
        for place, offer in enumerate(offers):
            grid.addWidget(offer, *divmod(place, COLUMNS))
        logo = label(alignment=CENTRE)
        logo.setPixmap(QIcon(str(paths.resource("icons/draftscope.svg"))).pixmap(LOGO_SIZE))
        title = label("What shall we write?", "headline", alignment=CENTRE)
        hint = label(HINT, "muted", wordWrap=True, alignment=CENTRE)
        offered = row(STRETCH, grid, STRETCH, margin=(0, 8, 0, 0))
        parts = STRETCH, logo, title, hint, offered, STRETCH
        self.setLayout(column(scrolling(column(*parts, spacing=8, margin=12))))
