"""The list in which the user ticks the set-ups to measure, and adds others."""

import os
from functools import partial

from msgspec.structs import replace
from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import QListWidget, QListWidgetItem, QMenu, QWidget

from ....experiments.configuration import Configuration
from ...state.desk import SetUpTick
from ...state.shared import WindowState
from ...widgets.basics import NO_BAR, STRETCH, column, label, plain_tip, row
from ...widgets.guidance import NextStep, link
from ...widgets.set_ups import heading_of, meaning_of

CONFIGURATION = Qt.ItemDataRole.UserRole
CHECKED, UNCHECKED = Qt.CheckState.Checked, Qt.CheckState.Unchecked
LOOKUP = Configuration(speculation="lookup")
DRAFT_LENGTHS = (1, 2, 3, 4, 5, 6, 8, 12)
TALLEST = 260  # in pixels
ADD_TIP = "Another draft model, or a fixed draft length"


class SetUpList(QWidget):
    changed = Signal()

    def __init__(self, state: WindowState) -> None:
        super().__init__()
        self._state = state
        self.list = QListWidget(accessibleName="Set-ups", objectName="setups", wordWrap=True)
        self.list.setHorizontalScrollBarPolicy(NO_BAR)
        self.list.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.list.setMinimumHeight(60)
        self.setMaximumHeight(TALLEST)
        self.menu = QMenu(self)
        self.add_button = link(NextStep("Add", self._open_menu, "plus", ADD_TIP))
        top = row(label("Set-ups to measure", "section"), STRETCH, self.add_button)
        self.setLayout(column(top, (self.list, 1), spacing=0))
        self.list.itemChanged.connect(self._keep_tick)
        for signal in (state.library.changed, state.preferences.changed):
            signal.connect(self._offer)
        self._offer()

    @property
    def ticked(self) -> list[Configuration]:
        return [set_up for set_up, is_ticked in self._shown.items() if is_ticked]

    @property
    def _shown(self) -> dict[Configuration, bool]:
        items = map(self.list.item, range(self.list.count()))
        return {item.data(CONFIGURATION): item.checkState() == CHECKED for item in items}

    @property
    def _stored(self) -> dict[Configuration, bool]:
        target = self._state.preferences.now.target or ""
        ticks = self._state.desk.now.evaluate.set_ups.get(target, [])
        return {tick.configuration: tick.is_ticked for tick in ticks}

    def _store(self, ticks: dict[Configuration, bool]) -> None:
        desk, target = self._state.desk, self._state.preferences.now.target or ""
        listed = [SetUpTick(*tick) for tick in ticks.items()]
        set_ups = desk.now.evaluate.set_ups | {target: listed}
        desk.update(evaluate=replace(desk.now.evaluate, set_ups=set_ups))

    def _offer(self) -> None:
        """The target's own draft and its smaller relatives, and whatever the user has added."""
        state, now = self._state, self._state.preferences.now
        paths = [now.draft, *state.library.smaller_partners(now.target)]
        usual = [Configuration(draft=path) for path in paths if path]
        if state.chat_settings.profile and state.chat_settings.profile.has_head:
            usual.append(Configuration())
        offers = {
            set_up: is_ticked
            for set_up, is_ticked in (dict.fromkeys([*usual, LOOKUP], True) | self._stored).items()
            if set_up.draft is None or os.path.exists(set_up.draft)
        }
        if offers != self._shown:
            with QSignalBlocker(self.list):
                self.list.clear()
                for set_up, is_ticked in offers.items():
                    self.list.addItem(_item(set_up, is_ticked))
            self.changed.emit()

    def _keep_tick(self, item: QListWidgetItem) -> None:
        self._store(self._stored | {item.data(CONFIGURATION): item.checkState() == CHECKED})
        self.changed.emit()

    def _open_menu(self) -> None:
        state = self._state
        names = state.library.drafts_for(state.preferences.now.target, state.chat_settings.profile)
        self.menu.deleteLater()  # clearing it would leave its submenus behind
        self.menu = QMenu(self)
        for path, name in (names.small | names.too_large).items():
            entry = state.library.entry_at(path)
            drafter = entry.profile.drafter if entry and entry.profile else ""
            alone = Configuration(draft=path, speculation=drafter or "model")
            self._add_lengths(name, Configuration(draft=path), alone)
        self._add_lengths(heading_of(LOOKUP.title), LOOKUP, LOOKUP)
        self.menu.addSeparator()
        self.menu.addAction("Reset the list", self._reset)
        self.menu.popup(self.add_button.mapToGlobal(self.add_button.rect().bottomLeft()))

    def _add_lengths(self, name: str, automatic: Configuration, alone: Configuration) -> None:
        """At a fixed length a draft runs without lookup, as it would in another program."""
        lengths = self.menu.addMenu(name.replace("&", "&&"))
        lengths.addAction("Automatic draft length", partial(self._add, automatic))
        for length in DRAFT_LENGTHS:
            fixed = replace(alone, draft_tokens=length)
            lengths.addAction(f"Draft length {length}", partial(self._add, fixed))

    def _add(self, set_up: Configuration) -> None:
        self._store(self._stored | {set_up: True})
        self._offer()
        self.list.setCurrentRow(list(self._shown).index(set_up))

    def _reset(self) -> None:
        self._store({})
        self._offer()


def _item(set_up: Configuration, is_ticked: bool) -> QListWidgetItem:
    item = QListWidgetItem(heading_of(set_up.title))
    item.setData(CONFIGURATION, set_up)
    item.setToolTip(plain_tip(f"{item.text()}\n{meaning_of(set_up)}"))
    item.setCheckState(CHECKED if is_ticked else UNCHECKED)
    return item
