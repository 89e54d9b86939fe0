"""The settings drawer. Changes apply to the next reply."""

from typing import Any

from msgspec.structs import asdict, replace
from PySide6.QtCore import QRegularExpression, QSignalBlocker
from PySide6.QtGui import QRegularExpressionValidator
from PySide6.QtWidgets import (
    QAbstractSpinBox,
    QCheckBox,
    QComboBox,
    QDoubleSpinBox,
    QFormLayout,
    QFrame,
    QLineEdit,
    QPlainTextEdit,
    QSpinBox,
    QWidget,
)

from ....protocol.requests import (
    MAX_CONTEXT,
    MAX_DRAFT_TOKENS,
    MAX_THREADS,
    Options,
    Placement,
    Sampling,
    rpc_servers,
    well_formed,
)
from ....system.machine import usable_cores
from ...state.preferences import LivePreferences
from ...widgets.basics import choice, column, label, scrolling, select

NO_BUTTONS = QAbstractSpinBox.ButtonSymbols.NoButtons
DRAFTERS: dict[str, object] = {
    "All": "auto",
    "Draft model": "model",
    "Lookup": "lookup",
    "Own head": "head",
    "Off": "off",
}
PRESETS = {
    "Greedy": Sampling(temperature=0),
    "Precise": Sampling(temperature=0.3, top_p=0.9),
    "Balanced": Sampling(),
    "Creative": Sampling(temperature=1.1, top_k=100, top_p=1.0, repeat_penalty=1.05),
}


class OptionalNumber(QLineEdit):
    """A whole number, or empty for the default that the placeholder names."""

    def __init__(self, default: str, least: int, most: int, value: int | None) -> None:
        super().__init__("" if value is None else str(value), placeholderText=default)
        self.setValidator(QRegularExpressionValidator(QRegularExpression("[0-9]{0,18}"), self))
        self._least, self._most = least, most
        self.editingFinished.connect(lambda: self.setText(str(self.value()) if self.text() else ""))

    def value(self) -> int | None:
        return min(max(int(self.text()), self._least), self._most) if self.text() else None


def _fraction(value: float, least: float, most: float) -> QDoubleSpinBox:
    box = QDoubleSpinBox(minimum=least, maximum=most, singleStep=0.05, buttonSymbols=NO_BUTTONS)
    box.setValue(value)
    return box


