"""Searches Hugging Face's Hub for GGUF models."""

from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QLineEdit, QWidget

from ....models import traits
from ....models.hub.reference import Reference, parse_reference
from ....protocol.errors import DraftscopeError
from ....system.progress import Monitor
from ....system.units import counted, format_parameters
from ...state.task import Task
from ...widgets.basics import button, column, row
from ...widgets.cards import Badge, Card
from ...widgets.guidance import NextStep
from ...widgets.icons import icon
from ...widgets.model_cards import trait_badges
from ...widgets.table import CardTable

if TYPE_CHECKING:
    from ....models.hub.search import Hit

GATED_TIP = "Accept its terms on huggingface.co, then set HF_TOKEN or run `hf auth login`."
GATED = Badge("Needs a login", "lock", GATED_TIP, "warning")
INVITATION = (
    "Type a name, or paste a model's address. You see whether it fits before you download it. "
    "Nothing is sent to huggingface.co until you search."
)


class SearchTab(QWidget):
    chosen = Signal(object)  # a Reference, or None

    def __init__(self) -> None:
        super().__init__()
        self._pasted: Reference | None = None
        self.words = QLineEdit(placeholderText="A model's name, or its address")
        self.words.setAccessibleName("Search the Hub")
        self.words.addAction(icon("search"), QLineEdit.ActionPosition.LeadingPosition)
        self.table = CardTable("Search results", _card, "cloud-download")
        self._popular = NextStep("Show the most downloaded", partial(self.search, ""), "flame")
        self.table.fill([], INVITATION, "Find a model on Hugging Face", [self._popular])
        top = row((self.words, 1), button("Search", self._search), spacing=6)
        self.setLayout(column(top, (self.table, 1), spacing=6))
        self.task = Task(self, succeeded=self._show_hits, failed=self._show_failure)
        self.words.returnPressed.connect(self._search)
        self.table.chosen.connect(lambda: self.chosen.emit(self.current))

    @property
    def current(self) -> Reference | None:
        hit = self.table.current
        return (self._pasted or Reference(hit.id)) if hit else None

    def showEvent(self, event: QShowEvent) -> None:
        if not event.spontaneous():
            self.words.setFocus()

    def search(self, words: str) -> None:
        def work(monitor: Monitor) -> object:
            from ....models.hub.search import search  # slow to import, so off the UI thread

            return search(words, monitor)

        self.words.setText(words)
        self.table.fill([], "Searching…")
        self._pasted = parse_reference(words)
        self.task.start(work)

    def _search(self) -> None:
        self.search(self.words.text())

    def _show_hits(self, hits: list["Hit"]) -> None:
        self.table.fill(hits, "Nothing on the Hub matches. Try fewer words.", "", [self._popular])
        if self._pasted:
            self.table.choose(0)

    def _show_failure(self, error: DraftscopeError) -> None:
        self.table.fill([], str(error), "", [NextStep("Try again", self._search, "refresh-cw")])


def _card(hit: "Hit") -> Card:
    downloads = "" if hit.downloads is None else counted(hit.downloads, "download")
    found = {traits.VISION: hit.sees, traits.REASONING: hit.reasons, traits.TOOLS: hit.calls_tools}
    return Card(
        title=hit.id,
        detail=" · ".join(filter(None, (downloads, hit.licence))),
        corner=format_parameters(hit.parameters) if hit.parameters else "",
        marks=[GATED] if hit.gated else [],
        badges=trait_badges(trait for trait, has_it in found.items() if has_it),
    )
