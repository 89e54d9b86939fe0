"""What the window remembers: as it is stored, and live, shared by all its parts."""

import os
from typing import Any, Literal

import msgspec
from msgspec.structs import asdict, replace
from PySide6.QtCore import QObject, QTimer, Signal

from ...experiments.configuration import Configuration
from ...experiments.tune.applied import tuned_for
from ...protocol.drafters import uses_draft_file
from ...protocol.errors import DraftscopeError
from ...protocol.requests import Setup
from ...protocol.settings import SETTINGS, Options, Placement, Sampling, assemble, flatten
from ...system.store import Stored

ThemeName = Literal["system", "light", "dark"]
Colouring = Literal["origin", "drafter", "confidence"]
Layout = Literal["formatted", "tokens", "rejected", "reading"]
SettingValues = dict[str, bool | int | str | None]
SAVE_DELAY_MS = 500
SMALLEST_ZOOM, LARGEST_ZOOM = -2, 16  # points


class View(msgspec.Struct, frozen=True, kw_only=True):
    layout: Layout = "formatted"
    colouring: Colouring = "origin"
    reasoning: bool = True  # show it while it is being written
    inspector: bool = False
    history: bool = True
    speed: bool = False
    zoom: int = 0  # points

    @property
    def is_coloured(self) -> bool:
        return self.layout != "reading"

    @property
    def is_formatted(self) -> bool:
        return self.layout in ("formatted", "reading")


class ChatDefaults(msgspec.Struct, frozen=True):
    system_prompt: str = ""
    sampling: Sampling = Sampling()


class Preset(msgspec.Struct, frozen=True):
    sampling: Sampling = Sampling()  # without a seed
    system_prompt: str | None = None  # None leaves the chat's as it is


class Preferences(Stored, kw_only=True):
    FILE = "settings.json"
    target: str | None = None
    draft: str | None = None  # the one in use, even if it was chosen automatically
    # Older settings lack this, and so keep their draft, or their "no draft".
    automatic_draft: bool = False
    # What the user chose for each target, where None is "no draft". Other targets get Automatic.
    drafts_by_target: dict[str, str | None] = {}
    offer_drafts: bool = True  # in the chat, to a target that has none
    placement: Placement = Placement()
    options: Options = Options()
    system_prompt: str = ""
    theme: ThemeName = "system"
    view: View = View()
    geometry: bytes = b""
    # `options.sampling` and `system_prompt` are the open chat's. A new chat starts from these.
    usual: ChatDefaults | None = None  # None in older settings, where every chat shared one set
    by_model: dict[str, ChatDefaults] = {}
    defaults_from: str | None = None  # the target whose defaults the open chat started from
    presets: dict[str, Preset] = {}  # the user's own, by name
    system_prompts: dict[str, str] = {}
    # The user's own values of the settings that the target's Tune replaced. None in older settings.
    before_tune: SettingValues | None = None
    open_groups: tuple[str, ...] = ("System prompt",)  # of the settings panel

    def settings_with(self, winner: Configuration | None) -> tuple[Options, Placement]:
        """The user's own settings, with those of a Tune's winner over them if there is one."""
        values = flatten(self.options, self.placement) | (self.before_tune or {})
        options, placement = assemble(values)
        if winner is None:
            return options, placement
        setup, options = winner.applied_to(Setup(target="", placement=placement), options)
        return options, setup.placement


def _defaults_under_tune(older: Preferences) -> SettingValues:
    """Older settings did not keep what a Tune replaced, so the defaults stand in for it."""
    if not (older.target and (winner := tuned_for(older.target))):
        return {}
    tuned = flatten(*Preferences().settings_with(winner))
    values = flatten(older.options, older.placement)
    return {
        name: field.default
        for name, field in SETTINGS.items()
        if values[name] == tuned[name] != field.default
    }


