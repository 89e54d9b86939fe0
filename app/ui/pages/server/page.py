"""Switches the server on and off, and shows what it is asked."""

from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtGui import QFont, QImage

from ....runs.session import Session
from ...state.shared import WindowState
from ...transcript.picture import picture_of
from ...widgets.basics import button, column, fixed_family, framed, label, row, set_tone, tabbed
from ...widgets.copying import CopyButton
from ...widgets.exports import exportable_session
from ...widgets.guidance import page_heading
from ...widgets.icons import with_icon
from ...widgets.page import NO_TARGET, PAGE_MARGIN, Exportable, Page
from .models import ServedModelsForm
from .requests import RequestsView
from .setup import ClientSettings, ServerForm, StorageForm

PURPOSE = (
    "Lets editors, coding agents and scripts use your models, as they use OpenAI's or Anthropic's."
)
SET_UP_WIDTH, SWITCH_WIDTH, WIDEST_ADDRESS = 300, 96, 320


class ServerPage(Page):
    """Esc leaves the server running, since other programs depend on it."""

    def __init__(self, state: WindowState) -> None:
        super().__init__(state)
        self._server = server = state.server
        self.switch = button("Start", self._toggle)
        self.switch.setMinimumWidth(SWITCH_WIDTH)
        self.status = label(objectName="server-status")
        self.address = label(
            objectName="server-address", minimumWidth=1, maximumWidth=WIDEST_ADDRESS
        )
        self.address.setFont(QFont(fixed_family(), self.font().pointSize()))
        self.address.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.copy_button = CopyButton(self.address.text, "Copy the address")
        self.clients, self.form = ClientSettings(state), ServerForm(state)
        self.storage, self.requests = StorageForm(state), RequestsView(state)
        tabs = {"Connect": self.clients, "Network": self.form, "Storage": self.storage}
        self.tabs, self.models = tabbed("Server set-up", tabs), ServedModelsForm(state)
        parts = row(self.status, self.address, self.copy_button, spacing=8, margin=(6, 1, 2, 1))
        heading = page_heading("Server", PURPOSE, framed(parts), self.switch)
        left = framed(column(self.models, (self.tabs, 1)), "bare")
        left.setFixedWidth(SET_UP_WIDTH)
        body = row(left, (self.requests, 1), spacing=16)
        self.setLayout(column(heading, self.notice, (body, 1), spacing=12, margin=PAGE_MARGIN))
        self.requests.chosen.connect(self.content_changed)
        server.changed.connect(self._show_state)
        if server.problem:  # from before this page was first opened
            self.notice.tell(server.problem)
        self._show_state()
        server.recall()

    @property
    def can_export(self) -> bool:
        return self.requests.run is not None

    def exportable(self) -> Exportable:
        assert self.requests.run
        return exportable_session(Session.of([self.requests.run]), "request")

    def picture(self) -> QImage | None:
        run, state = self.requests.run, self.state
        return picture_of([run], state.preferences.now.view, state.theme) if run else None

    def _toggle(self) -> None:
        if self._server.is_on or self._server.target:
            self.notice.hide()
            self.form.apply()  # a click on the button takes no focus from a field
            self.storage.apply()
            self.storage.prompt_cache.apply()
            self._server.switch(not self._server.is_on)
        else:
            open_models = partial(self.state.navigation.page_wanted.emit, "Models")
            self.notice.tell(NO_TARGET, {"Open Models": open_models})

    def _show_state(self) -> None:
        server = self._server
        self.status.setText(server.status)
        set_tone(self.status, "good" if server.is_ready else "warning" if server.is_on else "")
        self.switch.setText("Stop" if server.is_on else "Start")
        self.switch.setProperty("role", "" if server.is_on else "primary")
        self.switch.style().polish(self.switch)
        with_icon(self.switch, "circle-stop" if server.is_on else "play")
        self.switch.setEnabled(not server.is_stopping)
        self.address.setText(f"{server.address}/v1")
        set_tone(self.address, "" if server.is_ready else "faint")
        if server.target:
            self.notice.withdraw(NO_TARGET)
