"""One column of the comparison: what to run, and how it went."""

from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFrame, QPlainTextEdit

from ....experiments.configuration import Configuration
from ....gguf.model_file import model_name
from ....protocol.requests import well_formed
from ....protocol.settings import SETTINGS
from ....runs.analysis import explain
from ....runs.run import Run
from ....runs.wording import provenance
from ...inspector.speed_panel import SpeedSummary
from ...state.theme import Theme
from ...transcript.view import Transcript
from ...widgets.basics import button, choice, column, label, plain_tip, row, select
from ...widgets.fields import NumberField
from ...widgets.pickers import ModelPicker


class Lane(QFrame):
    removed = Signal()

    def __init__(self, prompt: str, configuration: Configuration, theme: Theme) -> None:
        super().__init__(objectName="card")
        self._draft = configuration.draft
        self._drafts: dict[str, str] = {}
        self.run: Run | None = None
        self.prompt = QPlainTextEdit(prompt, placeholderText="Prompt", tabChangesFocus=True)
        self.prompt.setAccessibleName("Prompt")
        self.prompt.setFixedHeight(2 * self.fontMetrics().lineSpacing() + 24)
        self.draft = ModelPicker("draft", "No draft model")
        self.drafters = choice("Drafters", dict(SETTINGS["speculation"].setting.choices))
        select(self.drafters, configuration.speculation)
        self.length = NumberField(SETTINGS["draft_tokens"].setting, configuration.draft_tokens)
        self.length.setPlaceholderText("K: auto")
        self.length.setFixedWidth(66)
        self.recorded = label(role="muted", minimumWidth=1, visible=False)
        self.verdict = SpeedSummary("Not run yet.")
        self.transcript = Transcript(theme, framed=False)
        self.explanation = label(role="muted", wordWrap=True)
        remove = button("✕", self.removed.emit, "small", "Remove this lane")
        settings = row((self.draft, 1), self.drafters, self.length, (self.recorded, 1), spacing=6)
        parts = (row((self.prompt, 1), remove, spacing=2), settings, self.verdict)
        self.setLayout(column(*parts, (self.transcript, 1), self.explanation, margin=12))
        self.draft.picked.connect(self._pick)

    @property
    def text(self) -> str:
        return well_formed(self.prompt.toPlainText())

    @property
    def configuration(self) -> Configuration:
        speculation, length = self.drafters.currentData(), self.length.value()
        return Configuration(draft=self._draft, speculation=speculation, draft_tokens=length)

    def show_source(self, recording: Run | None) -> None:
        """A recording names its own models, in place of the settings."""
        for widget in (self.draft, self.drafters, self.length):
            widget.setVisible(recording is None)
        self.recorded.setVisible(recording is not None)
        if recording:
            file = recording.started.engine.target.file
            self.recorded.setText(f"A recording of {model_name(Path(file))}")
            facts = (f"{name}: {value}" for name, value in provenance(recording).items())
            self.recorded.setToolTip(plain_tip("\n".join(facts)))

    def show_run(self, run: Run | None) -> None:
        if run is not self.run:
            self.run = run
            self.transcript.show_runs([run] if run else [])
        self.transcript.refresh()
        self.verdict.show_run(run)
        self.explanation.setText(explain(run) if run and run.finished else "")

    def offer_drafts(self, names: dict[str, str]) -> None:
        self._drafts = names
        self.draft.offer(names, self._draft)

    def _pick(self, path: str | None) -> None:
        self._draft = path
        self.offer_drafts(self._drafts)