class LivePreferences(QObject):
    changed = Signal()
    save_failed = Signal(str)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.now = Preferences.load()
        if self.now.before_tune is None:
            self.now = replace(self.now, before_tune=_defaults_under_tune(self.now))
        self._save_timer = QTimer(self, singleShot=True, interval=SAVE_DELAY_MS, timeout=self.save)

    @property
    def setup(self) -> Setup | None:
        now = self.now
        if not now.target:
            return None
        setup = Setup(target=now.target, draft=now.draft, placement=now.placement)
        return setup.trimmed_for(now.options.speculation)

    def update(self, **changes: Any) -> None:
        updated = replace(self.now, **changes)
        if updated != self.now:
            self.now = updated
            self._save_timer.start()
            self.changed.emit()

    @property
    def may_offer_draft(self) -> bool:
        """Not where the user, or Tune, has said that this target should have none."""
        now = self.now
        if not (now.offer_drafts and now.target) or now.draft:
            return False
        return now.automatic_draft or now.target not in now.drafts_by_target

    def choose_target(self, target: str | None, *, automatic: bool = True) -> None:
        """Brings the set-up that Tune found for it, or else the draft that the user chose for it.

        Without either it gets Automatic. With `automatic` off it gets no draft but Tune's.
        """
        now, chosen = self.now, dict(self.now.drafts_by_target)
        winner = tuned_for(target) if target else None
        if target == now.target and automatic and not winner:
            return
        if now.draft and not now.automatic_draft and (owner := now.target or target):
            chosen[owner] = now.draft  # it may be from older settings, or from before any target
        if target and winner:
            chosen[target] = winner.draft
        draft = chosen.get(target or "")
        is_chosen = target in chosen and (draft is None or os.path.exists(draft))
        options, placement = now.settings_with(winner)
        own, tuned = flatten(*now.settings_with(None)), flatten(options, placement)
        self.update(
            target=target,
            draft=draft if is_chosen and (automatic or winner) else None,
            automatic_draft=automatic and not is_chosen,
            drafts_by_target=chosen,
            placement=placement,
            options=options,
            before_tune={name: value for name, value in own.items() if value != tuned[name]},
        )

    def choose_pair(self, target: str, draft: str | None) -> None:
        self.choose_target(target)
        self.choose_draft(draft)

    def choose_draft(self, draft: str | None) -> None:
        """Whoever picks a draft means it to run."""
        chosen = dict(self.now.drafts_by_target)
        if self.now.target:
            chosen[self.now.target] = draft
        self.update(draft=draft, automatic_draft=False, drafts_by_target=chosen)
        if draft:
            self._allow_draft()

    def choose_automatic_draft(self) -> None:
        """`AutomaticDraft` then keeps `draft` up to date."""
        now = self.now
        if not now.automatic_draft:
            others = dict(now.drafts_by_target)
            others.pop(now.target or "", None)
            self.update(draft=None, automatic_draft=True, drafts_by_target=others)
        self._allow_draft()

    def _allow_draft(self) -> None:
        if not uses_draft_file(self.now.options.speculation):
            self.update_settings(speculation="auto")

    def update_settings(self, **changes: Any) -> None:
        """A value that is changed here is the user's own, and outlasts the target's Tune."""
        values = flatten(self.now.options, self.now.placement)
        changed = {name for name, value in changes.items() if value != values[name]}
        before_tune = {
            name: own for name, own in (self.now.before_tune or {}).items() if name not in changed
        }
        options, placement = assemble(values | changes)
        self.update(options=options, placement=placement, before_tune=before_tune)

    def use_sampling(self, sampling: Sampling) -> None:
        """The seed stays: a run's own may have been drawn at random."""
        self.update_settings(**asdict(replace(sampling, seed=self.now.options.sampling.seed)))

    def update_view(self, **changes: Any) -> None:
        self.update(view=replace(self.now.view, **changes))

    def save(self) -> None:
        self._save_timer.stop()
        try:
            self.now.save()
        except DraftscopeError as error:
            self.save_failed.emit(f"The settings were not saved. {error}")
