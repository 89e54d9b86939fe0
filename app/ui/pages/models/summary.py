"""The top of the panel beside the tabs: a model's name and badges, and the button to chat."""

from collections.abc import Callable, Sequence

from PySide6.QtWidgets import QLabel, QPushButton, QWidget

from ....system.units import format_bytes
from ...widgets.basics import button, column, label
from ...widgets.cards import Badge, BadgeStrip
from ...widgets.icons import with_icon


def wrapping_label(role: str = "", tone: str = "") -> QLabel:
    """A long name cannot widen the panel."""
    return label("", role, tone, wordWrap=True, minimumWidth=1)


def name_chat_button(
    widget: QPushButton, missing_bytes: int, if_here: str, if_missing: str
) -> None:
    widget.setText(f"{if_missing} ({format_bytes(missing_bytes)})" if missing_bytes else if_here)
    with_icon(widget, "download" if missing_bytes else "message-square")


class ModelSummary(QWidget):
    def __init__(self, chat: Callable[[], object], *above_button: QWidget) -> None:
        super().__init__()
        self.title, self.facts = wrapping_label("title"), wrapping_label("muted")
        self.badges, self.chat_button = BadgeStrip(), button("", chat, "primary")
        names = column(self.title, self.facts, spacing=2)
        self.setLayout(column(names, self.badges, *above_button, self.chat_button))

    def show_model(self, title: str, facts: str, badges: Sequence[Badge]) -> None:
        self.title.setText(title)
        self.facts.setText(facts)
        self.badges.show_badges(badges)

    def offer_chat(self, missing_bytes: int) -> None:
        name_chat_button(
            self.chat_button, missing_bytes, "Chat with this model", "Download and chat"
        )
