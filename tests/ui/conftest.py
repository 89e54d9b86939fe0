import gc

import pytest

from app.ui.shell.application import collect_on_this_thread
from app.ui.shell.window import Launch, Window


@pytest.fixture(scope="session", autouse=True)
def collector(qapp):
    """As in the app, where a collection on a worker's thread could deadlock."""
    timer = collect_on_this_thread(qapp)
    yield
    timer.stop()
    gc.enable()


@pytest.fixture
def open_window(qtbot):
    """pytest-qt closes each window, which must end its engine."""

    def open_window(target=None, draft=None, **launch):
        window = Window(Launch(target=target, draft=draft, **launch))
        qtbot.addWidget(window)
        with qtbot.waitActive(window):
            window.show()
            window.activateWindow()
        return window

    return open_window
