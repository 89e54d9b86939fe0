"""The settings panel: its groups, and how they follow the preferences. Changes apply at once."""

from dataclasses import replace
from functools import partial
from typing import Any

from msgspec.structs import asdict
from PySide6.QtCore import QCoreApplication, QEvent, QPoint, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QFrame, QWidget

from ...protocol.events import Build
from ...protocol.settings import SETTINGS, DeclaredField, Setting, flatten
from ...system.machine import default_threads, usable_cores
from ..state.preferences import LARGEST_ZOOM, SMALLEST_ZOOM
from ..state.shared import WindowState
from ..widgets.basics import STRETCH, column, framed, label, row, scrolling
from ..widgets.icons import icon_button
from ..widgets.prompt_cache import CAP_NAME, PromptCacheForm
from .advice import Situation, advice_on
from .defaults import DefaultsForm
from .editors import SettingEditor, editor_for
from .group import MARGIN, SettingsGroup
from .named import NamedChooser

# By title: the icon, and whom its settings affect.
GROUPS = {
    "System prompt": ("message-square-text", "This chat"),
    "Sampling": ("sliders-horizontal", "This chat"),
    "Defaults": ("bookmark", "New chats"),
    "Reply": ("message-circle", "All chats"),
    "Speculation": ("zap", "All chats and the server"),
    "Hardware": ("cpu", "May reload the model"),
    "Storage": ("hard-drive", "All chats and the server"),
    "Appearance": ("palette", "This window"),
}
THEMES = (("As the system", "system"), ("Light", "light"), ("Dark", "dark"))
TEXT_SIZE = Setting(
    "Text size", "Points larger than usual, in replies.", SMALLEST_ZOOM, LARGEST_ZOOM
)
SHOW_REASONING = Setting(
    "Show reasoning while it is being written", "Either way, it folds when the answer starts."
)
# The window's own preferences, beside the settings that it shares with the commands.
PREFERENCES = {
    "system_prompt": DeclaredField(Setting("System prompt"), "System prompt", str, ""),
    "theme": DeclaredField(Setting("Theme", choices=THEMES), "Appearance", str, "system"),
    "zoom": DeclaredField(TEXT_SIZE, "Appearance", int, 0),
    "show_reasoning": DeclaredField(SHOW_REASONING, "Appearance", bool, True),
}
IN_VIEW = {"zoom": "zoom", "show_reasoning": "reasoning"}  # with their fields of `View`
REGROUPED = {"seed": "Reply", CAP_NAME: "Storage"}  # the seed, for one, belongs to no single chat
PLACES = {"reasoning": -1, "rpc": 1}  # first or last in their groups; the rest are as declared
FIELDS = PREFERENCES | SETTINGS
NESTED_LAYOUTS = 4


