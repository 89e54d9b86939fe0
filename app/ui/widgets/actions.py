"""Every action that has a key, declared once. Shortcuts, buttons and tips are made of this."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QPushButton, QWidget

from .basics import button


class DeclaredAction(NamedTuple):
    text: str
    keys: str  # several are set apart by spaces
    tip: str = ""
    local: bool = False  # only while its owner has the focus


PAGES = ("Chat", "Compare", "Tune", "Evaluate", "Models")
ACTIONS = {
    **{page: DeclaredAction(page, f"Ctrl+{number}") for number, page in enumerate(PAGES, 1)},
    "history": DeclaredAction("History", "Ctrl+Y"),
    "new": DeclaredAction("New chat", "Ctrl+N"),
    "open": DeclaredAction("Open…", "Ctrl+O"),
    "replay": DeclaredAction("Replay", "Ctrl+P"),
    "export": DeclaredAction("Export…", "Ctrl+E"),
    "settings": DeclaredAction("Settings", "Ctrl+,"),
    "stop": DeclaredAction("Stop", "Esc"),
    "zoom in": DeclaredAction("Larger text", "Ctrl++ Ctrl+="),
    "zoom out": DeclaredAction("Smaller text", "Ctrl+-"),
    "full screen": DeclaredAction("Full screen", "F11"),
    "quit": DeclaredAction("Quit", "Ctrl+Q"),
    "layout": DeclaredAction("Next view", "Ctrl+T"),
    "baseline": DeclaredAction(
        "Compare with the target alone",
        "Ctrl+B",
        "Reruns the prompt without speculation, for the speed and the text",
    ),
    "copy": DeclaredAction("Copy", "Ctrl+Shift+C", "The answer, exactly"),
    "edit": DeclaredAction("Edit", "Ctrl+Up", "Its prompt"),
    "regenerate": DeclaredAction("Regenerate", "Ctrl+R"),
    "reasoning": DeclaredAction("Fold the reasoning", "Ctrl+Shift+R"),
    "inspector": DeclaredAction("Round inspector", "Ctrl+I"),
    "composer": DeclaredAction("Write a message", "Ctrl+L"),
    "earlier turn": DeclaredAction("The reply before", "Alt+Up"),
    "later turn": DeclaredAction("The next reply", "Alt+Down"),
    "rename": DeclaredAction("Rename…", "F2", local=True),
    "delete": DeclaredAction("Delete…", "Del", local=True),
    "earlier round": DeclaredAction("◂", "Left", "The round before", local=True),
    "later round": DeclaredAction("▸", "Right", "The next round", local=True),
    "earlier token": DeclaredAction("The token before", "Shift+Left", local=True),
    "later token": DeclaredAction("The next token", "Shift+Right", local=True),
    "first round": DeclaredAction("The first round", "Home", local=True),
    "last round": DeclaredAction("The last round", "End", local=True),
    "play": DeclaredAction("Play", "Space", local=True),
    "rejection": DeclaredAction("Next rejection", "N", local=True),
}


def add_actions(owner: QWidget, slots: Mapping[str, Callable[[], object]]) -> dict[str, QAction]:
    """Their keys work while `owner` is shown."""
    made = {}
    for name, slot in slots.items():
        text, keys, tip, local = ACTIONS[name]
        made[name] = action = QAction(text, owner, toolTip=f"{tip or text} ({keys.split()[0]})")
        action.setShortcuts([QKeySequence(key) for key in keys.split()])
        if local:
            action.setShortcutContext(Qt.ShortcutContext.WidgetWithChildrenShortcut)
        action.triggered.connect(lambda _checked=False, slot=slot: slot())
        owner.addAction(action)
    return made


def action_button(action: QAction, role: str = "") -> QPushButton:
    made = button("", action.trigger, role, action.toolTip())

    def follow() -> None:
        made.setText(action.text())
        made.setEnabled(action.isEnabled())
        made.setCheckable(action.isCheckable())
        made.setChecked(action.isChecked())

    action.changed.connect(follow)
    follow()
    return made
