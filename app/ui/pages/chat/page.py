"""Lays out the chat, and connects its views to the conversation."""

from collections.abc import Mapping
from functools import partial

from PySide6.QtCore import QSize
from PySide6.QtGui import QAction, QImage, QKeyEvent, QResizeEvent
from PySide6.QtWidgets import QSplitter, QStackedWidget

from ....protocol.errors import DraftscopeError
from ....protocol.events import Progress
from ....runs.run import Run
from ...inspector.rounds import Inspector
from ...inspector.speed_panel import SpeedPanel
from ...state.player import Player
from ...state.selection import Selection
from ...state.shared import WindowState
from ...transcript.find_bar import FindBar
from ...transcript.looks import Legend
from ...transcript.picture import picture_of
from ...transcript.view import Transcript
from ...widgets.actions import add_actions
from ...widgets.basics import STRETCH, Actions, ProgressView, column, framed, row
from ...widgets.exports import exportable_session
from ...widgets.page import Exportable, Page
from .composer import Composer
from .composer_card import ComposerCard
from .draft_hint import DraftHint
from .examples import Examples
from .history_panel import HistoryPanel
from .messenger import Messenger
from .own_model import OwnModelOffer
from .reply_actions import ReplyActions
from .schema_dialog import SchemaDialog
from .toolbar import LEAST_WIDTH, ChatToolbar
from .unseen import ChatSightBanner

COLUMN_WIDTH = 800  # of what stands under the transcript, whose text is about as wide
LEAST_MARGIN = 4  # under the composer, where the legend is hidden
LEAST_CONVERSATION, PANEL_WIDTH = 480, 340


