"""What an empty chat shows."""

from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from ...services.examples import load_examples
from ..widgets import STRETCH, button, column, label, plain_tip, row


class Examples(QWidget):
    chosen = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.buttons = {
            example.category: button(
                f"{example.category}: {example.title.lower()}",
                partial(self.chosen.emit, example.prompt),
                tip=plain_tip(example.prompt),
            )
            for example in load_examples()
        }
        title = label("What should the target write?", "figure", centred=True)
        hint = label(
            "Edits and code are easy to guess, so they speed up most.\n"
            "A story is hard to guess. Try both and compare the colours.",
            "muted",
            centred=True,
        )
        offers = row(STRETCH, column(*self.buttons.values(), spacing=6), STRETCH)
        self.setLayout(column(STRETCH, title, hint, offers, STRETCH, spacing=12, margin=12))
