"""The line above the conversation: the models, the live speed, and the views."""

from collections.abc import Mapping
from functools import partial

from PySide6.QtCore import QSize
from PySide6.QtGui import QAction, QActionGroup, QResizeEvent
from PySide6.QtWidgets import QFrame, QMenu, QPushButton

from ...state.preferences import LivePreferences
from ...state.selection import Selection
from ...state.shared import WindowState
from ...widgets.actions import icon_action_button
from ...widgets.basics import STRETCH, row
from ...widgets.icons import icon_button
from ...widgets.pickers import COLOURINGS, LAYOUTS
from .pair_bar import PairBar
from .speed_button import SpeedButton

MORE = ("find", "replay", "export", "picture")
# Widths of the toolbar, in pixels, below which it drops the pair's verdict and the speed's text.
ROOM_FOR_VERDICT, ROOM_FOR_SPEED, LEAST_WIDTH = 980, 740, 570


class ViewMenu(QMenu):
    """How replies are shown, and what their colours stand for."""

    def __init__(self, preferences: LivePreferences, parent: QFrame) -> None:
        super().__init__(parent)
        self._preferences = preferences
        self._groups = {"layout": self._add("layout", LAYOUTS)}
        self.addSeparator()
        colourings = {f"Colour {text.lower()}": value for text, value in COLOURINGS.items()}
        self._groups["colouring"] = self._add("colouring", colourings)
        self.aboutToShow.connect(self._follow)

    def _add(self, field: str, choices: Mapping[str, str]) -> QActionGroup:
        group = QActionGroup(self)
        for text, value in choices.items():
            action = self.addAction(text, partial(self._preferences.update_view, **{field: value}))
            action.setCheckable(True)
            action.setData(value)
            group.addAction(action)
        return group

    def _follow(self) -> None:
        view = self._preferences.now.view
        for field, group in self._groups.items():
            for action in group.actions():
                action.setChecked(action.data() == getattr(view, field))
        self._groups["colouring"].setEnabled(view.is_coloured)


class ChatToolbar(QFrame):
    def __init__(
        self, state: WindowState, selection: Selection, actions: Mapping[str, QAction]
    ) -> None:
        super().__init__(objectName="toolbar")
        self.pair_bar = PairBar(state)
        self.speed = SpeedButton(actions["speed"], selection, state.theme)
        self.view_menu, more = ViewMenu(state.preferences, self), QMenu(self)
        more.addActions([actions[name] for name in MORE])
        self.new_button = icon_action_button(actions["new"])  # while the list of chats is hidden
        self._inspector_button = icon_action_button(actions["inspector"])
        parts = (
            icon_button("panel-left", actions["history"].trigger, actions["history"].toolTip()),
            self.new_button,
            (self.pair_bar, 100),
            STRETCH,
            self.speed,
            self._inspector_button,
            _menu_button("palette", self.view_menu, "View and colours"),
            _menu_button("ellipsis", more, "Find, replay and export"),
        )
        self.setLayout(row(*parts, spacing=2, margin=(8, 6, 8, 7)))

    def minimumSizeHint(self) -> QSize:
        return QSize(LEAST_WIDTH, super().minimumSizeHint().height())

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.pair_bar.verdict.set_compact(self.width() < ROOM_FOR_VERDICT)
        is_narrow = self.width() < ROOM_FOR_SPEED
        self.speed.set_compact(is_narrow)
        self.pair_bar.draft_label.setVisible(not is_narrow)
        self._inspector_button.setVisible(not is_narrow)  # each reply has its own


def _menu_button(name: str, menu: QMenu, tip: str) -> QPushButton:
    opener = icon_button(name, lambda: None, tip)
    opener.setMenu(menu)
    return opener
