"""The state that all pages share."""

from PySide6.QtCore import QObject, Qt, Signal

from ...client.service import EngineClient
from ...protocol.errors import LOG, DraftscopeError, listen_for_warnings
from .automatic import AutomaticDraft
from .chat_settings import ChatSettings
from .conversation import Conversation
from .desk import LiveDesk
from .downloads import DownloadQueue
from .engine import EngineStatus
from .library import LiveLibrary
from .navigation import Navigation
from .preferences import LivePreferences
from .server import LiveServer
from .theme import Theme


class Warnings(QObject):
    """Carries each `warn`, from any thread, to the window once it is up."""

    raised = Signal(object)  # a DraftscopeError
    _logged = Signal(str)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._logged.connect(self._raise, Qt.ConnectionType.QueuedConnection)
        self._handler = listen_for_warnings(self._logged.emit)

    def close(self) -> None:
        LOG.removeHandler(self._handler)

    def _raise(self, message: str) -> None:
        self.raised.emit(DraftscopeError(message))


class WindowState(QObject):
    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.warnings, self.navigation = Warnings(self), Navigation(self)
        self.preferences = LivePreferences(self)
        self.theme, self.library = Theme(self.preferences.now.theme, self), LiveLibrary(self)
        self.desk, self.client = LiveDesk(self), EngineClient(has_chat=True)
        self.engine = EngineStatus(self.client, self)
        self.conversation = Conversation(self.client, self)
        self.server = LiveServer(self.client, self.preferences, self)
        self.chat_settings = ChatSettings(self.preferences, self.conversation)
        self.downloads = DownloadQueue(self)
        self.downloads.finished.connect(self.library.refresh)
        self.automatic = AutomaticDraft(
            self.preferences, self.library, self.conversation, self.downloads
        )
        self.preferences.changed.connect(lambda: self.theme.choose(self.preferences.now.theme))
        self._target = self.preferences.now.target
        self.preferences.changed.connect(self._free_unwanted_target)

    def _free_unwanted_target(self) -> None:
        """Choosing no target frees the memory, unless the server is using the engine."""
        before, self._target = self._target, self.preferences.now.target
        if before and not self._target and not self.server.is_on:
            self.engine.eject()
