"""What the Server page shows until there is a request: the next step, and the main routes."""

from PySide6.QtGui import QFont
from PySide6.QtWidgets import QApplication, QFormLayout, QFrame

from ....server.clients import CLIENTS, Endpoint
from ...state.shared import WindowState
from ...widgets.basics import STRETCH, column, fixed_family, label, row
from ...widgets.guidance import EmptyView, NextStep

STOPPED = "Start it, and give your editor or agent what Connect shows."
WAITING = "Each one appears here as it comes, with its reply and its speed."
ROUTES = {
    "/v1/chat/completions": "OpenAI's chat",
    "/v1/responses": "OpenAI's Responses",
    "/v1/messages": "Anthropic's Messages",
    "/v1/completions": "Text completion",
    "/infill": "Fill in the middle",
    "/v1/models": "The list of models",
}
COPIED = "Copied. Paste it into a terminal."


class NoRequests(QFrame):
    def __init__(self, state: WindowState) -> None:
        super().__init__(objectName="card")
        self._server = state.server
        self.view = EmptyView("server")
        routes = QFormLayout(horizontalSpacing=20, verticalSpacing=4)
        for route, meaning in ROUTES.items():
            path = label(route, font=QFont(fixed_family(), self.font().pointSize() - 1))
            routes.addRow(path, label(meaning, "small"))
        self.setLayout(
            column(STRETCH, self.view, row(STRETCH, routes, STRETCH), STRETCH, margin=12)
        )
        state.server.changed.connect(self._show)
        self._show()

    def _show(self, message: str = WAITING) -> None:
        if self._server.is_ready:
            test = NextStep("Copy a test request", self._copy_test, "copy", "A curl command")
            self.view.tell(message, "Waiting for the first request", [test])
        elif self._server.is_on:
            self.view.tell(WAITING, "No requests yet")
        else:
            self.view.tell(STOPPED, "The server is stopped")

    def _copy_test(self) -> None:
        server = self._server
        endpoint = Endpoint(server.address, server.defaults().name, server.settings.key, context=0)
        QApplication.clipboard().setText(CLIENTS["curl"].text(endpoint))
        self._show(COPIED)
