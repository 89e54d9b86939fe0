"""The button that takes a verdict's next step."""

from collections.abc import Mapping
from typing import NamedTuple

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QPushButton

from ...runs.verdict import Step
from ..state.shared import WindowState
from ..widgets.icons import with_icon


class StepAction(NamedTuple):
    text: str
    icon: str
    action: str = ""  # one of the reply's actions, which runs after `settings` are changed
    settings: Mapping[str, object] = {}
    page: str = ""
    reveals: str = ""  # a setting to bring into view


STEPS: dict[Step, StepAction] = {
    "compare": StepAction("Compare with the target alone", "scale", "baseline"),
    "draft anyway": StepAction("Draft anyway, to see the cost", "play", "draft anyway"),
    "regenerate": StepAction("Regenerate", "refresh-cw", "regenerate"),
    "inspect": StepAction("Step through its rounds", "scan-search", "inspect"),
    "speculate": StepAction(
        "Regenerate with all drafters",
        "zap",
        "regenerate",
        {"speculation": "auto", "draft_tokens": None},
    ),
    "automatic length": StepAction(
        "Regenerate with automatic length", "refresh-cw", "regenerate", {"draft_tokens": None}
    ),
    "exact mode": StepAction(
        "Regenerate with the same text", "equal", "regenerate", {"exact": True}
    ),
    "review exact mode": StepAction("Open that setting", "settings", reveals="exact"),
    "token limit": StepAction("Raise the token limit", "settings", reveals="max_tokens"),
    "find a draft": StepAction("Find a draft model", "boxes", page="Models"),
    "tune": StepAction("Find the fastest set-up in Tune", "gauge", page="Tune"),
    "race": StepAction("Time longer replies in Compare", "columns-2", page="Compare"),
}


class NextStepButton(QPushButton):
    def __init__(self, state: WindowState, reply_actions: Mapping[str, QAction], role: str) -> None:
        super().__init__(visible=False)
        self.setProperty("role", role)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self._state, self._actions = state, reply_actions
        self.step: Step | None = None
        self.clicked.connect(self._take)
        for action in reply_actions.values():
            action.enabledChanged.connect(self._follow_action)

    def offer(self, step: Step | None) -> None:
        self.step = step
        self.setVisible(step is not None)
        if step:
            self.setText(STEPS[step].text)
            with_icon(self, STEPS[step].icon, "accent")
            self._follow_action()

    def _follow_action(self) -> None:
        name = STEPS[self.step].action if self.step else ""
        self.setEnabled(not name or self._actions[name].isEnabled())

    def _take(self) -> None:
        if not self.step:
            return
        step, navigation = STEPS[self.step], self._state.navigation
        if step.settings:
            self._state.preferences.update_settings(**step.settings)
        if step.action:
            self._actions[step.action].trigger()
        elif step.page:
            navigation.page_wanted.emit(step.page)
        else:
            navigation.settings_wanted.emit(step.reveals)
