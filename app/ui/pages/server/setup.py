"""The Server page's left side: what to give a client, and the server's settings."""

from pathlib import Path

from PySide6.QtGui import QFont
from PySide6.QtWidgets import (
    QApplication,
    QCheckBox,
    QFormLayout,
    QLineEdit,
    QPlainTextEdit,
    QWidget,
)

from ....gguf.model_file import model_name
from ....protocol.requests import well_formed
from ....protocol.settings import DEFAULT_CONTEXT, Setting
from ....server.clients import CLIENTS, Endpoint
from ....server.settings import DEFAULT_HOST
from ....system.units import counted, format_bytes
from ...state.shared import WindowState
from ...widgets.basics import (
    STRETCH,
    button,
    choice,
    column,
    confirm,
    fixed_family,
    label,
    row,
    scrolling,
)
from ...widgets.fields import NumberField

PORT = Setting("Port", "0 takes a free one.", least=0, most=65535)
CAP = Setting("Most stored, in MB", "Beyond this, the oldest are deleted.", least=1, most=1_000_000)
HIDDEN_KEY = "••••••••"
LOCKED = "Stop the server to change these."


class ClientSettings(QWidget):
    def __init__(self, state: WindowState) -> None:
        super().__init__()
        self._server, self._preferences = state.server, state.preferences
        self.clients = choice("Client", CLIENTS, least_characters=8)
        self.copy_button = button("Copy", self._copy, tip="With the key, if there is one")
        self.text = QPlainTextEdit(readOnly=True, tabChangesFocus=True)
        self.text.setAccessibleName("The client's settings")
        self.text.setFont(QFont(fixed_family(), self.font().pointSize() - 1))
        self.text.setLineWrapMode(QPlainTextEdit.LineWrapMode.NoWrap)
        self._place = label(role="muted", wordWrap=True)
        top = row((self.clients, 1), self.copy_button)
        self.setLayout(column(top, self._place, (self.text, 1), margin=(0, 10, 0, 0)))
        self.clients.currentIndexChanged.connect(self._show)
        for signal in (state.server.changed, state.preferences.changed):
            signal.connect(self._show)
        self._show()

    def _text_with(self, key: str) -> str:
        now = self._preferences.now
        model = well_formed(model_name(Path(now.target))) if now.target else "draftscope"
        to = Endpoint(self._server.address, model, key, now.placement.context or DEFAULT_CONTEXT)
        return CLIENTS[self.clients.currentText()].text(to)

    def _show(self) -> None:
        self._place.setText(CLIENTS[self.clients.currentText()].place)
        self.text.setPlainText(self._text_with(self._server.settings.key and HIDDEN_KEY))

    def _copy(self) -> None:
        QApplication.clipboard().setText(self._text_with(self._server.settings.key))


class ServerForm(QWidget):
    def __init__(self, state: WindowState) -> None:
        super().__init__()
        self._server, settings = state.server, state.server.settings
        self.host = QLineEdit(settings.host, placeholderText=DEFAULT_HOST, accessibleName="Host")
        self.host.setToolTip("0.0.0.0 opens it to other machines, and needs a key.")
        self.port, self.cap = (
            NumberField(PORT, settings.port),
            NumberField(CAP, settings.store_megabytes),
        )
        self.key = QLineEdit(settings.key, placeholderText="None", accessibleName="API key")
        self.key.setEchoMode(QLineEdit.EchoMode.PasswordEchoOnEdit)
        self.allowed = QLineEdit(" ".join(settings.allowed), accessibleName="Also allow")
        self.allowed.setPlaceholderText("Names and origins")
        self.allowed.setToolTip("Such as host.docker.internal or https://example.com")
        self.store = QCheckBox("Store requests on disk", checked=settings.store)
        self.store.setToolTip("Tune and Evaluate can then use them as a workload.")
        self.held, self._locked = label(role="muted"), label(LOCKED, "small")
        self.delete_button = button("Delete…", self._ask_to_delete, "chip")
        self._access = {"Host": self.host, "Port": self.port, "API key": self.key}
        self._access["Also allow"] = self.allowed
        form = QFormLayout(verticalSpacing=6)
        for name, field in self._access.items():
            form.addRow(name, field)
        storage = row(label(CAP.label), self.cap), row((self.held, 1), self.delete_button)
        parts = column(form, self._locked, self.store, *storage, STRETCH, margin=(0, 10, 0, 0))
        self.setLayout(column(scrolling(parts)))
        for line in (*self._access.values(), self.cap):
            line.editingFinished.connect(self.apply)
        self.store.toggled.connect(self.apply)
        for signal in (state.server.changed, state.server.advanced):
            signal.connect(self._show)
        self._show()

    def apply(self) -> None:
        self._server.update(
            host=well_formed(self.host.text()).strip().strip("[]") or DEFAULT_HOST,
            port=self.port.value(),
            key=well_formed(self.key.text()).strip(),
            allowed=tuple(well_formed(self.allowed.text()).replace(",", " ").split()),
            store=self.store.isChecked(),
            store_megabytes=self.cap.value(),
        )

    def _show(self) -> None:
        for field in self._access.values():
            field.setEnabled(not self._server.is_on)
        self._locked.setVisible(self._server.is_on)
        count, size = self._server.store.held
        self.held.setText(f"{count:,} stored, {format_bytes(size)}" if count else "None stored")
        self.delete_button.setEnabled(count > 0)

    def _ask_to_delete(self) -> None:
        requests = counted(self._server.store.held[0], "stored request")
        confirm(self, f"Delete {requests}? Your own chats stay.", self._delete)

    def _delete(self) -> None:
        self._server.store.clear()
        self._show()
