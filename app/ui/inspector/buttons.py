"""The small buttons that the speed panel and the round inspector both have in their corner."""

from collections.abc import Callable

from PySide6.QtWidgets import QLayout

from ..widgets.basics import row
from ..widgets.icons import icon_button

TOUR_ICON = "graduation-cap"
TOUR_TIP = "How does this work? A two-minute tour of one round"


def corner_buttons(name: str, tour: Callable[[], object], close: Callable[[], object]) -> QLayout:
    return row(
        icon_button(TOUR_ICON, tour, TOUR_TIP),
        icon_button("x", close, f"Close the {name}"),
        spacing=0,
    )
