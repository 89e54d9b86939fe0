"""Switches the server on and off, and shows what it is asked."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QApplication

from ....runs.session import Session
from ...state.shared import WindowState
from ...transcript.picture import picture_of
from ...widgets.basics import button, column, framed, label, row, set_tone, tabbed
from ...widgets.exports import exportable_session
from ...widgets.page import FORM_WIDTH, NO_TARGET, Exportable, Page
from .models import ServedModelsForm
from .requests import RequestsView
from .setup import ClientSettings, ServerForm, StorageForm

PURPOSE = "For editors and coding agents."


class ServerPage(Page):
    """Esc leaves the server running, since other programs depend on it."""

    def __init__(self, state: WindowState) -> None:
        super().__init__(state)
        self._server = state.server
        self.switch = button("Start", self._toggle, "primary")
        self.switch.setMinimumWidth(80)
        self.status, self.address = label(), label(minimumWidth=1)
        self.address.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.copy_button = button("Copy", self._copy_address, "chip", "Copy the address")
        self.clients, self.form = ClientSettings(state), ServerForm(state)
        self.storage, self.requests = StorageForm(state), RequestsView(state)
        tabs = {"Connect": self.clients, "Settings": self.form, "Storage": self.storage}
        self.tabs = tabbed("Server set-up", tabs)
        self.models = ServedModelsForm(state)
        self.models.rows.insertRow(0, "Address", row((self.address, 1), self.copy_button))
        heading = row(label("Server", "figure"), (self.status, 1), self.switch)
        parts = heading, label(PURPOSE, "muted", wordWrap=True), self.models, (self.tabs, 1)
        left = framed(column(*parts, margin=14))
        left.setFixedWidth(FORM_WIDTH)
        self.setLayout(column(self.notice, (row(left, (self.requests, 1)), 1), margin=10))
        self.requests.chosen.connect(self.content_changed)
        state.server.changed.connect(self._show_state)
        self._show_state()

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
            self.notice.tell(NO_TARGET)

    def _show_state(self) -> None:
        server = self._server
        self.status.setText(server.status)
        set_tone(self.status, "good" if server.is_ready else "")
        self.switch.setText("Stop" if server.is_on else "Start")
        self.switch.setEnabled(not server.is_stopping)
        self.address.setText(f"{server.address}/v1")
        if server.target:
            self.notice.withdraw(NO_TARGET)

    def _copy_address(self) -> None:
        QApplication.clipboard().setText(self.address.text())
