"""Runs several prompts, drafts or settings one after another, and races their recordings."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace
from PySide6.QtCore import Signal
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QMenu

from ....experiments.configuration import BASELINE, Configuration, lane_jobs
from ....experiments.prompts import load_examples
from ....models.measured import remember_in_background
from ....models.sight import can_see
from ....protocol.drafters import uses_draft_file
from ....protocol.events import Progress
from ....protocol.images import Image
from ....protocol.requests import images_in, messages_for
from ....runs.journal import Journal
from ....runs.opening import open_session
from ....runs.race import RaceResult, lane_ms, race_result
from ....runs.replay import RECORDINGS, recording_path
from ....runs.run import Run
from ....runs.session import MAX_LANES, Session
from ...state.engine import RunFeed
from ...state.player import Player
from ...state.shared import WindowState
from ...transcript.looks import Legend
from ...transcript.picture import picture_of
from ...widgets.basics import STRETCH, ProgressView, button, column, label, row
from ...widgets.exports import exportable_session
from ...widgets.guidance import NextStep, page_heading
from ...widgets.icons import with_icon
from ...widgets.page import NO_TARGET, PAGE_MARGIN, Exportable, Page
from ...widgets.pickers import TargetPicker, ViewBar
from ...widgets.sight_banner import SightBanner, UnseenImages
from .lane import Lane
from .race_bar import RaceBar

CONTRAST = ("Code", "Story")
PURPOSE = "Race prompts, draft models or settings side by side, on one target."
HOW_IT_RUNS = "The lanes run one after another, so that each has the whole machine."


class ComparePage(Page):
    inspect_wanted = Signal(object, int)  # a run, and one of its tokens

    def __init__(self, state: WindowState) -> None:
        super().__init__(state)
        self._preferences = preferences = state.preferences
        self.lanes: list[Lane] = []
        self.feed, self.player = RunFeed(state.client, self), Player(self)
        self._originals: list[Run] = []  # by lane
        self._copies: list[Run] = []  # by lane: the growing copies that a replay shows
        self._source: Path | None = None  # where the runs are stored
        self.progress, self._row = ProgressView(), row()
        self.sight_banner = SightBanner(state)
        self.examples_button = with_icon(button("Examples", lambda: None), "clapperboard")
        self.examples_button.setMenu(self._examples_menu())
        self.add_button = with_icon(button("Add a lane", self._add_like_last), "plus")
        tip = "Replays all lanes together, at their recorded pace"
        self.race_button = with_icon(button("Race again", self._replay, tip=tip), "rotate-ccw")
        self.run_button = button("Run", self._run_or_stop, "primary")
        self.run_button.setMinimumWidth(88)
        self.race_bar, self._legend = RaceBar(self.progress, self.race_button), Legend(state.theme)
        top = page_heading(
            "Compare", PURPOSE, self.examples_button, self.add_button, self.run_button
        )
        target = label("Target", "muted"), (TargetPicker(state), 3)
        looks = row(*target, STRETCH, self._legend, ViewBar(preferences))
        parts = top, looks, self.sight_banner, self.notice, (self._row, 1), self.race_bar
        self.setLayout(column(*parts, margin=PAGE_MARGIN))
        self.feed.run_started.connect(self._note_start)
        self.feed.run_changed.connect(self._show_growth)
        self.feed.progressed.connect(self.progress.show_progress)
        self.feed.failed.connect(self.notice.show_error)
        self.player.began.connect(self._copies.append)
        self.player.advanced.connect(self._show_replayed)
        self.player.ticked.connect(self._show_clock)
        for signal in (self.feed.busy_changed, self.player.ended, preferences.changed):
            signal.connect(self._update)
        for signal in (state.library.changed, preferences.changed):
            signal.connect(self._offer_drafts)
        self._set_examples()

    def _examples_menu(self) -> QMenu:
        menu = QMenu(self)
        menu.addAction("Code against a story", self.show_contrast)
        menu.addSeparator()
        for name, title in RECORDINGS.items():
            text = f"Recorded: {title.lower()}, against the target alone"
            menu.addAction(text, partial(self.race_recording, name))
        menu.addAction(
            "Recorded: all three, side by side",
            lambda: self.race(list(map(_recording, RECORDINGS))),
        )
        return menu

    @property
    def session(self) -> Session:
        return Session.of(self._originals, as_lanes=True)

    @property
    def can_export(self) -> bool:
        return bool(self._originals)

    def exportable(self) -> Exportable:
        session = self.session
        session.opened_from = self._source
        return exportable_session(session, "comparison")

    def picture(self) -> QImage | None:
        view, runs = self._preferences.now.view, self._originals
        return picture_of(runs, view, self.state.theme) if runs else None

    def show_session(self, session: Session) -> None:
        """Shows a stored comparison. A lane whose models are unavailable shows as a recording."""
        self._clear()
        now = self._preferences.now
        known = (*self.state.library.drafts_for(now.target, None).small, now.target, now.draft)
        drafts = {Path(path).name: path for path in known if path}
        for run in session.replies:
            engine, options = run.started.engine, run.request.options
            file = (
                engine.draft.file if engine.draft and uses_draft_file(options.speculation) else ""
            )
            settings = Configuration(
                draft=drafts.get(file),
                speculation=options.speculation,
                draft_tokens=options.draft_tokens,
            )
            lane = self._add(run.request.prompt, settings, _images_of(run), has_own_draft=True)
            is_available = Path(now.target or "").name == engine.target.file and file in (
                "",
                *drafts,
            )
            lane.show_source(None if is_available else run)
            lane.ran_with = settings if is_available else None
            lane.show_run(run)
        self._originals, self._source = session.replies, session.opened_from
        self._update()

    def show_contrast(self) -> None:
        """Runs code against a story, or replays recordings of them if no target is chosen."""
        self._set_examples()
        if self._preferences.setup:
            self._run_or_stop()
        else:
            self.race([_recording(name.lower()) for name in CONTRAST])

    def race_recording(self, name: str) -> None:
        run = _recording(name)
        self.race([run, run.rerun] if run.rerun else [run])

    def race(self, runs: list[Run]) -> None:
        self._clear()
        for run in runs:
            configuration = self._default_configuration if run.started.guess_ms else BASELINE
            self._add(run.request.prompt, configuration, _images_of(run)).show_source(run)
            run.lanes = list(runs)
        self._originals = runs
        self._replay()

    @property
    def _default_configuration(self) -> Configuration:
        return Configuration(draft=self._preferences.now.draft)

    def _set_examples(self) -> None:
        self._clear()
        for example in load_examples():
            if example.category in CONTRAST:
                self._add(example.prompt, self._default_configuration)

    def _add_like_last(self) -> None:
        last = self.lanes[-1]
        last.show_source(None)
        self._add(last.text, last.configuration, last.images, has_own_draft=last.has_own_draft)

    def _add(
        self,
        prompt: str,
        configuration: Configuration,
        images: Sequence[Image] = (),
        *,
        has_own_draft: bool = False,
    ) -> Lane:
        lane = Lane(prompt, configuration, self.state)
        lane.has_own_draft = has_own_draft
        lane.removed.connect(partial(self._dismiss, lane))
        lane.transcript.token_chosen.connect(self._inspect)
        lane.inspect_wanted.connect(lambda: self.inspect_wanted.emit(lane.run, 0))
        self.lanes.append(lane)
        self._row.addWidget(lane, 1)
        lane.reader.failed.connect(self.notice.show_error)
        lane.images_changed.connect(self._show_unseen)
        lane.set_images(images)
        self._offer_drafts()
        self._update()
        return lane

    def _show_unseen(self) -> None:
        has_images = any(lane.images for lane in self.lanes)
        self.sight_banner.show_unseen(UnseenImages("", stops_sending=True) if has_images else None)

    def _offer_drafts(self) -> None:
        for lane in self.lanes:
            lane.offer_drafts()

    def _inspect(self, run: Run, token: int) -> None:
        selecting = any(lane.transcript.textCursor().hasSelection() for lane in self.lanes)
        if not self.is_busy and not selecting:
            self.notice.tell(
                "The chat can step through this reply, round by round.",
                {"Step through it": partial(self.inspect_wanted.emit, run, token)},
            )

    def _dismiss(self, lane: Lane) -> None:
        if len(self.lanes) > 1 and not self.is_busy:
            self._remove(lane)

    def _remove(self, lane: Lane) -> None:
        place = self.lanes.index(lane)
        del self.lanes[place]
        # Not rebuilt from `lane.run`, which after a stopped replay is a partial copy.
        self._originals = [run for index, run in enumerate(self._originals) if index != place]
        lane.hide()
        lane.deleteLater()
        self._show_unseen()
        self._update()

    def _clear(self) -> None:
        self.feed.abandon()
        self.player.stop()
        for lane in list(self.lanes):
            self._remove(lane)

    def _replay(self) -> None:
        self._copies.clear()
        self.player.play([self._originals])
        self._update()

    def _show_replayed(self, run: Run) -> None:
        place = self._copies.index(run)
        self.lanes[place].show_run(run, len(self._originals[place].tokens))

    def _show_clock(self, ms: float) -> None:
        self.race_bar.show_clock(min(ms, max(map(lane_ms, self._originals), default=0)))
        for lane in self.lanes[: len(self._copies)]:
            lane.show_time(ms)

    @property
    def is_busy(self) -> bool:
        return self.feed.is_busy or self.player.is_playing

    def stop(self) -> None:
        self.player.stop()
        self.feed.cancel()

    def _run_or_stop(self) -> None:
        if self.is_busy:
            self.stop()
        else:
            self.state.automatic.when_chosen(self._run)

    def _run(self) -> None:
        setup = self._preferences.setup
        lanes = [(lane.text, lane.configuration) for lane in self.lanes]
        if self.is_busy:  # Run was pressed twice during the wait
            return
        if setup is None:
            open_models = partial(self.state.navigation.page_wanted.emit, "Models")
            self.notice.tell(NO_TARGET, {"Open Models": open_models})
        elif reading := next((lane for lane in self.lanes if lane.reader.waiting), None):
            reading.reader.when_read(self._run)
        elif not all(lane.text.strip() or lane.images for lane in self.lanes):
            self.notice.tell("Give every lane a prompt.")
        elif any(lane.images for lane in self.lanes) and not can_see(setup.target):
            self.sight_banner.show_unseen(UnseenImages("Nothing was run.", stops_sending=True))
        else:
            for lane in self.lanes:
                lane.show_run(None)
                lane.show_source(None)
                lane.ran_with = lane.configuration
            self.notice.hide()
            self.race_bar.tell("")
            self.race_bar.show_clock(0)
            self._originals, journal = [], Journal(Session())
            self._source = journal.path
            jobs = lane_jobs(lanes, setup, self.state.chat_settings.options)
            for lane, (lane_setup, request, provenance) in zip(self.lanes, jobs, strict=True):
                shown = replace(request, messages=messages_for(lane.text, "", images=lane.images))
                self.feed.submit(lane_setup, shown, journal, provenance=provenance)
            self.progress.show_progress(Progress("Starting"))

    def _note_start(self, run: Run) -> None:
        self._originals.append(run)
        for original in self._originals:
            original.lanes = list(self._originals)
        self._update()

    def _show_growth(self, run: Run) -> None:
        """Updates every lane's speed-up, since each new timing moves their shared baseline."""
        for lane, original in zip(self.lanes, self._originals, strict=False):
            if original is run or run.finished:
                lane.show_run(original)
            else:
                lane.verdict.show_run(original)
        self.progress.setVisible(not run.rounds)
        self.race_bar.show_clock(lane_ms(run))
        running = f"Lane {len(self._originals)} of {len(self.lanes)} is running. {HOW_IT_RUNS}"
        self.race_bar.tell(running if run.rounds and not run.finished else "")
        if run.finished:
            remember_in_background(run)

    def _update(self) -> None:
        idle, view = not self.feed.is_busy, self._preferences.now.view
        self.examples_button.setEnabled(idle)
        self.add_button.setEnabled(not self.is_busy and len(self.lanes) < MAX_LANES)
        self.race_button.setVisible(not self.is_busy and bool(self._originals))
        self.run_button.setText("Stop" if self.is_busy else "Run")
        with_icon(self.run_button, "square" if self.is_busy else "play")
        if idle:
            self.progress.hide()
        runs = sorted(self._originals, key=lambda run: len(run.started.guess_ms))
        drafted = runs[-1] if runs and view.colouring == "drafter" else None
        self._legend.show_run(drafted, view.colouring, is_formatted=view.is_formatted)
        self._legend.setVisible(view.is_coloured and bool(runs))
        for number, lane in enumerate(self.lanes, 1):
            lane.name.setText(f"Lane {number}")
            lane.remove_button.setEnabled(not self.is_busy and len(self.lanes) > 1)
            lane.transcript.set_view(view)
        if self.player.is_playing:
            self.race_bar.tell("Replaying each lane at its recorded pace, from its first token.")
        elif idle:
            self._show_result()
        self.content_changed.emit()

    def _show_result(self) -> None:
        """Of the lanes that have run. They come first, since a new lane is added at the end."""
        runs = [lane.run for lane in self.lanes if lane.run]
        self.race_bar.show_clock(max(map(lane_ms, runs), default=0))
        if not runs:
            watch = NextStep("Watch a recorded race", partial(self.race_recording, "edit"), "play")
            self.race_bar.tell(f"Give each lane a prompt, and press Run. {HOW_IT_RUNS}", watch)
            return
        result = race_result(runs)
        self.race_bar.tell(result.text, self._step_after(result, runs))
        for place, lane in enumerate(self.lanes):
            lane.show_time(has_won=place == result.first)

    def _step_after(self, result: RaceResult, runs: list[Run]) -> NextStep | None:
        """None for a stopped replay, whose next step is the button that races again."""
        if result.fastest is None:
            is_replay = runs[0] in self._copies
            return None if is_replay else NextStep("Run again", self._run_or_stop, "play")
        lane, name = self.lanes[result.fastest], f"lane {result.fastest + 1}"
        target = Path(self._preferences.now.target or "").name
        has_same_target = runs[result.fastest].started.engine.target.file == target
        if result.is_better_setup and lane.ran_with and has_same_target:
            adopt = partial(self._adopt, lane.ran_with)
            return NextStep(f"Chat with {name}'s set-up", adopt, "message-square")
        return NextStep(f"Step through {name}", lane.inspect_wanted.emit, "scan-search")

    def _adopt(self, configuration: Configuration) -> None:
        preferences = self._preferences
        if (
            uses_draft_file(configuration.speculation)
            and configuration.draft != preferences.now.draft
        ):
            preferences.choose_draft(configuration.draft)
        preferences.update_settings(
            speculation=configuration.speculation, draft_tokens=configuration.draft_tokens
        )
        self.state.navigation.page_wanted.emit("Chat")


def _images_of(run: Run) -> list[Image]:
    """They go before the text, which may be changed."""
    return [replace(image, at=0) for image in images_in(run.request.messages[-1:])]


def _recording(name: str) -> Run:
    return open_session(recording_path(name)).turns[-1]
