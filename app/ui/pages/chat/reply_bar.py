"""The legend, and what can be done with the selected reply."""

from collections.abc import Callable
from functools import partial

from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QApplication, QBoxLayout, QWidget

from ....runs.analysis import left_out
from ....runs.attachments import TextFile, code_blocks, edits_of
from ....runs.continuation import is_cut_short
from ....runs.run import Run
from ...state.selection import Selection
from ...state.shared import WindowState
from ...transcript.looks import Legend
from ...widgets.actions import action_button, add_actions
from ...widgets.basics import STRETCH, column, framed, label, row
from .diff_view import DiffView
from .messenger import Messenger

OPTIONAL_BUTTONS = ("version", "continue", "diff")  # their buttons show only where they apply
LEFT_OUT = "The draft was left out: it would not pay here."


class ReplyBar(QWidget):
    def __init__(self, state: WindowState, selection: Selection, messenger: Messenger) -> None:
        super().__init__(minimumWidth=1)
        self._conversation, self._preferences = state.conversation, state.preferences
        self._selection, self._theme, self.legend = selection, state.theme, Legend(state.theme)
        self._edits: tuple[Run | None, dict[TextFile, str]] = None, {}
        slots: dict[str, Callable[[Run], None]] = {
            "version": self._next_version,
            "continue": messenger.go_on,
            "diff": self._show_diff,
            "copy": lambda run: QApplication.clipboard().setText(run.answer or run.text),
            "edit": messenger.edit,
            "regenerate": messenger.regenerate,
            "copy code": self._copy_code,
            "draft anyway": messenger.draft_anyway,
            "baseline": messenger.compare,  # its button is in the speed panel, which can be hidden
        }
        self.named_actions = add_actions(
            self, {name: partial(self._act, slots[name]) for name in slots}
        )
        self.buttons = {
            name: action_button(self.named_actions[name], "small") for name in list(slots)[:6]
        }
        self._actions = row(STRETCH, *self.buttons.values(), spacing=0)
        self._line = row((self.legend, 1), self._actions, spacing=0)
        self.buttons["draft anyway"] = anyway = action_button(
            self.named_actions["draft anyway"], "chip"
        )
        offer = row((label(LEFT_OUT, "muted", wordWrap=True), 1), anyway, margin=(0, 2, 0, 2))
        self.left_out = framed(offer, "bare")
        self.setLayout(column(self.left_out, self._line, spacing=2, margin=(14, 2, 6, 4)))
        feed = state.conversation.feed
        for signal in (selection.changed, state.preferences.changed, feed.busy_changed):
            signal.connect(self._redraw)
        self._redraw()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._arrange()

    def _arrange(self) -> None:
        """The buttons go below the legend where both do not fit in a line."""
        needed = self._actions.sizeHint().width() + 20
        needed += 0 if self.legend.isHidden() else self.legend.sizeHint().width()
        if needed <= self.width():
            self._line.setDirection(QBoxLayout.Direction.LeftToRight)
        else:
            self._line.setDirection(QBoxLayout.Direction.TopToBottom)

    @property
    def _versions(self) -> list[Run]:
        session, run = self._conversation.session, self._selection.run
        return session.versions(run) if run and run in session.replies else []

    def _redraw(self) -> None:
        run, versions, view = self._selection.run, self._versions, self._preferences.now.view
        self.legend.show_run(run, view.colouring)
        self.legend.setVisible(view.is_coloured)
        # Most actions need a reply of this chat, and no other reply under way.
        settled = run if versions and not self._conversation.feed.is_busy else None
        enabled = {
            "version": settled and len(versions) > 1,
            "continue": settled and is_cut_short(settled),
            "diff": settled and self._edits_of(settled),
            "copy": run,
            "edit": settled,
            "regenerate": settled,
            "copy code": run,
            "draft anyway": settled and left_out(settled),
            "baseline": settled and len(settled.rounds) > 1,
        }
        for name, action in self.named_actions.items():
            action.setEnabled(bool(enabled[name]))
        for name in OPTIONAL_BUTTONS:
            self.buttons[name].setVisible(bool(enabled[name]))
        self.left_out.setVisible(bool(enabled["draft anyway"]) and view.is_coloured)
        if run and versions:
            self.buttons["version"].setText(f"Version {versions.index(run) + 1} of {len(versions)}")
        self._arrange()

    def _edits_of(self, run: Run) -> dict[TextFile, str]:
        if self._edits[0] is not run:
            files = self._conversation.files_before(run)
            self._edits = run, edits_of(files, run.answer) if files else {}
        return self._edits[1]

    def _act(self, slot: Callable[[Run], None]) -> None:
        if self._selection.run:
            slot(self._selection.run)

    def _next_version(self, run: Run) -> None:
        versions = self._versions
        following = versions[(versions.index(run) + 1) % len(versions)]
        self._conversation.switch_to(following)
        self._selection.choose(following)

    def _show_diff(self, run: Run) -> None:
        edits, colours = self._edits_of(run), self._theme.colours
        DiffView(self, edits, colours, is_whole=not is_cut_short(run)).open()

    def _copy_code(self, run: Run) -> None:
        if blocks := code_blocks(run.answer):
            QApplication.clipboard().setText(blocks[-1].code)
