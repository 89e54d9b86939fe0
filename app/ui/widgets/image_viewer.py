"""A message's images at full size, to look at, copy or save."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import QPoint, QRect, QSize, Qt, QTimer
from PySide6.QtGui import QImage, QKeySequence, QMouseEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QApplication, QDialog, QPushButton, QScrollArea, QWidget

from ...protocol.errors import DraftscopeError
from ...protocol.images import Image
from ...system.writing import Inputs, write_output
from ..state.task import Task
from .basics import Notice, button, column, label, plain_tip, row
from .exporting import ask_and_export
from .icons import icon_button, with_icon
from .page import Exportable
from .thumbnails import REPAINT_MS, THUMBNAILS, described, scaled

SHARE_OF_WINDOW = 0.88
PNG_SIGNATURE = b"\x89PNG"
DAMAGED = "This image's data is damaged or missing."


class ImageCanvas(QWidget):
    """Shows the whole image, but never larger than it is."""

    def __init__(self, image: Image) -> None:
        super().__init__()
        self.image = image
        self._last: tuple[Image, QImage] | None = None  # stretched while another size is made
        self._repaint = QTimer(self, singleShot=True, interval=REPAINT_MS, timeout=self.update)

    @property
    def actual_size(self) -> QSize:
        """A pixel of the image to a pixel of the screen, at which a screenshot is sharpest."""
        return QSize(self.image.width, self.image.height) / self.devicePixelRatioF()

    def paintEvent(self, event: QPaintEvent) -> None:
        size, pixel_size = self.actual_size, QSize(self.image.width, self.image.height)
        if size.width() > self.width() or size.height() > self.height():
            size = size.scaled(self.size(), Qt.AspectRatioMode.KeepAspectRatio)
            pixel_size = size * self.devicePixelRatioF()
        if (pixels := THUMBNAILS.get(self.image, pixel_size)) is None:
            self._repaint.start()
        else:
            self._last = self.image, pixels
        if not self._last or self._last[0] is not self.image:
            return
        margin = (self.size() - size) / 2
        with QPainter(self) as painter:
            if self._last[1].isNull():
                painter.drawText(self.rect(), Qt.AlignmentFlag.AlignCenter, DAMAGED)
            else:
                box = QRect(QPoint(margin.width(), margin.height()), size)
                painter.drawImage(box, self._last[1])


class ImageViewer(QDialog):
    def __init__(self, parent: QWidget, images: Sequence[Image], place: int = 0) -> None:
        super().__init__(parent.window(), windowTitle="Image")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._images, self._place = images, place
        self.canvas, self.notice = ImageCanvas(images[place]), Notice()
        self.caption, self.outcome = label(role="strong", minimumWidth=1), label(role="muted")
        self.count = label(role="muted")
        self._area = QScrollArea(widgetResizable=True, accessibleName="Image")
        self._area.setWidget(self.canvas)
        self.task = Task(self, succeeded=self._finish, failed=self._fail)
        earlier = icon_button("chevron-left", partial(self.step, -1), "The image before (Left)")
        later = icon_button("chevron-right", partial(self.step, 1), "The next image (Right)")
        for part in (earlier, self.count, later):
            part.setParent(self)
            part.setVisible(len(images) > 1)
        self.size_button = with_icon(button("Actual size", self._show, tip="Z"), "zoom-in")
        self.size_button.setCheckable(True)
        copy = with_icon(button("Copy", self.copy, tip="Ctrl+C"), "copy")
        save = with_icon(button("Save…", self.save, tip="Ctrl+S"), "download")
        keys = {earlier: "Left", later: "Right", self.size_button: "Z"}
        for control, key in (keys | {copy: "Ctrl+C", save: "Ctrl+S"}).items():
            control.setShortcut(QKeySequence(key))
        paging = row(earlier, self.count, later, spacing=2)
        buttons = self.size_button, copy, save, button("Close", self.accept)
        footer = row(paging, (self.caption, 1), self.outcome, *buttons)
        self.setLayout(column((self._area, 1), self.notice, footer, spacing=10, margin=12))
        for push_button in self.findChildren(QPushButton):
            push_button.setAutoDefault(False)
        self.resize(parent.window().size() * SHARE_OF_WINDOW)
        self._area.setFocus()
        self._show()

    @property
    def image(self) -> Image:
        return self._images[self._place]

    def step(self, places: int) -> None:
        self._place = (self._place + places) % len(self._images)
        self._show()

    def copy(self) -> None:
        image = self.image
        self.task.start(lambda _: scaled(image, image.width, image.height))

    def save(self) -> None:
        ask_and_export(self, _exportable(self.image), (), self.task)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.size_button.click()

    def _show(self) -> None:
        self.canvas.image = self.image
        is_actual = self.size_button.isChecked()
        self.canvas.setMinimumSize(self.canvas.actual_size if is_actual else QSize(0, 0))
        self.canvas.update()
        self.caption.setText(described(self.image))
        self.caption.setToolTip(plain_tip(described(self.image)))
        self.count.setText(f"{self._place + 1} of {len(self._images)}")
        self.outcome.clear()

    def _finish(self, result: QImage | Path) -> None:
        if isinstance(result, QImage):
            QApplication.clipboard().setImage(result)
        self.outcome.setText("Copied" if isinstance(result, QImage) else "Saved")
        self.notice.hide()

    def _fail(self, error: DraftscopeError) -> None:
        self.outcome.clear()
        self.notice.show_error(error)


def copy_image(owner: QWidget, image: Image) -> None:
    """Without a viewer. A damaged image already shows as one, and copies nothing."""
    task = Task(owner, succeeded=QApplication.clipboard().setImage)
    for ended in (task.succeeded, task.failed):
        ended.connect(task.deleteLater)
    task.start(lambda _: scaled(image, image.width, image.height))


def _exportable(image: Image) -> Exportable:
    """The very bytes that the model was given."""

    def write(_suffix: str, path: Path, inputs: Inputs) -> None:
        write_output(path, image.data, inputs)

    is_png = image.data.startswith(PNG_SIGNATURE)
    formats = {"png": "PNG image"} if is_png else {"jpg": "JPEG image", "jpeg": "JPEG image"}
    stem = re.sub(r"\.\w{3,4}$", "", image.name)
    return Exportable(re.sub(r"\W+", "-", stem).strip("-")[:80] or "image", formats, write)
