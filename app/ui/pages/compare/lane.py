"""One column of the comparison: what to run, and how it went."""

from collections.abc import Sequence
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QBoxLayout, QFrame, QProgressBar, QSizePolicy

from ....experiments.configuration import Configuration
from ....gguf.model_file import model_name
from ....protocol.drafters import uses_draft_file
from ....protocol.errors import InputError
from ....protocol.images import Image
from ....protocol.requests import well_formed
from ....protocol.settings import SETTINGS
from ....runs.race import clock_text, has_finished, lane_ms
from ....runs.run import Run
from ....runs.verdict import explain
from ....runs.wording import setup_facts
from ....system.images import MAX_IMAGES
from ...inspector.summary import SpeedSummary
from ...state.shared import WindowState
from ...transcript.view import Transcript
from ...widgets.attachment_reader import Attached, AttachmentReader
from ...widgets.basics import (
    CENTRE,
    choice,
    column,
    framed,
    label,
    plain_tip,
    row,
    select,
    set_tone,
    show_text,
)
from ...widgets.fields import NumberField
from ...widgets.icons import icon_button
from ...widgets.image_tiles import TileStrip
from ...widgets.pasting import AttachingEdit
from ...widgets.pickers import DraftPicker

ONE_LINE_WIDTH = 440  # from here on, the settings fit side by side
NAMED_DRAFTERS_WIDTH = 280
EXPLAINED_HEIGHT = 460
TRACK_STEPS = 1000


