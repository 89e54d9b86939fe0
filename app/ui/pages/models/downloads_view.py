"""A row for each unfinished download."""

from functools import partial

from PySide6.QtWidgets import QFrame, QWidget

from ....protocol.events import Progress
from ...state.downloads import Download, DownloadQueue
from ...widgets.basics import ProgressView, button, column, label, row, scrolling, show_text
from ...widgets.icons import icon_button, with_icon

TALLEST = 150
CANCEL_TIP = "Cancel, and delete what has arrived"
RESUME_LABELS = {"paused": "Resume", "failed": "Retry"}


class DownloadRow(QWidget):
    def __init__(self, queue: DownloadQueue, download: Download) -> None:
        super().__init__()
        self._queue, self._download = queue, download
        self.progress, self.problem = ProgressView(), label(tone="warning", wordWrap=True)
        self.pause_button = button("", self._pause_or_resume, "flat")
        self.cancel_button = icon_button("x", partial(queue.cancel, download), CANCEL_TIP)
        status = column(self.progress, self.problem, spacing=2)
        self.setLayout(row((status, 1), self.pause_button, self.cancel_button, spacing=4))

    def refresh(self) -> None:
        download, state = self._download, self._download.state
        self.progress.show_progress(download.progress or Progress(""), moving=state == "running")
        if state != "running" or not download.progress:
            shown = "starting" if state == "running" else state
            self.progress.stage.setText(f"{download.wanted.name}: {shown}")
        show_text(self.problem, download.problem if state == "failed" else "")
        self.pause_button.setText(RESUME_LABELS.get(state, "Pause"))
        with_icon(self.pause_button, "play" if state in RESUME_LABELS else "pause")

    def _pause_or_resume(self) -> None:
        if self._download.state in RESUME_LABELS:
            self._queue.resume(self._download)
        else:
            self._queue.pause(self._download)


class DownloadsView(QFrame):
    def __init__(self, queue: DownloadQueue) -> None:
        super().__init__(objectName="card")
        self._queue = queue
        self.rows: dict[Download, DownloadRow] = {}
        self._list = column(margin=10)
        self.setLayout(column(scrolling(self._list), margin=2))
        queue.changed.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        for gone in self.rows.keys() - set(self._queue.downloads):
            view = self.rows.pop(gone)
            view.hide()
            view.deleteLater()
        for download in self._queue.downloads:
            if download not in self.rows:
                self.rows[download] = DownloadRow(self._queue, download)
                self._list.addWidget(self.rows[download])
            self.rows[download].refresh()
        heights = [view.sizeHint().height() + self._list.spacing() for view in self.rows.values()]
        self.setFixedHeight(min(TALLEST, sum(heights) + 20))
        self.setVisible(bool(self.rows))
