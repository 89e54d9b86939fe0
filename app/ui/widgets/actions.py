"""Every action that has a key, declared once. Shortcuts, buttons and tips are made of this."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QPushButton, QWidget

from .basics import button
from .icons import icon, with_icon


class DeclaredAction(NamedTuple):
    text: str
    keys: str  # several are separated by spaces
    tip: str = ""
    local: bool = False  # only while its owner has the focus


PAGES = ("Chat", "Compare", "Tune", "Evaluate", "Models", "Server")
ACTIONS = {
    **{page: DeclaredAction(page, f"Ctrl+{number}") for number, page in enumerate(PAGES, 1)},
    "history": DeclaredAction("List of chats", "Ctrl+Shift+H Ctrl+Y"),  # Ctrl+Y is Redo on Windows
    "speed": DeclaredAction("Speed panel", "Ctrl+Shift+S"),
    "inspector": DeclaredAction("Round inspector", "Ctrl+Shift+I"),
    "reading": DeclaredAction("No colours", "Ctrl+D"),
    "picture": DeclaredAction("Export a picture of the text…", "Ctrl+Shift+E"),
    "shortcuts": DeclaredAction("Keyboard shortcuts", "F1"),
    "tour": DeclaredAction("A tour of one round", ""),
    "eject": DeclaredAction(
        "Eject the models", "Ctrl+Shift+U", "Frees their memory. The next reply loads them again"
    ),
    "self-test": DeclaredAction("Self-test…", "", "Checks and times the CPU and each GPU"),
    "about": DeclaredAction("About Draftscope", ""),
    "new": DeclaredAction("New chat", "Ctrl+N"),
    "open": DeclaredAction("Open…", "Ctrl+O"),
    "replay": DeclaredAction("Replay this chat", "Ctrl+P"),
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
        "Writes the reply again without guesses, to compare the speed and the text",
    ),
    "copy": DeclaredAction("Copy the reply", "Ctrl+Shift+C"),
    "copy prompt": DeclaredAction("Copy your message", ""),
    "images": DeclaredAction("Open your message's images", "Ctrl+Shift+M"),
    "edit": DeclaredAction("Edit your message", "Ctrl+Up"),
    "edit reply": DeclaredAction("Edit the reply…", "Ctrl+Shift+Up"),
    "delete message": DeclaredAction("Delete the reply and your message…", ""),
    "regenerate": DeclaredAction("Regenerate", "Ctrl+R"),
    "reasoning": DeclaredAction("Fold or unfold the reasoning", "Ctrl+Shift+R"),
    "continue": DeclaredAction("Continue", "Ctrl+G", "Go on with the reply from where it ended"),
    "diff": DeclaredAction(
        "Show the changes", "Ctrl+Shift+D", "What the reply changes in the attached file"
    ),
    "copy code": DeclaredAction("Copy the last code block", "Ctrl+Shift+K"),
    "draft anyway": DeclaredAction(
        "Draft anyway", "Ctrl+Shift+A", "Writes this reply again, with a draft in every round"
    ),
    "earlier version": DeclaredAction("The version before", "Alt+Left"),
    "version": DeclaredAction("Next version", "Alt+Right"),
    "attach": DeclaredAction("Attach files…", "Ctrl+U", "Attach images, PDFs or text files"),
    "paste": DeclaredAction("Paste into the message", "Ctrl+V"),
    "schema": DeclaredAction(
        "Schema and prediction…", "Ctrl+J", "Hold the reply to a JSON schema, or predict it"
    ),
    "find": DeclaredAction("Find in this chat", "Ctrl+F"),
    "next match": DeclaredAction("Next match", "F3"),
    "earlier match": DeclaredAction("The match before", "Shift+F3"),
    "search": DeclaredAction("Search all chats", "Ctrl+Shift+F"),
    "inspect": DeclaredAction("Step through the rounds", "Ctrl+I"),
    "composer": DeclaredAction("Write a message", "Ctrl+L"),
    "earlier turn": DeclaredAction("The reply before", "Alt+Up"),
    "later turn": DeclaredAction("The next reply", "Alt+Down"),
    "pin": DeclaredAction("Pin", "P", local=True),
    "rename": DeclaredAction("Rename", "F2", local=True),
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
    "history": "panel-left",
    "speed": "chart-line",
    "inspector": "scan-search",
    "inspect": "scan-search",
    "new": "square-pen",
    "open": "folder-open",
    "replay": "play",
    "export": "download",
    "picture": "image",
    "find": "search",
    "eject": "power",
    "tour": "graduation-cap",
    "shortcuts": "keyboard",
    "attach": "paperclip",
    "paste": "clipboard-paste",
    "images": "images",
    "schema": "braces",
    "copy": "copy",
    "copy prompt": "copy",
    "copy code": "code",
    "edit": "pencil",
    "edit reply": "pencil",
    "regenerate": "refresh-cw",
    "continue": "arrow-right",
    "diff": "file-diff",
    "draft anyway": "zap",
    "earlier version": "chevron-left",
    "version": "chevron-right",
    "delete message": "trash-2",
    "pin": "pin",
    "rename": "pencil",
    "delete": "trash-2",
}


def add_actions(owner: QWidget, slots: Mapping[str, Callable[[], object]]) -> dict[str, QAction]:
    """Makes the named actions. Their shortcuts work while `owner` is shown."""
    actions = {}
    for name, slot in slots.items():
        text, keys, tip, local = ACTIONS[name]
        hint = f" ({keys.split()[0]})" if keys else ""
        actions[name] = action = QAction(
            text, owner, objectName=name, toolTip=f"{tip or text.rstrip('…')}{hint}"
        )
        action.setShortcuts([QKeySequence(key) for key in keys.split()])
        if name in ICONS:
            action.setIcon(icon(ICONS[name]))
        if local:
            action.setShortcutContext(Qt.ShortcutContext.WidgetWithChildrenShortcut)
        action.triggered.connect(lambda _checked=False, slot=slot: slot())
        owner.addAction(action)
    return actions


def action_button(action: QAction, role: str = "", text: str = "") -> QPushButton:
    widget = _button_for(action, role, text or action.text())
    action.changed.connect(lambda: widget.setText(text or action.text()))
    return widget


def icon_action_button(action: QAction) -> QPushButton:
    """Shows the action's icon alone."""
    return with_icon(_button_for(action, "icon", ""), ICONS[action.objectName()])


def _button_for(action: QAction, role: str, text: str) -> QPushButton:
    widget = button(text, action.trigger, role, action.toolTip())

    def follow() -> None:
        widget.setEnabled(action.isEnabled())
        widget.setCheckable(action.isCheckable())
        widget.setChecked(action.isChecked())

    action.changed.connect(follow)
    widget.clicked.connect(follow)  # a click has toggled the button, perhaps not the action
    follow()
    return widget
