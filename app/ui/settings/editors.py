"""A row for each setting, made from its declaration: a name, a control, a reset and help."""

from typing import Any

from PySide6.QtCore import QSignalBlocker, QTimer, Signal
from PySide6.QtWidgets import QCheckBox, QLineEdit, QPlainTextEdit, QWidget

from ...protocol.errors import InputError
from ...protocol.requests import well_formed
from ...protocol.settings import DeclaredField, Placement, Setting, rpc_servers
from ..widgets.basics import Item, choice, column, label, row, select, set_tone, show_text
from ..widgets.fields import NumberField
from ..widgets.icons import icon_button
from .advice import SettingAdvice
from .slider import StopSlider

FIELD_WIDTH, CHOICE_WIDTH = 96, 160
LONGEST_BESIDE = 18  # characters of a name that has its list beside it, and not below
PAUSE_MS = 500  # in typing or in pressing keys, after which a number applies
UNSET = {"max_tokens": "No limit", "seed": "Random"}  # any other is Automatic


class SettingEditor(QWidget):
    changed = Signal()  # by the user; `value` is the new one
    edited = Signal()  # `shown_value` or `problem` has changed, though perhaps not `value`

    def __init__(self, setting: Setting, widget: Any, value: Any) -> None:
        super().__init__()
        self.setting, self.widget, self.value, self.default = setting, widget, value, value
        self.title, self.note = label(setting.label), label(role="small", wordWrap=True)
        self.reset_button = icon_button("rotate-ccw", self._reset, f"Reset {setting.label}")
        self.reset_button.setObjectName("reset")
        policy = self.reset_button.sizePolicy()
        policy.setRetainSizeWhenHidden(True)
        self.reset_button.setSizePolicy(policy)
        widget.setAccessibleDescription(setting.help)

    @property
    def shown_value(self) -> Any:
        """The value that an unfinished edit would give."""
        return self.value

    @property
    def problem(self) -> str:
        return ""

    def describe(self, value: Any) -> str:
        return "the default"

    def show_value(self, value: Any) -> None:
        """Follows a change that was made elsewhere, and else leaves what is being typed."""
        if value != self.value:
            self.value = value
            self._display(value)

    def show_advice(self, advice: SettingAdvice, default: Any) -> None:
        self.default = default
        is_default = self.shown_value == default
        self.reset_button.setToolTip(f"Back to {self.describe(default)}")
        self.reset_button.setVisible(not is_default)
        # A value of the user's own stays in view, since the engine may warn of it.
        is_needless = advice.is_needless and self.value == default
        self.setVisible(not is_needless or self.widget.hasFocus())
        help_text = f"{self.setting.help} {advice.note}".strip()
        warning = self.problem or (advice.note if advice.is_warning and not advice.idle else "")
        show_text(self.note, warning or advice.idle or help_text)
        set_tone(self.note, "warning" if warning else "")
        set_tone(self.title, "faint" if advice.idle else "")

    def _lay_out(
        self, beside: Item = None, below: Item = None, name: QWidget | None = None
    ) -> None:
        heading = row(
            (name or self.title, 1), self.reset_button, *filter(None, [beside]), spacing=4
        )
        self.setLayout(column(heading, *filter(None, [below]), self.note, spacing=2))

    def _display(self, value: Any) -> None:
        raise NotImplementedError

    def _apply(self, value: Any) -> None:
        if value != self.value:
            self.value = value
            self.changed.emit()

    def _reset(self) -> None:
        self.widget.setFocus()  # the button is about to hide
        self._display(self.default)
        self._apply(self.default)
        self.edited.emit()


class NumberEditor(SettingEditor):
    """A number applies when the slider is let go or the typing pauses, not on the way there."""

    def __init__(self, name: str, field: DeclaredField) -> None:
        setting, kind = field.setting, float if field.type is float else int
        super().__init__(setting, NumberField(setting, field.default, kind), field.default)
        self._unset = UNSET.get(name, "Automatic") if setting.unset else ""
        self.widget.setPlaceholderText(self._unset)
        self.widget.setFixedWidth(FIELD_WIDTH)
        self.slider = StopSlider(setting.label)
        self._pause = QTimer(self, singleShot=True, interval=PAUSE_MS, timeout=self._finish)
        self._lay_out(self.widget, self.slider)
        self.slider.moved_to.connect(lambda stop: self.widget.set_value(kind(stop)))
        self.slider.sliderReleased.connect(self._finish)
        self.widget.textChanged.connect(self._note_edit)
        self.widget.editingFinished.connect(self._finish)

    @property
    def shown_value(self) -> Any:
        return self.widget.value()

    @property
    def problem(self) -> str:
        return self.widget.problem

    def describe(self, value: Any) -> str:
        return self._unset if value is None else f"{value:,}"

    def show_advice(self, advice: SettingAdvice, default: Any) -> None:
        super().show_advice(advice, default)
        value = advice.automatic if self.shown_value is None else self.shown_value
        if value == self.setting.least == -1 and advice.stops:
            value = advice.stops[-1]  # of layers, -1 is all
        is_set = self.shown_value is not None and not advice.idle
        self.slider.show_value(advice.stops, value, is_set=is_set)

    def _display(self, value: Any) -> None:
        self.widget.set_value(value)

    def _note_edit(self) -> None:
        if self.shown_value != self.value:
            self._pause.start()
        self.edited.emit()

    def _finish(self) -> None:
        self._pause.stop()
        if not self.slider.isSliderDown():
            self._apply(self.shown_value)


