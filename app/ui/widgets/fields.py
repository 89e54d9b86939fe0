"""A field for a number, which keeps to its setting's range."""

import re
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QLineEdit

from ...protocol.settings import Setting
from .basics import set_tone

STEPS = {Qt.Key.Key_Up: 1, Qt.Key.Key_Down: -1}
FRACTION_STEP = 0.05
IN_THOUSANDS = re.compile(r"[1-9]\d{0,2}([,.\s]\d{3})+")  # 32,768 or 32.768 or 32 768


class NumberField(QLineEdit):
    """Marks text that is not a number in range. Its value is then the one from before the edit."""

    def __init__(self, setting: Setting, value: float | None = None, kind: type = int) -> None:
        super().__init__(placeholderText=setting.unset.capitalize(), accessibleName=setting.label)
        self._setting, self._kind = setting, kind
        self._value = self._before_edit = value
        self.problem = ""
        self.set_value(value)
        self.textChanged.connect(self._parse)
        self.editingFinished.connect(lambda: self.set_value(self._value))

    def value(self) -> Any:
        return self._value

    def set_value(self, value: float | None) -> None:
        self._value = self._before_edit = value
        self.setText("" if value is None else str(value))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if (step := STEPS.get(Qt.Key(event.key()))) and self._value is not None:
            value = round(self._value + step * (1 if self._kind is int else FRACTION_STEP), 6)
            self.set_value(self._value if self._setting.problem(value) else value)
        else:
            super().keyPressEvent(event)

    def _parse(self, text: str) -> None:
        try:
            value = self._number(text.strip())
            self.problem = self._setting._replace(help="").problem(value) or ""
        except ValueError:
            self.problem = "Give a whole number." if self._kind is int else "Give a number."
        self._value = self._before_edit if self.problem else value
        set_tone(self, "warning" if self.problem else "")
        self.setToolTip(self.problem or self._setting.help)

    def _number(self, text: str) -> float | None:
        if self._setting.unset and text.lower() in ("", "auto", "automatic"):
            return None
        if self._kind is int and IN_THOUSANDS.fullmatch(text):
            return int(re.sub(r"\D", "", text))
        return self._kind(text.replace(",", "."))
