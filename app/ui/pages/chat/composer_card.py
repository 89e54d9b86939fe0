"""The card around the composer: what is attached, the switches, and the button that sends."""

from collections.abc import Mapping

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QAction, QMouseEvent
from PySide6.QtWidgets import QFrame

from ....protocol.settings import SETTINGS
from ...state.shared import WindowState
from ...widgets.actions import icon_action_button
from ...widgets.basics import Choice, button, column, framed, label, row, select, set_tone
from ...widgets.icons import with_icon
from .attachment_strip import AttachmentStrip
from .composer import Composer

EDITING = "You are editing an earlier message. Sending keeps the old version too."
SEND_STATES = {"Send": ("arrow-up", "Enter"), "Stop": ("square", "Esc")}  # an icon and a key


class ComposerCard(QFrame):
    edit_cancelled = Signal()

    def __init__(
        self, state: WindowState, composer: Composer, actions: Mapping[str, QAction]
    ) -> None:
        super().__init__(objectName="composer")
        self._composer = composer
        self.attached, self.reasoning_switch = AttachmentStrip(composer), ReasoningSwitch(state)
        self.send_button = button("", lambda: None, "primary")
        self.send_button.setObjectName("send")
        cancel = button("Cancel", self.edit_cancelled.emit, "small")
        editing = row((label(EDITING, wordWrap=True), 1), cancel, margin=(10, 3, 3, 3))
        self.edit_banner = framed(editing, "hint")
        self.edit_banner.hide()
        extras = [icon_action_button(actions[name]) for name in ("attach", "schema")]
        line = row(*extras, (composer, 1), self.reasoning_switch, self.send_button, spacing=2)
        for beside in (*extras, self.reasoning_switch, self.send_button):
            line.setAlignment(beside, Qt.AlignmentFlag.AlignBottom)  # as the text grows
        self.setLayout(column(self.edit_banner, self.attached, line, spacing=5, margin=7))
        composer.focus_changed.connect(lambda focused: set_tone(self, "focused" if focused else ""))
        self.reasoning_switch.follow()
        self.show_busy(False)

    def show_busy(self, busy: bool) -> None:
        name = "Stop" if busy else "Send"
        icon_name, key = SEND_STATES[name]
        with_icon(self.send_button, icon_name).setToolTip(f"{name} ({key})")
        self.send_button.setAccessibleName(name)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._composer.setFocus()


class ReasoningSwitch(Choice):
    """Shown only for a target whose template has such a switch."""

    def __init__(self, state: WindowState) -> None:
        setting = SETTINGS["reasoning"].setting
        super().__init__(setting.label)
        self.setToolTip(setting.help)
        self._preferences, self._chat = state.preferences, state.chat_settings
        for _, value in setting.choices:
            self.addItem(f"Reasoning {value}", value)
        self.activated.connect(
            lambda: self._preferences.update_settings(reasoning=self.currentData())
        )
        self._preferences.changed.connect(self.follow)

    def follow(self) -> None:
        select(self, self._preferences.now.options.reasoning)
        self.setVisible(bool(self._chat.profile and self._chat.profile.has_reasoning_switch))
