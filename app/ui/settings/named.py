"""Chooses, saves, renames and deletes presets or system prompts."""

from collections.abc import Callable
from functools import partial
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QCheckBox, QDialog, QLineEdit, QMenu, QWidget

from ...protocol.requests import well_formed
from ..state.presets import UNNAMED, NamedValues, Presets
from ..widgets.basics import STRETCH, button, choice, column, confirm, label, row, select, set_tone
from ..widgets.icons import icon, icon_button

LONGEST_NAME = 60
DIALOG_WIDTH = 380
LOSES_PROMPT = "Replace this chat's system prompt? It is not saved under any name."


class NamedChooser(QWidget):
    def __init__(self, named: NamedValues[Any]) -> None:
        super().__init__()
        self._named, noun = named, named.NOUN
        self.box = choice(f"Saved {noun}s", {}, least_characters=8)
        self.save_button = icon_button("save", self._ask_to_save, f"Save the {noun} under a name")
        menu = QMenu(self)
        self.named_actions: dict[str, QAction] = {}
        for name, icon_name, text, slot in (
            ("overwrite", "save", "Save the changes", self._overwrite),
            ("revert", "undo-2", "Discard the changes", lambda: named.choose(named.chosen)),
            ("rename", "pencil", "Rename…", self._ask_to_rename),
            ("delete", "trash-2", "Delete…", self._ask_to_delete),
        ):
            self.named_actions[name] = menu.addAction(icon(icon_name), text, slot)
        more = icon_button(
            "ellipsis",
            lambda: menu.popup(more.mapToGlobal(more.rect().bottomLeft())),
            f"More for this {noun}",
        )
        self.setLayout(row((self.box, 1), self.save_button, more, spacing=2))
        self.box.activated.connect(self._pick)

    def refresh(self) -> None:
        named = self._named
        chosen, is_changed = named.chosen, named.is_changed
        items: list[tuple[str, str | None]] = [(name, name) for name in named.offered]
        if is_changed:
            items.insert(0, (f"{chosen} (changed)" if chosen else UNNAMED, None))
        box = self.box
        if items != [(box.itemText(at), box.itemData(at)) for at in range(box.count())]:
            box.clear()
            for text, name in items:
                box.addItem(text, name)
        select(box, None if is_changed else chosen)
        is_own = chosen in named.own
        allowed = {"overwrite": is_own and is_changed, "revert": bool(chosen) and is_changed}
        for name, action in self.named_actions.items():
            action.setEnabled(allowed.get(name, is_own))

    def _pick(self) -> None:
        if (name := self.box.currentData()) is None:
            return
        if self._named.would_lose_prompt(name):
            confirm(self, LOSES_PROMPT, partial(self._named.choose, name), "Replace")
        else:
            self._named.choose(name)
        self.refresh()

    @property
    def _chosen_has_prompt(self) -> bool:
        named = self._named
        value = named.own.get(named.chosen)
        return value is not None and named.system_prompt_of(value) is not None

    def _overwrite(self) -> None:
        self._named.save(self._named.chosen, with_prompt=self._chosen_has_prompt)

    def _ask_to_save(self) -> None:
        named = self._named

        def save(name: str) -> None:
            named.save(name, with_prompt=dialog.with_prompt.isChecked())

        dialog = NameDialog(self, named, "Save", save)
        dialog.with_prompt.setChecked(self._chosen_has_prompt)
        dialog.with_prompt.setVisible(isinstance(named, Presets))
        dialog.open()

    def _ask_to_rename(self) -> None:
        named = self._named
        NameDialog(self, named, "Rename", partial(named.rename, named.chosen)).open()

    def _ask_to_delete(self) -> None:
        named = self._named
        question = f"Delete the {named.NOUN} “{named.chosen}”? This chat stays as it is."
        confirm(self, question, partial(named.delete, named.chosen), "Delete")


class NameDialog(QDialog):
    """Saving may replace one of the user's own, and says so first. Renaming may not."""

    def __init__(
        self, parent: QWidget, named: NamedValues[Any], verb: str, use: Callable[[str], object]
    ) -> None:
        super().__init__(parent, windowTitle=f"{verb} the {named.NOUN}", minimumWidth=DIALOG_WIDTH)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._named, self._verb = named, verb
        self._old = named.chosen if named.chosen in named.own else ""
        self.name = QLineEdit(self._old, accessibleName="Name", maxLength=LONGEST_NAME)
        self.name.selectAll()
        self.remark = label(role="small", wordWrap=True)
        self.with_prompt = QCheckBox("Include the system prompt", visible=False)
        self.done_button, cancel = (
            button(verb, self.accept, "primary"),
            button("Cancel", self.reject),
        )
        self.done_button.setDefault(True)
        parts = label("Name"), self.name, self.remark, self.with_prompt
        self.setLayout(column(*parts, row(STRETCH, cancel, self.done_button), margin=16))
        self.name.textChanged.connect(self._check)
        self.accepted.connect(lambda: use(self._typed))
        self._check()

    @property
    def _typed(self) -> str:
        return " ".join(well_formed(self.name.text()).split())

    def _check(self) -> None:
        named, taken = self._named, self._named.taken(self._typed)
        replaces = self._verb == "Save" and taken in named.own
        is_refused = bool(taken) and not replaces and taken != self._old
        remark = f"This replaces your {named.NOUN} “{taken}”." if replaces else ""
        self.remark.setText(f"“{taken}” is taken. Give another name." if is_refused else remark)
        set_tone(self.remark, "warning" if is_refused else "")
        self.done_button.setText("Replace" if replaces else self._verb)
        self.done_button.setEnabled(bool(self._typed) and not is_refused)
