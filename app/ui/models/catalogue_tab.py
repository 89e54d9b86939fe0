"""The built-in pairs."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from ...core.units import format_bytes
from ...models.catalogue import Pair, load_catalogue
from ...models.hub.reference import Reference
from ...services.downloads import Wanted
from ..widgets import STRETCH, button, column, label, row
from .table import Table


class CatalogueTab(QWidget):
    chosen = Signal(object)  # a Reference, or None
    pair_wanted = Signal(object, object)

    def __init__(self) -> None:
        super().__init__()
        self.table = Table("Suggested pairs", ("Target", "Draft", "Quant", "Download", "Suits"))
        self.table.fill([(pair, _cells(pair)) for pair in load_catalogue()], "")
        self._note = label(role="muted", wrap=True)
        self.check_button = button(
            "Check fit and drafts", self._look_up, tip="Reads headers from the Hub."
        )
        self.download_button = button("Download this pair", self._download, "primary")
        self.setLayout(
            column(
                (self.table, 1), self._note, row(STRETCH, self.check_button, self.download_button)
            )
        )
        self.table.chosen.connect(self._show_choice)
        self._show_choice(None)

    def _show_choice(self, pair: Pair | None) -> None:
        self.check_button.setEnabled(pair is not None)
        self.download_button.setEnabled(pair is not None)
        self._note.setText(f"{pair.note} From {pair.target.repository}." if pair else "")
        self.chosen.emit(None)

    def _look_up(self) -> None:
        self.chosen.emit(Reference(self.table.current.target.repository))

    def _download(self) -> None:
        pair: Pair = self.table.current
        self.pair_wanted.emit(
            *(
                Wanted(
                    name=model.name, repository=model.repository, quantisation=model.quantisation
                )
                for model in (pair.target, pair.draft)
            )
        )


def _cells(pair: Pair) -> list[str]:
    size = f"about {format_bytes(pair.size_bytes)}"
    return [pair.target.name, pair.draft.name, pair.target.quantisation, size, pair.machine]
