"""Lays out the chat, and connects its views to the conversation."""

from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtGui import QImage, QKeyEvent
from PySide6.QtWidgets import QSplitter, QStackedWidget, QWidget

from ....experiments.prompts import load_examples
from ....protocol.errors import DraftscopeError
from ....protocol.events import Progress
from ....runs.run import Run
from ...inspector.rounds import Inspector
from ...inspector.speed_panel import SpeedPanel
from ...state.player import Player
from ...state.selection import Selection
from ...state.shared import WindowState
from ...transcript.find_bar import FindBar
from ...transcript.picture import picture_of
from ...transcript.view import Transcript
from ...widgets.actions import action_button, add_actions
from ...widgets.basics import (
    CENTRE,
    STRETCH,
    Actions,
    ProgressView,
    button,
    column,
    framed,
    label,
    plain_tip,
    row,
    scrolling,
)
from ...widgets.exports import exportable_session
from ...widgets.page import Exportable, Page
from ...widgets.pickers import ViewBar
from .composer import AttachmentChips, Composer, ReasoningSwitch
from .draft_hint import DraftHint
from .history_panel import HistoryPanel
from .messenger import Messenger
from .pair_bar import PairBar
from .reply_bar import ReplyBar
from .schema_dialog import SchemaDialog

EDITING = "Editing an earlier message. Sending keeps the old version."


class Examples(QWidget):
    chosen = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.buttons = {
            example.category: button(
                f"{example.category}: {example.title.lower()}",
                partial(self.chosen.emit, example.prompt),
                tip=plain_tip(example.prompt),
            )
            for example in load_examples()
        }
        title = label("What should the target write?", "figure", alignment=CENTRE)
        hint = label(
            "Edits and code are easy to guess, so they speed up most.\n"
            "A story is hard to guess. Try both and compare the colours.",
            "muted",
            wordWrap=True,
            alignment=CENTRE,
        )
        offers = row(STRETCH, column(*self.buttons.values(), spacing=6), STRETCH)
        parts = column(STRETCH, title, hint, offers, STRETCH, spacing=12, margin=12)
        self.setLayout(column(scrolling(parts)))


