"""Takes the README's screenshots from a real run of the starter pair. Needs a display.

python -m tests.benchmarks.screenshots FOLDER
"""

import sys
from pathlib import Path

from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from app.services.launch import Launch
from app.ui.application import style
from app.ui.window import Window


def wait_until_idle(window):
    while window.conversation.is_busy:
        QTest.qWait(200)


def main(folder):
    application = QApplication([])
    style(application)
    window = Window(Launch())
    window.resize(1280, 720)
    window.show()
    window.chat.drawer.fields["temperature"].setValue(0)
    window.chat.examples.buttons["Code"].click()
    wait_until_idle(window)
    window.chat.panel.compare_button.click()
    wait_until_idle(window)
    for theme in ("Dark", "Light"):
        window.chat.drawer.fields["theme"].setCurrentText(theme)
        QTest.qWait(1000)
        window.grab().save(str(folder / f"window-{theme.lower()}.png"))
    window.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
