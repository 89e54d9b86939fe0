"""Under a model's badges: the projector by which it sees, or how to get the one that it lacks."""

from pathlib import Path

from PySide6.QtWidgets import QWidget

from ....models.downloads import DownloadRequest
from ....models.inspection import InspectedModel
from ....models.sight import missing_projector
from ....system.units import format_bytes
from ...state.downloads import DownloadQueue
from ...widgets.basics import button, column, plain_tip
from ...widgets.icons import with_icon
from .summary import wrapping_label


class ProjectorNote(QWidget):
    def __init__(self, downloads: DownloadQueue) -> None:
        super().__init__()
        self._downloads = downloads
        self._wanted: DownloadRequest | None = None
        self.text = wrapping_label("small")
        self.get_button = with_icon(button("Download its projector", self._get), "download")
        self.setLayout(column(self.text, self.get_button, spacing=6))
        self.hide()

    def describe(self, target: InspectedModel) -> None:
        model, text, self._wanted = target.profile, "", None
        size = format_bytes(model.projector_bytes)
        if target.projector:
            text = f"It sees through {Path(target.projector).name} ({size})."
        elif model.can_see:
            text = f"The download includes its projector ({size}), by which it sees."
        elif model.is_made_to_see and target.repository:
            text = "This repository has no projector for it, so it would not see images."
        elif model.is_made_to_see:
            blindness = missing_projector(Path(target.file), target.name)
            text, self._wanted = blindness.sentence, blindness.wanted
        self.text.setText(text)
        self.text.setToolTip(plain_tip(target.projector or ""))
        self.get_button.setVisible(self._wanted is not None)
        self.setVisible(bool(text))

    def _get(self) -> None:
        if self._wanted:
            self._downloads.add(self._wanted)