class ChatPage(Page):
    def __init__(self, state: WindowState) -> None:
        super().__init__(state)
        self._conversation, self._preferences = state.conversation, state.preferences
        theme = state.theme
        self.selection, self.player = Selection(self), Player(self)
        self.pair_bar, self.view_bar = PairBar(state), ViewBar(state.preferences)
        self.progress, self.history = ProgressView(), HistoryPanel(state.conversation, theme)
        self.examples, self.transcript = Examples(), Transcript(theme)
        self.inspector, self.composer = Inspector(self.selection, theme), Composer()
        self.attached, self.find_bar = (
            AttachmentChips(self.composer),
            FindBar(self.transcript, theme),
        )
        self.messenger = Messenger(state, self.composer, self.notice)
        self.reply_bar = ReplyBar(state, self.selection, self.messenger)
        self.send_button = button("Send", self._send_or_stop, "primary")
        self.send_button.setMinimumWidth(72)
        self.panel = SpeedPanel(self.selection, state, self.reply_bar.named_actions)
        self.draft_hint = DraftHint(state)
        self.reasoning_switch = ReasoningSwitch(state)
        self._views = QStackedWidget()
        self._replayed: list[Run] = []
        self._pair_problem: str | None = None
        self.named_actions = add_actions(self, self._slots()) | self.reply_bar.named_actions
        cancel = button("Cancel the edit", self.messenger.end_edit, "chip")
        self.edit_banner = framed(
            row((label(EDITING, wordWrap=True), 1), cancel, margin=6), "notice"
        )
        self.edit_banner.hide()
        self._lay_out()
        self._connect()
        self.reasoning_switch.follow()
        self._show_session()

    def _lay_out(self) -> None:
        self._views.addWidget(self.examples)
        self._views.addWidget(self.transcript)
        parts = self.find_bar, (self._views, 1), self.reply_bar
        reading = framed(column(*parts, spacing=0, margin=2))
        attach = action_button(self.named_actions["attach"], "chip", "Attach…")
        schema = action_button(self.named_actions["schema"], "chip", "{ }")
        schema.setAccessibleName(self.named_actions["schema"].text())
        buttons = column(STRETCH, row(attach, schema, spacing=3), self.send_button, spacing=3)
        extras = row((self.attached, 99), STRETCH, self.reasoning_switch)
        writing = column(self.edit_banner, extras, row((self.composer, 1), buttons), spacing=4)
        splitter = QSplitter(childrenCollapsible=False, handleWidth=8)
        left = column((reading, 1), self.inspector, self.progress, writing)
        splitter.addWidget(framed(left, "bare"))
        splitter.addWidget(self.panel)
        splitter.setStretchFactor(0, 1)
        splitter.setSizes([700, 350])
        top = row((self.pair_bar, 1), self.view_bar, spacing=14)
        body = row(self.history, (splitter, 1))
        self.setLayout(column(top, self.draft_hint, self.notice, (body, 1), margin=10))

    def _connect(self) -> None:
        feed, selection = self._conversation.feed, self.selection
        self._conversation.replaced.connect(self._show_session)
        feed.run_started.connect(self._begin_run)
        feed.progressed.connect(self.progress.show_progress)
        feed.busy_changed.connect(self._show_busy)
        for signal in (feed.run_changed, self.player.advanced):
            signal.connect(self.transcript.refresh)
            signal.connect(self._select_growing)
        self._preferences.changed.connect(self._show_view)
        selection.changed.connect(lambda: self.transcript.select(selection.run, selection.token))
        self.player.began.connect(self._begin_replay)
        self.player.ended.connect(self._show_session)
        self.pair_bar.judged.connect(self._show_pair_problem)
        self.history.failed.connect(self.notice.show_error)
        self.examples.chosen.connect(self.messenger.send_text)
        self.transcript.token_chosen.connect(selection.choose)
        self.transcript.reasoning_toggled.connect(self.toggle_reasoning)
        self.messenger.editing_changed.connect(self.edit_banner.setVisible)
        panels = {"history": self.history, "inspector": self.inspector, "speed": self.panel}
        for name, panel in panels.items():
            panel.dismissed.connect(partial(self._preferences.update_view, **{name: False}))  # type: ignore[attr-defined]
        for signal in (self._conversation.replaced, feed.run_started):
            signal.connect(lambda *_: self.content_changed.emit())

    def _slots(self) -> Actions:
        return {
            "attach": self.composer.ask_to_attach,
            "schema": self.open_schema_dialog,
            "find": self.find_bar.open,
            "next match": partial(self.find_bar.step, 1),
            "earlier match": partial(self.find_bar.step, -1),
            "search": self._search_history,
            "reasoning": self.toggle_reasoning,
            "inspect": self._toggle_inspector,
            "composer": self.composer.setFocus,
            "earlier turn": partial(self._select_turn, -1),
            "later turn": partial(self._select_turn, 1),
        }

    @property
    def can_export(self) -> bool:
        return bool(self._conversation.session.runs)

    def exportable(self) -> Exportable:
        return exportable_session(self._conversation.session, self._conversation.journal.path.stem)

    def picture(self) -> QImage | None:
        run = self.selection.run
        return picture_of([run], self._preferences.now.view, self.state.theme) if run else None

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Sends printable keys that no other widget handled to the composer."""
        if event.text().strip() and event.text().isprintable() and not self.composer.hasFocus():
            self.composer.setFocus()
            self.composer.keyPressEvent(event)
        else:
            super().keyPressEvent(event)

    def handle_escape(self) -> bool:
        """Closes the search, or ends an edit. Returns False if Esc should stop a reply instead."""
        if self.find_bar.isVisible() and (self.find_bar.words.hasFocus() or not self.is_busy):
            self.find_bar.dismiss()
            self.composer.setFocus()
        elif self.messenger.edited and not self.is_busy:
            self.messenger.end_edit()
        else:
            return False
        return True

    def open_schema_dialog(self) -> None:
        turns = self._conversation.session.turns
        files = [
            *(self._conversation.files_before(turns[-1]) if turns else ()),
            *self.composer.files,
        ]
        suggestions = {file.name: file.text for file in files}
        if turns and turns[-1].answer:
            suggestions["The last answer"] = turns[-1].answer
        SchemaDialog(self.composer, suggestions).open()

    def jump_to(self, words: str) -> None:
        """Shows the first match, switching versions or unfolding the reasoning if it lies there."""
        session, wanted = self._conversation.session, words.casefold()
        for run in (*session.turns, *session.replies):
            is_shown = wanted in f"{run.request.prompt}\n{run.answer}".casefold()
            if is_shown or wanted in run.text.casefold():
                if run not in session.turns:
                    self._conversation.switch_to(run)
                if not is_shown:
                    self._preferences.update_view(reasoning=True)
                self.find_bar.open(words)
                return

    def _search_history(self) -> None:
        self._preferences.update_view(history=True)
        self.history.search.selectAll()
        self.history.search.setFocus()

    @property
    def is_busy(self) -> bool:
        return self._conversation.feed.is_busy or self.player.is_playing

    def stop(self) -> None:
        self.player.stop()
        if self.is_busy:
            self._conversation.feed.cancel()
            self.send_button.setText("Stopping")

    def replay(self) -> None:
        self._replayed = []
        self.player.play([[run] for run in self._conversation.session.turns])
        self.send_button.setText("Stop" if self.player.is_playing else "Send")

    def _select_turn(self, step: int) -> None:
        turns, run = self._conversation.session.turns, self.selection.run
        if run and run in turns:
            self.selection.choose(turns[max(0, min(turns.index(run) + step, len(turns) - 1))], 0)

    def toggle_reasoning(self) -> None:
        self._preferences.update_view(reasoning=not self._preferences.now.view.reasoning)

    def _toggle_inspector(self) -> None:
        if not self._preferences.now.view.is_coloured:
            self._preferences.update_view(layout="formatted")
        self._preferences.update_view(inspector=not self.inspector.hasFocus())
        (self.inspector if self._preferences.now.view.inspector else self.composer).setFocus()

    def _send_or_stop(self) -> None:
        if self.is_busy:
            self.stop()
        else:
            self.messenger.send()

    def _show_session(self) -> None:
        self.player.stop()
        self.find_bar.dismiss()
        turns = self._conversation.session.turns
        self._show_runs(turns)
        self.selection.choose(turns[-1] if turns else None)
        self.send_button.setText("Stop" if self.is_busy else "Send")

    def _show_runs(self, runs: list[Run]) -> None:
        self.transcript.show_runs(runs)
        self._views.setCurrentWidget(self.transcript if runs else self.examples)
        self._show_view()

    def _show_view(self) -> None:
        view, has_text = self._preferences.now.view, self._views.currentWidget() is self.transcript
        self.transcript.set_view(view)
        self.inspector.setVisible(view.inspector and view.is_coloured and has_text)
        self.reply_bar.setVisible(has_text)
        self.panel.setVisible(view.speed)
        self.history.setVisible(view.history)

    def _begin_run(self, run: Run) -> None:
        if run.provenance.baseline_for is None:
            self._show_runs(self._conversation.session.turns)

    def _begin_replay(self, run: Run) -> None:
        self._replayed.append(run)
        self._show_runs(self._replayed)

    def _select_growing(self, run: Run) -> None:
        repeated = run.provenance.baseline_for
        if run.rounds:
            self.progress.hide()
        runs = self._conversation.session.runs
        self.selection.note_growth(run if repeated is None else runs[repeated])

    def _show_busy(self, busy: bool) -> None:
        self.player.stop()
        self.send_button.setText("Stop" if busy else "Send")
        self.progress.hide()
        if busy:
            self.notice.hide()
            self.progress.show_progress(Progress("Starting"))

    def _show_pair_problem(self, error: DraftscopeError | None) -> None:
        if error:
            self.notice.tell(str(error))
        else:
            self.notice.withdraw(self._pair_problem)
        self._pair_problem = str(error) if error else None
