"""The window's shortcuts. The inspector and the history add their own."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtGui import QKeySequence, QShortcut

from .bars import PAGES

if TYPE_CHECKING:
    from .window import Window

SMALLEST_ZOOM, LARGEST_ZOOM = -2, 16


def add_keys(window: "Window") -> None:
    chat, preferences, header = window.chat, window.preferences, window.header

    def zoom(points: int) -> None:
        wanted = preferences.now.view.zoom + points
        preferences.update_view(zoom=max(SMALLEST_ZOOM, min(wanted, LARGEST_ZOOM)))

    def inspect() -> None:
        preferences.update_view(inspector=not chat.inspector.hasFocus())
        (chat.inspector if preferences.now.view.inspector else chat.composer).setFocus()

    keys: dict[str, Callable[[], object]] = {
        **{f"Ctrl+{n}": partial(window.show_page, page) for n, page in enumerate(PAGES, 1)},
        **{action.toolTip(): action.click for action in header.buttons.values()},
        "Esc": window.stop,
        "Ctrl+B": chat.panel.compare_button.click,
        "Ctrl+R": chat.reply_bar.regenerate_button.click,
        "Ctrl+Up": chat.reply_bar.edit_button.click,
        "Ctrl+Shift+C": chat.reply_bar.copy_button.click,
        "Ctrl+Shift+R": chat.toggle_reasoning,
        "Ctrl+T": chat.view_bar.next_layout,
        "Ctrl+I": inspect,
        "Ctrl+L": chat.composer.setFocus,
        "Alt+Up": partial(chat.select_turn, -1),
        "Alt+Down": partial(chat.select_turn, 1),
        "Ctrl++": partial(zoom, 1),
        "Ctrl+=": partial(zoom, 1),
        "Ctrl+-": partial(zoom, -1),
        "Ctrl+Q": window.close,
        "F11": lambda: window.showNormal() if window.isFullScreen() else window.showFullScreen(),
    }
    for key, action in keys.items():
        QShortcut(QKeySequence(key), window).activated.connect(action)
