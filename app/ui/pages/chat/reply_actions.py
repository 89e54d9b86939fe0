"""What can be done with a message: from the buttons under it, or by a key on the selected one."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QApplication

from ....protocol.errors import reported_to
from ....protocol.requests import images_in
from ....runs.analysis import left_out
from ....runs.attachments import ComposedMessage, TextFile, code_blocks, edits_of
from ....runs.continuation import is_cut_short
from ....runs.revision import has_recorded_prompt
from ....runs.run import Run
from ...state.selection import Selection
from ...transcript.message_actions import MessageAction, Side
from ...widgets.actions import ACTIONS, ICONS, add_actions
from ...widgets.basics import confirm
from ...widgets.image_viewer import ImageViewer
from ...widgets.page import Page
from .diff_view import DiffView
from .messenger import Messenger
from .reply_editor import ReplyEditor

BUTTONS: dict[Side, tuple[str, ...]] = {
    "prompt": ("copy prompt", "edit", "delete message"),
    "reply": ("copy", "edit reply", "regenerate", "inspect", "delete message"),
}
# These come after a reply's others, with a text, and only where they apply.
OFFERS = {"continue": "Continue", "diff": "Changes", "draft anyway": "Draft anyway"}
LEFT_OUT = "The draft was left out, since it would have slowed this reply. See what it costs."
DELETE = "Delete this reply and your message before it? This cannot be undone."


class ReplyActions(QObject):
    changed = Signal()  # which buttons the messages have

    def __init__(
        self, page: Page, selection: Selection, messenger: Messenger, inspect: Callable[[Run], None]
    ) -> None:
        super().__init__(page)
        self._page, self._selection, self._messenger = page, selection, messenger
        self._conversation = conversation = page.state.conversation
        # The buttons are asked for at every painting, and finding a reply's edits parses it.
        self._possible: dict[Run, set[str]] = {}
        self._slots: dict[str, Callable[[Run], None]] = {
            "earlier version": partial(self._step_version, -1),
            "version": partial(self._step_version, 1),
            "continue": messenger.go_on,
            "diff": self._show_diff,
            "copy": lambda run: _copy(run.answer or run.text),
            "copy prompt": lambda run: _copy(ComposedMessage.of(run.started.request).text),
            "images": self._open_images,
            "copy code": self._copy_code,
            "edit": messenger.edit,
            "edit reply": self._edit_reply,
            "delete message": self._ask_to_delete,
            "regenerate": messenger.regenerate,
            "draft anyway": messenger.draft_anyway,
            "baseline": messenger.compare,
            "inspect": inspect,
        }
        on_selected = {name: partial(self._act_on_selected, name) for name in self._slots}
        self.named_actions = add_actions(page, on_selected)
        feed = conversation.feed
        for signal in (conversation.replaced, feed.run_started, feed.busy_changed):
            signal.connect(self._look_again)
        selection.changed.connect(self._enable_actions)
        self._enable_actions()

    def buttons_for(self, run: Run, side: Side) -> list[MessageAction]:
        possible = self._possible_for(run)
        buttons = [_button(name, name in possible) for name in BUTTONS[side]]
        if side == "prompt":
            return buttons
        if len(versions := self._versions(run)) > 1:
            place = f"{versions.index(run) + 1} of {len(versions)}"
            earlier, later = (_button(n, n in possible) for n in ("earlier version", "version"))
            buttons[:0] = earlier._replace(text=place), later
        offers = [name for name in OFFERS if name in possible]
        return buttons + [_button(name, True)._replace(text=OFFERS[name]) for name in offers]

    def act(self, run: Run, name: str) -> None:
        if name in self._possible_for(run):
            if run is not self._selection.run:
                self._selection.choose(run)
            self._slots[name](run)

    def _act_on_selected(self, name: str) -> None:
        if self._selection.run:
            self.act(self._selection.run, name)

    def _look_again(self) -> None:
        self._possible.clear()
        self._enable_actions()
        self.changed.emit()

    def _enable_actions(self) -> None:
        possible = self._possible_for(run) if (run := self._selection.run) else set()
        for name, action in self.named_actions.items():
            action.setEnabled(name in possible)

    def _possible_for(self, run: Run) -> set[str]:
        """Most actions need a reply of this chat, not a replay's copy, and none under way."""
        always = {"copy", "copy prompt", "copy code"}
        if run.tokens:
            always.add("inspect")
        if images_in(run.request.messages[-1:]):
            always.add("images")
        if self._conversation.feed.is_busy or not (versions := self._versions(run)):
            return always
        if run not in self._possible:
            can_rerun = has_recorded_prompt(run)
            conditions = {
                "earlier version": len(versions) > 1,
                "version": len(versions) > 1,
                "continue": is_cut_short(run) or (run.prefill and not run.tokens),
                "diff": self._edits_of(run),
                "draft anyway": can_rerun and left_out(run),
                "baseline": can_rerun and len(run.rounds) > 1,
            }
            met = {name for name, condition in conditions.items() if condition}
            self._possible[run] = met | {"edit", "edit reply", "regenerate", "delete message"}
        return always | self._possible[run]

    def _versions(self, run: Run) -> list[Run]:
        session = self._conversation.session
        return session.versions(run) if run in session.replies else []

    def _edits_of(self, run: Run) -> dict[TextFile, str]:
        files = self._conversation.files_before(run)
        return edits_of(files, run.answer) if files else {}

    def _step_version(self, step: int, run: Run) -> None:
        versions = self._versions(run)
        other = versions[(versions.index(run) + step) % len(versions)]
        self._conversation.switch_to(other)
        self._selection.choose(other)

    def _show_diff(self, run: Run) -> None:
        edits, colours = self._edits_of(run), self._page.state.theme.colours
        DiffView(self._page, edits, colours, is_whole=not is_cut_short(run)).open()

    def _open_images(self, run: Run) -> None:
        ImageViewer(self._page, images_in(run.request.messages[-1:])).open()

    def _copy_code(self, run: Run) -> None:
        if blocks := code_blocks(run.answer):
            _copy(blocks[-1].code)

    def _edit_reply(self, run: Run) -> None:
        editor = ReplyEditor(self._page, run)
        editor.saved.connect(partial(self._messenger.save_edit, run))
        editor.continued.connect(partial(self._messenger.go_on_from_edit, run))
        self._conversation.feed.busy_changed.connect(editor.show_busy)
        editor.open()

    def _ask_to_delete(self, run: Run) -> None:
        others = " Its other versions stay." if len(self._versions(run)) > 1 else ""
        confirm(self._page, DELETE + others, partial(self._delete, run), "Delete")

    def _delete(self, run: Run) -> None:
        with reported_to(self._page.notice.show_error):
            self._conversation.delete_message(run)


def _button(name: str, enabled: bool) -> MessageAction:
    declared = ACTIONS[name]
    tip = LEFT_OUT if name == "draft anyway" else declared.tip or declared.text.rstrip("…")
    return MessageAction(name, ICONS[name], tip, enabled=enabled)


def _copy(text: str) -> None:
    QApplication.clipboard().setText(text)
