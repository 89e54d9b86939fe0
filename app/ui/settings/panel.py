"""The settings panel. Changes apply to the next reply."""

from msgspec.structs import asdict, replace
from PySide6.QtCore import QSignalBlocker, Signal
from PySide6.QtWidgets import QCheckBox, QFormLayout, QFrame, QPlainTextEdit

from ...protocol.settings import SETTINGS, DeclaredField, Sampling, Setting, flatten
from ..state.shared import WindowState
from ..widgets.basics import button, choice, column, label, row, scrolling, select
from ..widgets.fields import Editor, editor_for, servers_editor
from ..widgets.prompt_cache import CAP_NAME, PromptCacheForm

PRESETS = {
    "Greedy": Sampling(temperature=0),
    "Precise": Sampling(temperature=0.3, top_p=0.9),
    "Balanced": Sampling(),
    "Creative": Sampling(temperature=1.1, top_k=100, top_p=1.0, repeat_penalty=1.05),
}


SECTIONS = ("Speculation", "Sampling", "Reply", "Placement", "On disk", "Appearance")
TITLES = {"Sampling": "This chat", "Placement": "Placement (reloads the models)"}
THEMES = (("As the system", "system"), ("Light", "light"), ("Dark", "dark"))
# The window's own preferences, beside the settings that it shares with the commands.
PREFERENCES = {
    "system_prompt": DeclaredField(Setting("System prompt"), "Sampling", str, ""),
    "theme": DeclaredField(Setting("Theme", choices=THEMES), "Appearance", str, "system"),
}


class SettingsPanel(QFrame):
    dismissed = Signal()

    def __init__(self, state: WindowState) -> None:
        super().__init__(objectName="card", minimumWidth=340)
        self._preferences, self._chat = preferences, chat = state.preferences, state.chat_settings
        self._form = form = QFormLayout(verticalSpacing=6)
        form.setContentsMargins(12, 4, 8, 12)
        form.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        self.editors: dict[str, Editor] = {}
        self.presets = choice("Preset", {}, least_characters=8)
        tip = "New chats start with this system prompt and sampling"
        self.keep_buttons = [
            button("This model", chat.keep_for_model, "chip", f"{tip}, with this target."),
            button("All models", chat.keep_for_all, "chip", f"{tip}, unless a model has its own."),
        ]
        self.prompt_cache = PromptCacheForm(state)
        for group in SECTIONS:
            form.addRow(heading := label(TITLES.get(group, group), "section"))
            heading.setContentsMargins(0, 10, 0, 0)
            for name, field in (PREFERENCES | SETTINGS).items():
                if field.group == group and name != CAP_NAME:
                    self._add(name, field)
                if (group, name) == ("Sampling", "system_prompt"):
                    form.addRow("Preset", self.presets)
            if group == "Sampling":
                form.addRow("Default for", row(*self.keep_buttons, spacing=4))
            elif group == "On disk":
                form.addRow(self.prompt_cache)
        self._area = scrolling(form)
        self.setLayout(column(self._area, margin=2))
        self.presets.activated.connect(self._use_preset)
        preferences.changed.connect(self._show)
        chat.target_changed.connect(self._offer_presets)
        self._offer_presets()

    def reveal(self, name: str) -> None:
        """Scrolls to the setting with this name, and gives it the focus."""
        self._area.ensureWidgetVisible(self.editors[name].widget)
        self.editors[name].widget.setFocus()

    def _offer_presets(self) -> None:
        own = {"The publisher's": self._chat.publishers} if self._chat.publishers else {}
        self.presets.clear()
        for name, preset in {"Custom": None, **own, **PRESETS}.items():
            self.presets.addItem(name, preset)
        self._show()

    def _add(self, name: str, field: DeclaredField) -> None:
        editor = servers_editor() if name == "rpc" else editor_for(field.setting, field.type)
        self.editors[name], widget = editor, editor.widget
        widget.setToolTip(field.setting.help)
        widget.setMinimumWidth(60)
        if isinstance(widget, QCheckBox | QPlainTextEdit):  # these show their own label
            self._form.addRow(widget)
        else:
            self._form.addRow(field.setting.label, widget)
        preferences = self._preferences
        store = preferences.update if name in PREFERENCES else preferences.update_settings
        editor.changed.connect(lambda: store(**{name: editor.read()}))

    def _show(self) -> None:
        """Follows changes that come from elsewhere, such as a preset or Tune's winner."""
        now = self._preferences.now
        select(self.presets, replace(now.options.sampling, seed=None))
        values = asdict(now) | flatten(now.options, now.placement)
        for name, editor in self.editors.items():
            if editor.read() != values[name]:
                with QSignalBlocker(editor.widget):
                    editor.show(values[name])

    def _use_preset(self) -> None:
        if preset := self.presets.currentData():
            seed = self._preferences.now.options.sampling.seed
            self._preferences.update_settings(**asdict(replace(preset, seed=seed)))