class ChoiceEditor(SettingEditor):
    def __init__(self, field: DeclaredField) -> None:
        setting = field.setting
        box = choice(setting.label, dict(setting.choices), least_characters=8)
        super().__init__(setting, box, field.default)
        select(box, field.default)
        if len(setting.label) > LONGEST_BESIDE:
            self._lay_out(below=box)
        else:
            box.setFixedWidth(CHOICE_WIDTH)
            self._lay_out(beside=box)
        box.currentIndexChanged.connect(lambda: self._apply(box.currentData()))

    def describe(self, value: Any) -> str:
        return next((text for text, data in self.setting.choices if data == value), str(value))

    def _display(self, value: Any) -> None:
        with QSignalBlocker(self.widget):
            select(self.widget, value)


class TickEditor(SettingEditor):
    def __init__(self, field: DeclaredField) -> None:
        tick = QCheckBox(field.setting.label, checked=field.default)
        super().__init__(field.setting, tick, field.default)
        self._lay_out(name=tick)
        tick.toggled.connect(self._apply)

    def describe(self, value: Any) -> str:
        return "on" if value else "off"

    def _display(self, value: Any) -> None:
        self.widget.setChecked(value)


class TextEditor(SettingEditor):
    """Its group names it, so it has only the box."""

    LINES, PLACEHOLDER = 4, "Tell the model who it is and how to answer, such as “Be brief.”"

    def __init__(self, field: DeclaredField) -> None:
        box = QPlainTextEdit(accessibleName=field.setting.label, tabChangesFocus=True)
        super().__init__(field.setting, box, field.default)
        box.setPlaceholderText(self.PLACEHOLDER)
        box.setFixedHeight(self.LINES * box.fontMetrics().lineSpacing() + 22)
        self._arrange()
        box.textChanged.connect(lambda: self._apply(self._read(well_formed(box.toPlainText()))))

    def _arrange(self) -> None:
        self.setLayout(column(self.widget))

    def show_advice(self, advice: SettingAdvice, default: Any) -> None:
        """It has no reset, which would throw away typed text at one click."""

    def _read(self, text: str) -> Any:
        return text

    def _display(self, value: Any) -> None:
        with QSignalBlocker(self.widget):
            self.widget.setPlainText(value)


class LinesEditor(TextEditor):
    LINES, PLACEHOLDER = 2, "One to a line. \\n stands for a line break."

    def _arrange(self) -> None:
        self.note.setText(self.setting.help)
        self.setLayout(column(self.title, self.widget, self.note, spacing=4))

    def _read(self, text: str) -> tuple[str, ...]:
        return tuple(line.replace("\\n", "\n") for line in text.split("\n") if line)

    def _display(self, value: Any) -> None:
        super()._display("\n".join(line.replace("\n", "\\n") for line in value))


class ServersEditor(SettingEditor):
    """Half an address is of no use, so they apply when the typing is done and they are valid."""

    def __init__(self, field: DeclaredField) -> None:
        line = QLineEdit(placeholderText="HOST:PORT …", accessibleName=field.setting.label)
        super().__init__(field.setting, line, field.default)
        self._problem = ""
        self._lay_out(below=line)
        line.editingFinished.connect(self._finish)

    @property
    def problem(self) -> str:
        return self._problem

    def describe(self, value: Any) -> str:
        return "none"

    def _display(self, value: Any) -> None:
        self._problem = ""
        self.widget.setText(" ".join(value))

    def _finish(self) -> None:
        servers, self._problem = rpc_servers([well_formed(self.widget.text())]), ""
        try:
            Placement(rpc=servers).check()
        except InputError as error:
            self._problem = str(error)
        else:
            self._apply(servers)
        self.edited.emit()


def editor_for(name: str, field: DeclaredField) -> SettingEditor:
    if name == "rpc":
        return ServersEditor(field)
    if field.setting.choices:
        return ChoiceEditor(field)
    if field.setting.least is not None:
        return NumberEditor(name, field)
    if field.type is bool:
        return TickEditor(field)
    return TextEditor(field) if field.type is str else LinesEditor(field)
