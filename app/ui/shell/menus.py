"""The menu bar, and the two small dialogs under Help."""

from collections.abc import Mapping

from PySide6.QtCore import Qt, qVersion
from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QDialog, QMainWindow, QMenu, QMessageBox, QWidget

from ... import __version__
from ...client.doctor import Diagnosis
from ...runs.wording import kernels_name
from ...system import paths
from ..widgets.actions import ACTIONS, PAGES
from ..widgets.basics import STRETCH, button, column, row
from ..widgets.table import ObjectTable

SEPARATOR = ""
MENUS = {
    "&File": (
        *("new", "open", SEPARATOR, "export", "picture", SEPARATOR),
        *("settings", "eject", SEPARATOR, "quit"),
    ),
    "&Chat": (
        *("composer", "attach", "paste", "schema", SEPARATOR),
        *("earlier turn", "later turn", SEPARATOR),
        *("find", "next match", "earlier match", "search"),
    ),
    "&Reply": (
        *("continue", "regenerate", "edit", "edit reply", "delete message", SEPARATOR),
        *("earlier version", "version", SEPARATOR),
        *("copy", "copy prompt", "copy code", "diff", "images", SEPARATOR),
        *("baseline", "draft anyway", "inspect", "reasoning"),
    ),
    "&View": (
        *("reading", "layout", SEPARATOR, "history", "speed", "inspector", SEPARATOR),
        *("zoom in", "zoom out", "full screen"),
    ),
    "&Go": (*PAGES, SEPARATOR, "replay", "stop"),
    "&Help": ("tour", "shortcuts", SEPARATOR, "self-test", "about"),
}
TYPING = (("Send", "Enter", "Message"), ("New line", "Shift+Enter", "Message"))


def add_menus(window: QMainWindow, actions: Mapping[str, QAction]) -> dict[str, QMenu]:
    menus = {}
    for title, names in MENUS.items():
        menus[title[1:]] = menu = window.menuBar().addMenu(title)
        for name in names:
            if name == SEPARATOR:
                menu.addSeparator()
            else:
                menu.addAction(actions[name])
    return menus


class ShortcutList(QDialog):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent, windowTitle="Keyboard shortcuts")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        places = {name: f"{title[1:]} menu" for title in MENUS for name in MENUS[title] if name}
        for name in ACTIONS:
            is_in_list = name in ("pin", "rename", "delete")
            places.setdefault(name, "List of chats" if is_in_list else "Inspector")
        self.table = ObjectTable("Keyboard shortcuts", ("Action", "Keys", "Where"), list)
        rows = (_row(name, place) for name, place in places.items() if ACTIONS[name].keys)
        self.table.fill([*TYPING, *rows], "")
        close = row(STRETCH, button("Close", self.accept, "primary"))
        self.setLayout(column((self.table, 1), close, margin=12))
        self.resize(540, 540)


def _row(name: str, place: str) -> tuple[str, str, str]:
    text, keys, tip, _ = ACTIONS[name]
    key = QKeySequence(keys.split()[0]).toString(QKeySequence.SequenceFormat.NativeText)
    return (text.rstrip("…") if len(text) > 1 else tip), key, place


def show_about(parent: QWidget, diagnosis: Diagnosis | None) -> None:
    lines = ["Speculative decoding on llama.cpp, made visible. Under the MIT licence.", ""]
    if diagnosis:
        lines.append(f"llama-cpp-python {diagnosis.build.llama_cpp_python}, {diagnosis.summary}")
        lines.append(f"{diagnosis.hardware.processor}, {kernels_name(diagnosis.kernels)}")
    lines += [f"Qt {qVersion()}", f"Chats and settings are in {paths.home()}"]
    box = QMessageBox(parent, windowTitle="About Draftscope", textFormat=Qt.TextFormat.PlainText)
    box.setIconPixmap(parent.windowIcon().pixmap(56))
    box.setText("\n".join([f"Draftscope {__version__}", *lines]))
    box.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    box.open()
