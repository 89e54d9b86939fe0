"""Starts Qt and shows the window."""

import gc
import signal
import sys

from PySide6.QtCore import QObject, QTimer
from PySide6.QtWidgets import QApplication

from ...protocol.errors import CancelledError
from .window import Launch, Window

FONT_POINTS = 10
SETTLED_MS = 800
COLLECT_INTERVAL_MS = 250


def collect_on_this_thread(parent: QObject | None) -> QTimer:
    """Python collects cycles on whichever thread allocates. A worker that so frees a Qt object
    waits for the GIL inside Qt's lock, while the window's thread waits for that lock with the GIL.
    """

    def collect() -> None:
        counts = zip(gc.get_count(), gc.get_threshold(), strict=True)
        if due := [age for age, (count, most) in enumerate(counts) if count > most]:
            gc.collect(due[-1])

    gc.disable()
    timer = QTimer(parent, interval=COLLECT_INTERVAL_MS, timeout=collect)
    timer.start()
    return timer


def configure(application: QApplication) -> None:
    application.setStyle("Fusion")
    font = application.font()
    font.setPointSize(max(FONT_POINTS, font.pointSize()))
    application.setFont(font)
    collect_on_this_thread(application)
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

    # Python handles these on the next timer tick, and EngineStatus ticks every second.
    signal.signal(signal.SIGINT, close)
    signal.signal(signal.SIGTERM, close)
    sys.exit(application.exec())