class Lane(QFrame):
    removed = Signal()
    inspect_wanted = Signal()
    images_changed = Signal()

    def __init__(self, prompt: str, configuration: Configuration, state: WindowState) -> None:
        super().__init__(objectName="card", minimumWidth=210)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)  # all as wide
        self._draft = configuration.draft
        self._preferences = state.preferences
        self._target = state.preferences.now.target
        self.has_own_draft = False  # otherwise it follows the chat's
        self.run: Run | None = None
        self.ran_with: Configuration | None = None  # what wrote `run`, if this machine has it
        self.name, self.time = label(role="strong"), label(role="strong")
        self.prompt = AttachingEdit(prompt, placeholderText="Prompt", tabChangesFocus=True)
        self.images: tuple[Image, ...] = ()
        self.strip, self.reader = TileStrip(), AttachmentReader(self, self._attach)
        self.prompt.attach_wanted.connect(self.reader.add)
        self.prompt.setAccessibleName("Prompt")
        self.prompt.setFixedHeight(2 * self.fontMetrics().lineSpacing() + 21)
        self.draft = DraftPicker(state, "No draft model")
        self.drafters = choice("Drafters", dict(SETTINGS["speculation"].setting.choices), 3)
        select(self.drafters, configuration.speculation)
        self.drafters.setToolTip(SETTINGS["speculation"].setting.help)
        self.length = NumberField(SETTINGS["draft_tokens"].setting, configuration.draft_tokens)
        self.length.setFixedWidth(54)
        self.length.setPlaceholderText("Auto")
        self.recorded = label(role="small", wordWrap=True, minimumWidth=1, visible=False)
        self.inspect_button = icon_button(
            "scan-search", self.inspect_wanted.emit, "Step through this reply's rounds"
        )
        self.remove_button = icon_button("x", self.removed.emit, "Remove this lane")
        self.track = QProgressBar(objectName="track", maximum=TRACK_STEPS, textVisible=False)
        self.track.setAccessibleName("Progress of the reply")
        self.verdict = SpeedSummary(compact=True)
        self.verdict.setContentsMargins(0, 0, 0, 4)
        self.transcript = Transcript(state.theme, prompts=False, footers=False)
        self.transcript.setMinimumHeight(48)
        self.explanation = label(role="small", wordWrap=True)
        self._waiting = label("Its reply will appear here.", "muted", alignment=CENTRE)
        self._lay_out()
        self.draft.picked.connect(self._pick)
        self.drafters.currentIndexChanged.connect(self._show_whether_drafted)
        self._show_whether_drafted()
        self.show_run(None)

    def _lay_out(self) -> None:
        self._drafters_name = label("Drafters", "small")
        length = label(SETTINGS["draft_tokens"].setting.label, "small"), self.length
        drafting = row(self._drafters_name, (self.drafters, 1), *length, spacing=4)
        self._settings_line = row((self.draft, 1), drafting, spacing=4)
        self._settings = framed(self._settings_line, "bare")
        buttons = row(self.inspect_button, self.remove_button, spacing=0)
        top = row(self.name, (self.time, 1), buttons)
        setup = top, self.strip, self.prompt, self._settings, self.recorded
        reply = self.verdict, (self.transcript, 1), (self._waiting, 1), self.explanation
        track = column(self.track, margin=(0, 4, 0, 0))
        self.setLayout(column(*setup, track, *reply, spacing=4, margin=(10, 3, 8, 8)))

    def resizeEvent(self, event: QResizeEvent) -> None:
        is_wide, directions = self.width() >= ONE_LINE_WIDTH, QBoxLayout.Direction
        self._settings_line.setDirection(
            directions.LeftToRight if is_wide else directions.TopToBottom
        )
        self._drafters_name.setVisible(self.width() >= NAMED_DRAFTERS_WIDTH)
        self._show_explanation()

    @property
    def text(self) -> str:
        return well_formed(self.prompt.toPlainText())

    @property
    def configuration(self) -> Configuration:
        speculation, length = self.drafters.currentData(), self.length.value()
        return Configuration(draft=self._draft, speculation=speculation, draft_tokens=length)

    def set_images(self, images: Sequence[Image]) -> None:
        self.images = tuple(images)
        self.strip.show_images(self.images, self._detach)
        self.images_changed.emit()

    def _attach(self, attached: Attached) -> None:
        """A file's text goes into the prompt, as if it had been pasted."""
        new = (item for item in attached if isinstance(item, Image))
        if len(images := list(dict.fromkeys([*self.images, *new]))) > MAX_IMAGES:
            raise InputError(f"A lane holds at most {MAX_IMAGES} images. Remove some first.")
        self.prompt.insertPlainText("".join(i.text for i in attached if not isinstance(i, Image)))
        self.set_images(images)

    def _detach(self, image: Image) -> None:
        self.set_images([other for other in self.images if other != image])

    def show_source(self, recording: Run | None) -> None:
        """For a recording, shows the models that made it in place of the lane's settings."""
        self._settings.setVisible(recording is None)
        self.recorded.setVisible(recording is not None)
        if recording:
            engine, drafters = recording.started.engine, recording.started.guess_ms
            draft = engine.draft if any(map(uses_draft_file, drafters)) else None
            names = [model_name(Path(model.file)) for model in (engine.target, draft) if model]
            self.recorded.setText(f"Recorded on {' with '.join(names)}")
            facts = (f"{name}: {value}" for name, value in setup_facts(recording).items())
            self.recorded.setToolTip(plain_tip("\n".join(facts)))

    def show_run(self, run: Run | None, length: int | None = None) -> None:
        """`length` is the most tokens that a growing reply can reach."""
        if run is not self.run:
            self.run = run
            self.transcript.show_runs([run] if run else [])
        self.transcript.refresh()
        self.verdict.show_run(run)
        for part in (self.verdict, self.transcript):
            part.setVisible(run is not None)
        self._waiting.setVisible(run is None)
        self.inspect_button.setVisible(bool(run and run.finished and run.tokens))
        share = len(run.tokens) / (length or run.request.options.max_tokens or 1) if run else 0
        self.track.setValue(
            round(TRACK_STEPS * (1 if run and has_finished(run) else min(1, share)))
        )
        self.show_time()
        self._show_explanation()

    def show_time(self, clock_ms: float = 0, *, has_won: bool = False) -> None:
        """Until the reply ends, its time follows the race's clock, where that is ahead."""
        run, text = self.run, ""
        if run:
            text = clock_text(lane_ms(run) if run.finished else max(clock_ms, lane_ms(run)))
        self.time.setText(f"{text}, won" if has_won else text)
        set_tone(self.time, "good" if has_won else "")
        set_tone(self.track, "good" if has_won else "")

    def _show_explanation(self) -> None:
        """A small lane keeps its room for the reply, and explains itself in a tooltip."""
        text = explain(self.run) if self.run and self.run.finished else ""
        has_room = self.width() >= ONE_LINE_WIDTH and self.height() >= EXPLAINED_HEIGHT
        show_text(self.explanation, text if has_room else "")
        self.verdict.setToolTip(plain_tip(text))

    def offer_drafts(self) -> None:
        now = self._preferences.now
        if now.target != self._target:
            self._target, self.has_own_draft = now.target, False
        if not self.has_own_draft:
            self._draft = now.draft
        self.draft.offer_drafts(self._draft)

    def _show_whether_drafted(self) -> None:
        self.draft.setEnabled(uses_draft_file(self.drafters.currentData()))

    def _pick(self, path: str | None) -> None:
        self._draft, self.has_own_draft = path, True
        self.offer_drafts()
