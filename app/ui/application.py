"""Starts Qt and shows the window."""

import gc
import signal
import sys

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication

from ..core.errors import CancelledError
from ..services.launch import Launch
from .window import Window

FONT_POINTS = 10
SETTLED_MS = 800


def configure(application: QApplication) -> None:
    application.setStyle("Fusion")
    font = application.font()
    font.setPointSize(max(FONT_POINTS, font.pointSize()))
    application.setFont(font)
    # Or every full collection walks all that was imported, which takes longer than a frame.
    QTimer.singleShot(SETTLED_MS, gc.freeze)


def run(launch: Launch) -> None:
    application = QApplication(sys.argv[:1], applicationName="Draftscope")
    configure(application)
    window = Window(launch)
    window.show()

    def close(number: int, _frame: object) -> None:
        window.close()
        application.exit(CancelledError.exit_code if number == signal.SIGINT else 0)

    # Python handles these on the next timer tick, and the conversation's health check is one.
    signal.signal(signal.SIGINT, close)
    signal.signal(signal.SIGTERM, close)
    sys.exit(application.exec())
