"""The suggested models, each with its best known draft. They need no network until a click."""

from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QFrame, QWidget

from ....client.doctor import free_memory
from ....gguf.memory import FreeMemory
from ....gguf.names import quantisation_in
from ....models.automatic import AUTO, STILL_GUESSES
from ....models.catalogue import CatalogueEntry, CatalogueModel, DraftKind, suggested_entries
from ....models.downloads import catalogue_request, converted_path
from ....models.traits import VISION
from ....system.units import format_bytes
from ...state.shared import WindowState
from ...state.task import Task
from ...widgets.basics import STRETCH, column, label, row, scrolling
from ...widgets.cards import Badge, Card
from ...widgets.guidance import NextStep, link
from ...widgets.model_cards import fit_badge, trait_badges
from ...widgets.table import CardTable
from .summary import ModelSummary, wrapping_label

DRAFT_KINDS: dict[DraftKind, str] = {
    "relative": "{draft}, a small model of the same family, guesses for it.",
    "head": "{draft} is a small extra part that was trained to guess for it.",
    "built-in head": "Its file includes a head that guesses for it, so it needs no draft model.",
    "translated": "{draft}, a small model of another family, guesses for it.",
    "lookup": f"No draft model is known to help it. {STILL_GUESSES}",
}
DOWNLOADED = Badge("Downloaded", "check", "It is on this computer.", "good")
ESTIMATES = "The starter pair, then smallest first. Sizes and fit are estimates, made offline."


def _abilities(entry: CatalogueEntry) -> list[Badge]:
    return trait_badges([VISION] if entry.target.can_see else [])


class CatalogueTab(QWidget):
    chosen = Signal(object)  # a CatalogueEntry, a Reference to look up, or None
    pair_wanted = Signal(object, object)  # paths or DownloadRequests; the draft also AUTO

    def __init__(self, state: WindowState) -> None:
        super().__init__()
        self._state = state
        self._free: FreeMemory | None = None
        self._survey = Task(self, succeeded=self._show_fit)
        self.table = CardTable("Suggested models", self._card)
        self.table.fill(suggested_entries(), "")
        self.setLayout(column((self.table, 1), label(ESTIMATES, "small", wordWrap=True)))
        self.summary = ModelSummary(self._get_pair)
        self.note, self.draft = wrapping_label(), wrapping_label()
        self.memory = wrapping_label("muted")
        tip = "Asks the Hub for its files, and reads their headers."
        self.check_button = link(NextStep("Other sizes and drafts", self._look_up, "search", tip))
        drafting = column(label("Draft model", "section"), self.draft, spacing=4)
        parts = self.summary, self.note, drafting, self.memory, row(self.check_button, STRETCH)
        self.panel = QFrame()  # the page shows it beside the tabs
        self.panel.setLayout(column(scrolling(column(*parts, STRETCH, spacing=12, margin=14))))
        self.table.chosen.connect(self._show_choice)
        state.library.changed.connect(self._describe)

    @property
    def current(self) -> CatalogueEntry | None:
        return self.table.current

    def showEvent(self, event: QShowEvent) -> None:
        self._survey.start(free_memory)
        if self.current is None:
            self.table.choose(0)

    def _show_fit(self, free: FreeMemory) -> None:
        self._free = free
        self._describe()

    def _path_of(self, model: CatalogueModel) -> str | None:
        """Where it is, if it was downloaded."""
        folder = catalogue_request(model).folder
        for entry in self._state.library.entries:
            if model.checkpoint and entry.usable and Path(entry.path) == converted_path(model):
                return entry.path
            if entry.profile and Path(entry.path).is_relative_to(folder):
                if model.file:  # a head can share its target's repository and quantisation
                    is_it = Path(entry.path) == folder / model.file
                else:
                    is_it = (
                        entry.usable
                        and quantisation_in(Path(entry.path).name) == model.quantisation
                    )
                if is_it:
                    return entry.path
        return None

    def _fit(self, entry: CatalogueEntry) -> list[Badge]:
        context = self._state.preferences.now.placement.context
        return [fit_badge(self._free, entry.needed_bytes(context))] if self._free else []

    def _card(self, entry: CatalogueEntry) -> Card:
        return Card(
            title=entry.target.name,
            detail=entry.note,
            corner=format_bytes(entry.size_bytes),
            marks=[DOWNLOADED] if self._path_of(entry.target) else [],
            badges=[*_abilities(entry), *self._fit(entry)],
            tip=entry.note,
        )

    def _describe(self) -> None:
        self.table.refresh()
        if (entry := self.current) is None:
            return
        target, fit = entry.target, self._fit(entry)
        missing = [model for model in entry.models if not self._path_of(model)]
        facts = f"{target.quantisation}, from {target.repository}"
        self.summary.show_model(target.name, facts, [*_abilities(entry), *fit])
        self.summary.offer_chat(sum(model.size_bytes for model in missing))
        self.note.setText(entry.note)
        sentence = DRAFT_KINDS[entry.kind]
        if draft := entry.draft:
            sentence = sentence.format(draft=f"{draft.name} ({format_bytes(1e9 * draft.size_gb)})")
        if draft in missing:
            sentence += " It comes with the download."
        self.draft.setText(sentence)
        self.memory.setText(fit[0].tip if fit else "")

    def _show_choice(self, entry: CatalogueEntry | None) -> None:
        self._describe()
        self.chosen.emit(entry)

    def _look_up(self) -> None:
        self.chosen.emit(self.table.current.target.reference)

    def _get_pair(self) -> None:
        models = self.table.current.models
        target, *drafts = (self._path_of(model) or catalogue_request(model) for model in models)
        self.pair_wanted.emit(target, drafts[0] if drafts else AUTO)