class SettingsPanel(QFrame):
    dismissed = Signal()

    def __init__(self, state: WindowState) -> None:
        super().__init__(objectName="settings")
        self._state, self._preferences, chat = state, state.preferences, state.chat_settings
        self._build: Build | None = None
        self._cores, self._automatic_threads = usable_cores(), default_threads()
        self.editors: dict[str, SettingEditor] = {}
        self.groups: dict[str, SettingsGroup] = {}
        self.system_prompts = NamedChooser(chat.system_prompts)
        self.presets = NamedChooser(chat.presets)
        self.defaults, self.prompt_cache = DefaultsForm(state), PromptCacheForm(state)
        firsts: dict[str, list[QWidget]] = {
            "System prompt": [self.system_prompts],
            "Sampling": [self.presets],
            "Defaults": [self.defaults],
            "Storage": [self.prompt_cache],
        }
        for title in GROUPS:
            self._add_group(title, firsts.get(title, []))
        self.close_button = icon_button("x", self.dismissed.emit, "Close the settings")
        title_row = row(
            (label("Settings", "title"), 1), self.close_button, margin=(MARGIN, 8, 10, 8)
        )
        self._area = scrolling(column(*self.groups.values(), STRETCH, spacing=0))
        parts = framed(title_row, "settings-title"), self._area
        self.setLayout(column(*parts, spacing=0, margin=(1, 0, 0, 0)))  # the edge stays in view
        for signal in (state.preferences.changed, chat.target_changed, state.conversation.replaced):
            signal.connect(self._show)
        for signal in (state.library.changed, state.engine.polled):
            signal.connect(self._advise_while_visible)
        self._show()

    def reveal(self, name: str) -> None:
        """Opens the group of the setting with this name, scrolls to it and gives it the focus."""
        self.groups[_group_of(name)].heading.setChecked(True)
        editor = self.editors.get(name)
        part = editor or self.prompt_cache
        part.show()
        (editor.widget if editor else self.prompt_cache.cap).setFocus()
        self._scroll_to(part)

    def show_build(self, build: Build) -> None:
        """From then on, the settings that this machine has no use for are hidden."""
        self._build = build
        self._advise_while_visible()

    def showEvent(self, event: QShowEvent) -> None:
        self._advise()

    def _scroll_to(self, part: QWidget) -> None:
        """As little as shows all of it, or else its top."""
        # A group that has just opened gets its height through one request for each layout above.
        for _ in range(NESTED_LAYOUTS):
            QCoreApplication.sendPostedEvents(None, QEvent.Type.LayoutRequest)
        bar, viewport = self._area.verticalScrollBar(), self._area.viewport()
        top = part.mapTo(viewport, QPoint()).y()
        overhang = top + part.height() + MARGIN - viewport.height()
        bar.setValue(bar.value() + min(top, max(0, overhang)))

    def _add_group(self, title: str, parts: list[QWidget]) -> None:
        for name in sorted(FIELDS, key=lambda name: PLACES.get(name, 0)):
            if _group_of(name) == title and name != CAP_NAME:
                self.editors[name] = editor = editor_for(name, FIELDS[name])
                editor.changed.connect(partial(self._store, name))
                editor.edited.connect(lambda name=name: self._advise_on(name, self._situation()))
                parts.append(editor)
        self.groups[title] = group = SettingsGroup(title, *GROUPS[title], parts)
        group.heading.setChecked(title in self._preferences.now.open_groups)
        group.heading.toggled.connect(self._store_open_groups)
        group.heading.clicked.connect(lambda: self._scroll_to(group))

    def _store_open_groups(self) -> None:
        titles = (title for title, group in self.groups.items() if group.heading.isChecked())
        self._preferences.update(open_groups=tuple(titles))

    def _store(self, name: str) -> None:
        value = self.editors[name].value
        if name in IN_VIEW:
            self._preferences.update_view(**{IN_VIEW[name]: value})
        elif name in PREFERENCES:
            self._preferences.update(**{name: value})
        else:
            self._preferences.update_settings(**{name: value})

    def _values(self) -> dict[str, Any]:
        now = self._preferences.now
        view = {name: getattr(now.view, field) for name, field in IN_VIEW.items()}
        return asdict(now) | view | flatten(now.options, now.placement)

    def _show(self) -> None:
        """Follows changes that come from elsewhere, such as a preset or Tune's winner."""
        values = self._values()
        for name, editor in self.editors.items():
            editor.show_value(values[name])
        for part in (self.system_prompts, self.presets, self.defaults):
            part.refresh()
        self._advise_while_visible()

    def _situation(self) -> Situation:
        state, setup = self._state, self._preferences.setup
        draft = setup.draft if setup else None
        return Situation(
            values=self._values(),
            cores=self._cores,
            automatic_threads=self._automatic_threads,
            target=state.chat_settings.profile,
            draft={entry.path: entry.profile for entry in state.library.entries}.get(draft or ""),
            has_draft=bool(draft),
            build=self._build,
            loaded_context=state.client.context_of(setup) if setup else None,
        )

    def _advise_while_visible(self) -> None:
        if self.isVisible():
            self._advise()

    def _advise(self) -> None:
        situation = self._situation()
        for name in self.editors:
            self._advise_on(name, situation)

    def _advise_on(self, name: str, situation: Situation) -> None:
        editor, now = self.editors[name], self._preferences.now
        values = {**situation.values, name: editor.shown_value}
        if name == "context" and editor.shown_value != editor.value:
            situation = replace(situation, loaded_context=None)
        advice = advice_on(name, replace(situation, values=values))
        if name in (own := now.before_tune or {}) and not advice.is_warning:
            note = (
                f"Tune chose this for this model. Others get yours: {editor.describe(own[name])}."
            )
            advice = advice._replace(note=note)
        publishers = situation.target.sampling if situation.target else {}
        editor.show_advice(advice, publishers.get(name, FIELDS[name].default))


def _group_of(name: str) -> str:
    return REGROUPED.get(name, FIELDS[name].group)
