"""An editor for each setting, made from its declaration."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from PySide6.QtCore import Qt, SignalInstance
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QCheckBox, QLineEdit, QPlainTextEdit

from ...protocol.requests import well_formed
from ...protocol.settings import Setting, rpc_servers
from .basics import choice, select, set_tone

STEPS = {Qt.Key.Key_Up: 1, Qt.Key.Key_Down: -1}
FRACTION_STEP = 0.05


class NumberField(QLineEdit):
    """Marks text that is not a number in range. Its value is then the last valid number."""

    def __init__(self, setting: Setting, value: float | None = None, kind: type = int) -> None:
        super().__init__(placeholderText=setting.unset.capitalize(), accessibleName=setting.label)
        self._setting, self._kind, self._value = setting, kind, value
        self.set_value(value)
        self.textChanged.connect(self._parse)
        self.editingFinished.connect(lambda: self.set_value(self._value))

    def value(self) -> Any:
        return self._value

    def set_value(self, value: float | None) -> None:
        self._value = value
        self.setText("" if value is None else str(value))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if (step := STEPS.get(Qt.Key(event.key()))) and self._value is not None:
            value = round(self._value + step * (1 if self._kind is int else FRACTION_STEP), 6)
            self.set_value(self._value if self._setting.problem(value) else value)
        else:
            super().keyPressEvent(event)

    def _parse(self, text: str) -> None:
        try:
            value = self._kind(text.replace(",", ".")) if text or not self._setting.unset else None
            problem = self._setting.problem(value)
        except ValueError:
            problem = "Give a whole number." if self._kind is int else "Give a number."
        if not problem:
            self._value = value
        set_tone(self, "warning" if problem else "")
        self.setToolTip(problem or self._setting.help)


class Editor(NamedTuple):
    widget: Any
    changed: SignalInstance
    read: Callable[[], object]
    show: Callable[[Any], object]


def editor_for(setting: Setting, kind: Any) -> Editor:
    if setting.choices:
        box = choice(setting.label, dict(setting.choices), least_characters=8)
        return Editor(box, box.currentIndexChanged, box.currentData, partial(select, box))
    if kind is bool:
        tick = QCheckBox(setting.label)
        return Editor(tick, tick.toggled, tick.isChecked, tick.setChecked)
    if setting.least is not None:
        number = NumberField(setting, kind=float if kind is float else int)
        return Editor(number, number.textChanged, number.value, number.set_value)
    text = QPlainTextEdit(accessibleName=setting.label, tabChangesFocus=True)
    text.setFixedHeight(58)

    def typed() -> str:
        return well_formed(text.toPlainText())

    editor = Editor(text, text.textChanged, typed, text.setPlainText)
    text.setPlaceholderText(setting.label)
    if kind is str:
        return editor
    text.setPlaceholderText(f"{setting.label}, one to a line; \\n is a break")
    return editor._replace(
        read=lambda: tuple(line.replace("\\n", "\n") for line in typed().split("\n") if line),
        show=lambda lines: text.setPlainText(
            "\n".join(line.replace("\n", "\\n") for line in lines)
        ),
    )


def servers_editor() -> Editor:
    line = QLineEdit(placeholderText="HOST:PORT …", accessibleName="RPC servers")
    return Editor(
        line,
        line.textChanged,
        lambda: rpc_servers([well_formed(line.text())]),
        lambda servers: line.setText(" ".join(servers)),
    )
