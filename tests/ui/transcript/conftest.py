import pytest

from app.ui.state.theme import Theme
from app.ui.transcript.view import Transcript


@pytest.fixture
def theme(qapp):
    yield (theme := Theme("light", None))
    theme.choose("light")


@pytest.fixture
def transcript(qtbot, theme):
    qtbot.addWidget(view := Transcript(theme))
    view.resize(700, 600)
    view.show()
    return view
