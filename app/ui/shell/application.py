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
    """Runs the garbage collector from a timer on the UI thread, to avoid a deadlock.

    Python collects on whichever thread allocates. A worker that frees a Qt object that way holds
    Qt's lock and waits for the GIL, while the UI thread holds the GIL and waits for Qt's lock.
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
    # Without this, each full collection walks every imported object, which outlasts a frame.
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
