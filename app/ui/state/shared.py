"""The state that all pages share."""

from PySide6.QtCore import QObject

from ...client.service import EngineClient
from .conversation import Conversation
from .engine import EngineStatus
from .library import LiveLibrary
from .preferences import LivePreferences
from .theme import Theme


class WindowState(QObject):
    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.preferences = LivePreferences(self)
        self.theme, self.library = Theme(self.preferences.now.theme, self), LiveLibrary(self)
        self.client = EngineClient()
        self.engine = EngineStatus(self.client, self)
        self.conversation = Conversation(self.client, self)
        self.preferences.changed.connect(lambda: self.theme.choose(self.preferences.now.theme))