class SettingsDrawer(QFrame):
    def __init__(self, preferences: LivePreferences) -> None:
        super().__init__(objectName="card")
        self._preferences = preferences
        self._form = QFormLayout(verticalSpacing=6)
        self._form.setContentsMargins(12, 4, 8, 12)
        self._form.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        self.fields: dict[str, Any] = {}
        now = preferences.now
        self._add_speculation(now.options)
        self._add_sampling(now.options.sampling)
        self._add_reply(now.options, now.system_prompt)
        self._add_placement(now.placement)
        self._section("Appearance")
        self._add_choice(
            "theme",
            "Theme",
            {"As the system": "system", "Light": "light", "Dark": "dark"},
            now.theme,
        )
        self.setLayout(column(scrolling(self._form), margin=2))
        self._storing = False
        preferences.changed.connect(self._show)
        self._show()

    def _show(self) -> None:
        """Follows changes that come from elsewhere, such as a preset or Tune's winner."""
        now = self._preferences.now
        sampling = now.options.sampling
        select(self.presets, replace(sampling, seed=None))
        if self._storing:
            return
        values = asdict(now.options) | asdict(sampling) | asdict(now.placement)
        for name, field in self.fields.items():
            with QSignalBlocker(field):
                if isinstance(field, OptionalNumber):
                    field.setText("" if values[name] is None else str(values[name]))
                elif isinstance(field, QSpinBox | QDoubleSpinBox):
                    field.setValue(values[name])
                elif isinstance(field, QComboBox):
                    select(field, values.get(name, now.theme))

    def _use_preset(self) -> None:
        if preset := self.presets.currentData():
            seed = self._preferences.now.options.sampling.seed
            self._preferences.update_options(sampling=replace(preset, seed=seed))

    def _add_speculation(self, options: Options) -> None:
        self._section("Speculation")
        self._add_choice("speculation", "Drafters", DRAFTERS, options.speculation)
        length = OptionalNumber("Auto", 0, MAX_DRAFT_TOKENS, options.draft_tokens)
        self._add(
            "draft_tokens",
            "Draft length",
            length,
            "Auto chooses guess by guess, from measured costs.",
        )
        exactness = {"Where free": None, "Always": True, "Never": False}
        self._add_choice("exact", "Exact mode", exactness, options.exact)
        self.fields["exact"].setToolTip("Guarantees the very tokens that the target writes alone.")

    def _add_sampling(self, sampling: Sampling) -> None:
        self._section("Sampling")
        self.presets = choice("Preset", {"Custom": None, **PRESETS})
        self.presets.activated.connect(self._use_preset)
        self._form.addRow("Preset", self.presets)
        self._add(
            "temperature", "Temperature", _fraction(sampling.temperature, 0, 5), "0 is greedy."
        )
        self._add(
            "top_k",
            "Top-k",
            QSpinBox(maximum=100_000, value=sampling.top_k, buttonSymbols=NO_BUTTONS),
            "0 is off.",
        )
        self._add("top_p", "Top-p", _fraction(sampling.top_p, 0, 1), "1 is off.")
        self._add("min_p", "Min-p", _fraction(sampling.min_p, 0, 1), "0 is off.")
        self._add(
            "repeat_penalty",
            "Repeat penalty",
            _fraction(sampling.repeat_penalty, 0.05, 5),
            "1 is off.",
        )
        self._add("seed", "Seed", OptionalNumber("Random", 0, 10**18, sampling.seed))

    def _add_reply(self, options: Options, system_prompt: str) -> None:
        self._section("Reply")
        self._add(
            "max_tokens", "Token limit", OptionalNumber("None", 1, MAX_CONTEXT, options.max_tokens)
        )
        stops = "\n".join(stop.replace("\n", "\\n") for stop in options.stop)
        self._add_text("system_prompt", "System prompt", system_prompt)
        self._add_text("stop", "Stop strings, one to a line; \\n is a break", stops)
        raw = self.fields["raw"] = QCheckBox("Raw completion (no template)", checked=options.raw)
        raw.toggled.connect(self._store)
        self._form.addRow(raw)

    def _add_placement(self, placement: Placement) -> None:
        self._section("Placement (reloads the models)")
        for name, text, default, least, most in (
            ("context", "Context", "Up to 4096", 2, MAX_CONTEXT),
            ("threads", "Target threads", str(usable_cores()), 1, MAX_THREADS),
            ("draft_threads", "Draft threads", "As the target", 1, MAX_THREADS),
            ("gpu_layers", "Target GPU layers", "As many as fit", 0, 9999),
            ("draft_gpu_layers", "Draft GPU layers", "As many as fit", 0, 9999),
        ):
            self._add(name, text, OptionalNumber(default, least, most, getattr(placement, name)))
        kernels = {"Draftscope's": "auto", "llama.cpp's": "stock"}
        self._add_choice("kernels", "CPU kernels", kernels, placement.kernels)
        self.fields["kernels"].setToolTip("Draftscope's check a draft faster than llama.cpp's.")
        servers = QLineEdit(" ".join(placement.rpc), placeholderText="HOST:PORT …")
        self._add("rpc", "RPC servers", servers, "For the target. On trusted networks only.")

    def _section(self, title: str) -> None:
        heading = label(title, "section")
        heading.setContentsMargins(0, 10, 0, 0)
        self._form.addRow(heading)

    def _add(self, name: str, text: str, field: Any, tip: str = "") -> None:
        self.fields[name] = field
        field.setToolTip(tip)
        field.setMinimumWidth(60)
        field.textChanged.connect(self._store)
        self._form.addRow(text, field)

    def _add_choice(self, name: str, text: str, options: dict[str, Any], value: object) -> None:
        box = self.fields[name] = choice(text, options)
        select(box, value)
        box.currentIndexChanged.connect(self._store)
        self._form.addRow(text, box)

    def _add_text(self, name: str, hint: str, value: str) -> None:
        box = self.fields[name] = QPlainTextEdit(value, placeholderText=hint, tabChangesFocus=True)
        box.setAccessibleName(hint)
        box.setFixedHeight(58)
        box.textChanged.connect(self._store)
        self._form.addRow(box)

    def _store(self) -> None:
        values = {name: _value(field) for name, field in self.fields.items()}
        values["stop"] = tuple(
            line.replace("\\n", "\n") for line in values["stop"].split("\n") if line
        )
        values["sampling"] = Sampling(**{name: values[name] for name in Sampling.__struct_fields__})
        values["rpc"] = rpc_servers([values["rpc"]])
        self._storing = True
        self._preferences.update(
            options=Options(**{name: values[name] for name in Options.__struct_fields__}),
            placement=Placement(**{name: values[name] for name in Placement.__struct_fields__}),
            system_prompt=values["system_prompt"],
            theme=values["theme"],
        )
        self._storing = False


def _value(field: QWidget) -> Any:
    if isinstance(field, QPlainTextEdit):
        return well_formed(field.toPlainText())
    if type(field) is QLineEdit:
        return well_formed(field.text())
    if isinstance(field, QCheckBox):
        return field.isChecked()
    return field.currentData() if hasattr(field, "currentData") else field.value()  # type: ignore[attr-defined]
