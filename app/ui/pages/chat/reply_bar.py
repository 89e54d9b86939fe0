"""The legend, and what can be done with the selected reply."""

from collections.abc import Callable
from functools import partial

from PySide6.QtWidgets import QApplication, QWidget

from ....runs.run import Run
from ...state.selection import Selection
from ...state.shared import WindowState
from ...transcript.looks import Legend
from ...widgets.actions import action_button, add_actions
from ...widgets.basics import button, row
from .composer import Messenger


class ReplyBar(QWidget):
    def __init__(self, state: WindowState, selection: Selection, messenger: Messenger) -> None:
        super().__init__()
        self._conversation, self._preferences = state.conversation, state.preferences
        self._selection, self.legend = selection, Legend(state.theme)
        self.version_button = button("", self._next_version, "small", "Read the next version")
        slots: dict[str, Callable[[Run], None]] = {
            "copy": lambda run: QApplication.clipboard().setText(run.answer or run.text),
            "edit": messenger.edit,
            "regenerate": messenger.regenerate,
            "baseline": messenger.compare,  # its button is in the speed panel, which can be hidden
        }
        self.keyed = add_actions(self, {name: partial(self._act, slots[name]) for name in slots})
        buttons = (action_button(self.keyed[name], "small") for name in list(slots)[:3])
        actions = row(self.version_button, *buttons, spacing=0)
        self.setLayout(row((self.legend, 1), actions, spacing=0, margin=(14, 2, 6, 4)))
        feed = state.conversation.feed
        for signal in (selection.changed, state.preferences.changed, feed.busy_changed):
            signal.connect(self._redraw)
        self._redraw()

    @property
    def _versions(self) -> list[Run]:
        session, run = self._conversation.session, self._selection.run
        return session.versions(run) if run and run in session.replies else []

    def _redraw(self) -> None:
        run, versions = self._selection.run, self._versions
        self.legend.show_run(run, self._preferences.now.view.colouring)
        can_rerun = bool(versions) and not self._conversation.feed.is_busy
        for control in (self.version_button, self.keyed["edit"], self.keyed["regenerate"]):
            control.setEnabled(can_rerun)
        self.keyed["copy"].setEnabled(run is not None)
        self.keyed["baseline"].setEnabled(can_rerun and run is not None and len(run.rounds) > 1)
        self.version_button.setVisible(len(versions) > 1)
        if run and versions:
            self.version_button.setText(f"{versions.index(run) + 1}/{len(versions)} ▸")

    def _act(self, slot: Callable[[Run], None]) -> None:
        if self._selection.run:
            slot(self._selection.run)

    def _next_version(self) -> None:
        if (run := self._selection.run) and (versions := self._versions):
            following = versions[(versions.index(run) + 1) % len(versions)]
            self._conversation.switch_to(following)
            self._selection.choose(following)