class ChatPage(Page):
    def __init__(self, state: WindowState, window_actions: Mapping[str, QAction]) -> None:
        super().__init__(state)
        self._conversation, self._preferences = state.conversation, state.preferences
        theme = state.theme
        self.selection, self.player = Selection(self), Player(self)
        self.examples, self.transcript = Examples(state.navigation), Transcript(theme)
        self.find_bar, self.legend = FindBar(self.transcript, theme), Legend(theme)
        self.composer, self.progress = Composer(), ProgressView()
        self.messenger = Messenger(state, self.composer, self.notice)
        self.replies = ReplyActions(self, self.selection, self.messenger, self._inspect)
        self.named_actions = add_actions(self, self._slots()) | self.replies.named_actions
        actions = {**window_actions, **self.named_actions}
        self.toolbar = ChatToolbar(state, self.selection, actions)
        self.pair_bar = self.toolbar.pair_bar
        self.card = ComposerCard(state, self.composer, actions)
        self.history = HistoryPanel(state.conversation, theme, actions["new"])
        self.inspector = Inspector(self.selection, theme, state.navigation)
        self.panel = SpeedPanel(self.selection, state, self.replies.named_actions)
        self.draft_hint, self.own_model = DraftHint(state), OwnModelOffer(state)
        self.sight_banner = ChatSightBanner(state, self.composer, self.messenger)
        self._views = QStackedWidget()
        self._replayed: list[Run] = []
        self._pair_problem: str | None = None  # or whatever else the notice says of the pair
        self._is_history_wanted = False  # it was asked for, though there is little room
        self._lay_out()
        self._connect()
        self._show_session()

    def _lay_out(self) -> None:
        self._views.addWidget(self.examples)
        self._views.addWidget(self.transcript)
        key = row(STRETCH, self.legend, STRETCH)
        key.addStrut(LEAST_MARGIN)
        banners = self.own_model, self.draft_hint, self.sight_banner, self.notice
        parts = self.inspector, *banners, self.progress, self.card, key
        below = framed(column(*parts, spacing=5), "bare")
        below.setMaximumWidth(COLUMN_WIDTH)
        centred = row(STRETCH, (below, 1000), STRETCH, spacing=0, margin=(14, 2, 14, 5))
        conversation = framed(column(self.find_bar, (self._views, 1), centred, spacing=0), "bare")
        self._side = framed(column(self.panel, margin=(0, 8, 8, 8)), "bare")
        splitter = QSplitter(childrenCollapsible=False, handleWidth=4)
        splitter.addWidget(conversation)
        splitter.addWidget(self._side)
        splitter.setStretchFactor(0, 1)
        splitter.setSizes([COLUMN_WIDTH, PANEL_WIDTH])
        main = framed(column(self.toolbar, (splitter, 1), spacing=0), "conversation")
        self.setLayout(row(self.history, (main, 1), spacing=0))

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
        selection.changed.connect(self._show_selection)
        self.player.began.connect(self._begin_replay)
        self.player.ended.connect(self._show_session)
        self.pair_bar.judged.connect(self._show_pair_problem)
        self.pair_bar.verdict.clicked.connect(self._explain_pair)
        self.history.failed.connect(self.notice.show_error)
        self.examples.chosen.connect(self.messenger.send_text)
        self.transcript.may_grow = lambda _run: self.is_busy  # a crash leaves a reply with no end
        self.transcript.actions_for = self.replies.buttons_for
        self.transcript.action_chosen.connect(self._act_on_message)
        self.transcript.token_chosen.connect(selection.choose)
        self.replies.changed.connect(self.transcript.viewport().update)
        self.card.send_button.clicked.connect(self._send_or_stop)
        self.card.edit_cancelled.connect(self.messenger.end_edit)
        self.messenger.editing_changed.connect(self.card.edit_banner.setVisible)
        self.inspector.dismissed.connect(partial(self._preferences.update_view, inspector=False))
        self.inspector.dismissed.connect(self.composer.setFocus)
        self.panel.dismissed.connect(partial(self._preferences.update_view, speed=False))
        for signal in (self._conversation.replaced, feed.run_started):
            signal.connect(lambda *_: self.content_changed.emit())

    def _slots(self) -> Actions:
        return {
            "attach": self.composer.ask_to_attach,
            "paste": self._paste,
            "schema": self.open_schema_dialog,
            "find": self.find_bar.open,
            "next match": partial(self.find_bar.step, 1),
            "earlier match": partial(self.find_bar.step, -1),
            "search": self._search_history,
            "reasoning": self._toggle_reasoning,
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
        """Closes the search, or ends a reading or an edit. False if Esc should stop a reply."""
        if self.find_bar.isVisible() and (self.find_bar.words.hasFocus() or not self.is_busy):
            self.find_bar.dismiss()
            self.composer.setFocus()
        elif self.composer.reader.waiting and not self.is_busy:
            self.composer.reader.cancel()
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
                    self.transcript.unfold_reasoning(run)
                self.find_bar.open(words)
                return

    def _paste(self) -> None:
        self.composer.setFocus()
        self.composer.paste()

    def _search_history(self) -> None:
        self.show_history(True)
        self.history.search.selectAll()
        self.history.search.setFocus()

    @property
    def is_busy(self) -> bool:
        return self._conversation.feed.is_busy or self.player.is_playing

    def stop(self) -> None:
        self.player.stop()
        if self.is_busy:
            self._conversation.feed.cancel()
            self.progress.show_progress(Progress("Stopping"))

    def replay(self) -> None:
        self._replayed = []
        self.player.play([[run] for run in self._conversation.session.turns])
        self.card.show_busy(self.is_busy)

    def show_history(self, shown: bool) -> None:
        self._is_history_wanted = shown
        self._preferences.update_view(history=shown)
        self._show_view()

    def minimumSizeHint(self) -> QSize:
        """Without the list of chats, which yields."""
        return QSize(self._least_width, super().minimumSizeHint().height())

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._is_history_wanted = False
        self._place_history()

    @property
    def _least_width(self) -> int:
        has_panel = self._preferences.now.view.speed
        return LEAST_CONVERSATION + PANEL_WIDTH if has_panel else LEAST_WIDTH

    def _place_history(self) -> None:
        has_room = self.width() - self.history.width() >= self._least_width
        shown = self._preferences.now.view.history and (has_room or self._is_history_wanted)
        if shown == self.history.isHidden():
            self.history.setVisible(shown)
            self.content_changed.emit()
        self.toolbar.new_button.setVisible(not shown)

    def _select_turn(self, step: int) -> None:
        turns, run = self._conversation.session.turns, self.selection.run
        if run and run in turns:
            self.selection.choose(turns[max(0, min(turns.index(run) + step, len(turns) - 1))], 0)

    def _toggle_reasoning(self) -> None:
        if self.selection.run:
            self.transcript.toggle_reasoning(self.selection.run)

    def _inspect(self, _run: Run) -> None:
        """Shows the selected reply's rounds."""
        if not self._preferences.now.view.is_coloured:
            self._preferences.update_view(layout="formatted")
        self._preferences.update_view(inspector=True)
        self.inspector.setFocus()

    def _act_on_message(self, run: Run, name: str) -> None:
        if name == "speed":  # a click on the reply's figures
            self.selection.choose(run)
            self._preferences.update_view(speed=True)
        else:
            self.replies.act(run, name)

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
        self.card.show_busy(self.is_busy)

    def _show_runs(self, runs: list[Run]) -> None:
        self.transcript.show_runs(runs)
        self._views.setCurrentWidget(self.transcript if runs else self.examples)
        self._show_view()

    def _show_view(self) -> None:
        view, has_text = self._preferences.now.view, self._views.currentWidget() is self.transcript
        self.transcript.set_view(view)
        self.inspector.setVisible(view.inspector and view.is_coloured and has_text)
        self.legend.setVisible(view.is_coloured and has_text)
        self._side.setVisible(view.speed)
        self._show_selection()
        self._place_history()
        self.updateGeometry()

    def _show_selection(self) -> None:
        self.transcript.select(self.selection.run, self.selection.token)
        view = self._preferences.now.view
        self.legend.show_run(self.selection.run, view.colouring, is_formatted=view.is_formatted)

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
        self.card.show_busy(busy)
        self.transcript.refresh()
        self.progress.hide()
        if busy:
            self.notice.hide()
            self.progress.show_progress(Progress("Starting"))

    def _explain_pair(self) -> None:
        if reason := self.pair_bar.verdict.reason:
            drafts = partial(self.state.navigation.page_wanted.emit, "Models")
            self.notice.tell(reason, {"See its draft models": drafts}, tone="hint")
            self._pair_problem = reason

    def _show_pair_problem(self, error: DraftscopeError | None) -> None:
        if error:
            self.notice.tell(str(error))
        else:
            self.notice.withdraw(self._pair_problem)
        self._pair_problem = str(error) if error else None
