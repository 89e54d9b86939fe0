"""Every action that has a key, declared once. Shortcuts, buttons and tips are made of this."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QPushButton, QWidget

from .basics import button
from .icons import icon


class DeclaredAction(NamedTuple):
    text: str
    keys: str  # several are separated by spaces
    tip: str = ""
    local: bool = False  # only while its owner has the focus


PAGES = ("Chat", "Compare", "Tune", "Evaluate", "Models", "Server")
ACTIONS = {
    **{page: DeclaredAction(page, f"Ctrl+{number}") for number, page in enumerate(PAGES, 1)},
    "history": DeclaredAction("History", "Ctrl+Shift+H Ctrl+Y"),  # Ctrl+Y is Redo on Windows
    "speed": DeclaredAction("Speed panel", "Ctrl+Shift+S"),
    "inspector": DeclaredAction("Round inspector", "Ctrl+Shift+I"),
    "reading": DeclaredAction("Reading mode", "Ctrl+D"),
    "picture": DeclaredAction("Export a picture of the text…", "Ctrl+Shift+E"),
    "shortcuts": DeclaredAction("Keyboard shortcuts", "F1"),
    "about": DeclaredAction("About Draftscope", ""),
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
    "continue": DeclaredAction("Continue", "Ctrl+G", "Go on with the reply from where it ended"),
    "diff": DeclaredAction("Diff", "Ctrl+Shift+D", "What the reply changes in the attached file"),
    "copy code": DeclaredAction("Copy its last code block", "Ctrl+Shift+K"),
    "draft anyway": DeclaredAction(
        "Draft anyway", "Ctrl+Shift+A", "Writes this reply again, with a draft in every round"
    ),
    "version": DeclaredAction("Next version", "Alt+Right"),
    "attach": DeclaredAction("Attach text files…", "Ctrl+U"),
    "schema": DeclaredAction(
        "Schema and prediction…", "Ctrl+J", "Hold the reply to a JSON schema, or predict it"
    ),
    "find": DeclaredAction("Find in this chat", "Ctrl+F"),
    "next match": DeclaredAction("Next match", "F3"),
    "earlier match": DeclaredAction("The match before", "Shift+F3"),
    "search": DeclaredAction("Search all chats", "Ctrl+Shift+F"),
    "inspect": DeclaredAction("Go to the round inspector", "Ctrl+I"),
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

ICONS = {  # Lucide's names
    "Chat": "message-square",
    "Compare": "columns-2",
    "Tune": "gauge",
    "Evaluate": "flask-conical",
    "Models": "boxes",
    "Server": "server",
    "settings": "settings",
}


def add_actions(owner: QWidget, slots: Mapping[str, Callable[[], object]]) -> dict[str, QAction]:
    """Makes the named actions. Their shortcuts work while `owner` is shown."""
    actions = {}
    for name, slot in slots.items():
        text, keys, tip, local = ACTIONS[name]
        hint = f" ({keys.split()[0]})" if keys else ""
        actions[name] = action = QAction(text, owner, toolTip=f"{tip or text}{hint}")
        action.setShortcuts([QKeySequence(key) for key in keys.split()])
        if name in ICONS:
            action.setIcon(icon(ICONS[name]))
        if local:
            action.setShortcutContext(Qt.ShortcutContext.WidgetWithChildrenShortcut)
        action.triggered.connect(lambda _checked=False, slot=slot: slot())
        owner.addAction(action)
    return actions


def action_button(action: QAction, role: str = "", text: str = "") -> QPushButton:
    widget = button(text or action.text(), action.trigger, role, action.toolTip())

    def follow() -> None:
        widget.setText(text or action.text())
        widget.setEnabled(action.isEnabled())
        widget.setCheckable(action.isCheckable())
        widget.setChecked(action.isChecked())

    action.changed.connect(follow)
    follow()
    return widget
