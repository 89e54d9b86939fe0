"""A row for each unfinished download."""

from PySide6.QtWidgets import QFrame, QWidget

from ....protocol.events import Progress
from ...state.downloads import Download, DownloadQueue
from ...widgets.basics import ProgressView, button, column, label, row, scrolling, set_tone

TALLEST = 150
STATES = {"waiting": "waiting", "running": "starting", "paused": "paused", "failed": "failed"}


class DownloadRow(QWidget):
    def __init__(self, queue: DownloadQueue, download: Download) -> None:
        super().__init__()
        self._queue, self._download = queue, download
        self.progress, self.problem = ProgressView(), label(wrap=True)
        set_tone(self.problem, "warning")
        self.pause_button = button("", self._pause_or_resume)
        self.pause_button.setMinimumWidth(84)
        self.cancel_button = button(
            "Cancel", lambda: queue.cancel(download), tip="Deletes what has arrived."
        )
        self.setLayout(
            row(
                (column(self.progress, self.problem, spacing=2), 1),
                self.pause_button,
                self.cancel_button,
            )
        )

    def refresh(self) -> None:
        download = self._download
        self.progress.show_progress(
            download.progress or Progress(""), moving=download.state == "running"
        )
        if download.state != "running" or not download.progress:
            self.progress.stage.setText(f"{download.wanted.name}: {STATES[download.state]}")
        self.problem.setText(download.problem)
        self.problem.setVisible(download.state == "failed")
        self.pause_button.setText(
            {"paused": "Resume", "failed": "Retry"}.get(download.state, "Pause")
        )

    def _pause_or_resume(self) -> None:
        stopped = self._download.state in ("paused", "failed")
        (self._queue.resume if stopped else self._queue.pause)(self._download)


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
