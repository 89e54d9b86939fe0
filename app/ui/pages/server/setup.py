"""The Server page's left side: what to give a client, and the server's settings."""

import secrets
from functools import partial

from PySide6.QtGui import QFont
from PySide6.QtWidgets import QCheckBox, QFormLayout, QLineEdit, QPlainTextEdit, QWidget

from ....gguf.memory import context_for
from ....protocol.requests import well_formed
from ....protocol.settings import MAX_PARALLEL, Setting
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
    set_tone,
    show_text,
)
from ...widgets.copying import CopyButton
from ...widgets.fields import NumberField
from ...widgets.guidance import NextStep, link
from ...widgets.icons import icon_button
from ...widgets.prompt_cache import CAP_WIDTH, PromptCacheForm

PORT = Setting("Port", "0 takes any free port.", least=0, most=65535)
PARALLEL = Setting(
    "Replies at once",
    "Further requests wait. The chat's reply is not counted.",
    least=1,
    most=MAX_PARALLEL,
)
CAP = Setting(
    "Limit for requests, MB", "Beyond this, the oldest are deleted.", least=1, most=1_000_000
)
HIDDEN_KEY = "••••••••"
LOCKED = "Stop the server to change these."
STORE_TIP = (
    "They then return to the list after a restart, Tune and Evaluate can use them, and their "
    "prompts go into the prompt cache."
)
LEAST_CONTEXT = (
    "This context is the least that it will have. Start the server, then copy the real one."
)
SHORT_CONTEXT = (
    "{client} needs a context of about {wanted:,} tokens, and this one is {context:,}. Raise it, "
    "or serve another model."
)
HOST_HELP = "127.0.0.1 serves this machine only. 0.0.0.0 serves your network, and needs a key."
ALLOWED_HELP = "Further host names and web origins, such as host.docker.internal."
KEY_BYTES = 24
TAB_MARGIN = (0, 12, 2, 0)


class ClientSettings(QWidget):
    def __init__(self, state: WindowState) -> None:
        super().__init__()
        self._server, self._preferences = state.server, state.preferences
        self._client, self._chat_settings = state.client, state.chat_settings
        self._library = state.library
        self.clients = choice("Client", CLIENTS, least_characters=8)
        self.copy_button = CopyButton(
            lambda: self._text_with(self._server.settings.key), "Copy, with the key if there is one"
        )
        self.text = QPlainTextEdit(readOnly=True, tabChangesFocus=True)
        self.text.setAccessibleName("The client's settings")
        self.text.setFont(QFont(fixed_family(), self.font().pointSize() - 1))
        self.text.setLineWrapMode(QPlainTextEdit.LineWrapMode.NoWrap)
        self._place = label(role="small", wordWrap=True)
        self.context_note = label(role="small", wordWrap=True)
        reveal = partial(state.navigation.settings_wanted.emit, "context")
        self.context_link = link(NextStep("Change the context", reveal))
        top = row((self.clients, 1), self.copy_button, spacing=4)
        parts = top, self._place, (self.text, 1), self.context_note, row(self.context_link, STRETCH)
        self.setLayout(column(*parts, spacing=6, margin=TAB_MARGIN))
        self.clients.currentIndexChanged.connect(self._show)
        for signal in (state.server.changed, state.preferences.changed, state.engine.polled):
            signal.connect(self._show)
        self._show()

    @property
    def _known_context(self) -> int | None:
        """The one that is set, or else the engine's choice once it has loaded this target."""
        return self._client.context_of(self._server.defaults().setup)

    @property
    def _least_context(self) -> int:
        known = {entry.path: entry.profile for entry in self._library.entries}
        profile = known.get(self._server.target or "")
        if self._server.target == self._preferences.now.target:
            profile = self._chat_settings.profile
        return context_for(profile.context if profile else 0, None)

    def _text_with(self, key: str) -> str:
        model = self._server.defaults().name if self._server.target else "draftscope"
        to = Endpoint(self._server.address, model, key, self._known_context or self._least_context)
        return CLIENTS[self.clients.currentText()].text(to)

    def _show(self) -> None:
        name, context = self.clients.currentText(), self._known_context
        self._place.setText(CLIENTS[name].place)
        text = self._text_with(self._server.settings.key and HIDDEN_KEY)
        if text != self.text.toPlainText():  # or the selection would be lost
            self.text.setPlainText(text)
        note, wanted = "", CLIENTS[name].least_context
        if context is None:
            note = LEAST_CONTEXT
        elif context < wanted:
            note = SHORT_CONTEXT.format(client=name, wanted=wanted, context=context)
        show_text(self.context_note, note)
        set_tone(self.context_note, "warning" if wanted else "")
        self.context_link.setVisible(context is not None and context < wanted)


class ServerForm(QWidget):
    """The settings that the server reads when it starts."""

    def __init__(self, state: WindowState) -> None:
        super().__init__()
        self._server, settings = state.server, state.server.settings
        self.host = QLineEdit(settings.host, placeholderText=DEFAULT_HOST, accessibleName="Host")
        self.port = NumberField(PORT, settings.port)
        self.key = QLineEdit(settings.key, placeholderText="None", accessibleName="API key")
        self.key.setEchoMode(QLineEdit.EchoMode.PasswordEchoOnEdit)
        self.allowed = QLineEdit(" ".join(settings.allowed), accessibleName="Also allow")
        self.allowed.setPlaceholderText("None")
        self.parallel = NumberField(PARALLEL, settings.parallel)
        self.key_button = icon_button("key-round", self._make_key, "Make a random key")
        self._fields = self.host, self.port, self.key, self.allowed, self.parallel
        self._locked = label(LOCKED)
        form = QFormLayout(verticalSpacing=6)
        form.addRow("Port", self.port)
        form.addRow("API key", row((self.key, 1), self.key_button, spacing=2))
        helps = {self.host: HOST_HELP, self.allowed: ALLOWED_HELP, self.parallel: PARALLEL.help}
        for field, help_text in helps.items():
            form.addRow(field.accessibleName(), field)
            form.addRow(label(help_text, "small", wordWrap=True))
        for field in self._fields:
            field.editingFinished.connect(self.apply)
        self.setLayout(column(scrolling(column(self._locked, form, STRETCH, margin=TAB_MARGIN))))
        state.server.changed.connect(self._show)
        self._show()

    def apply(self) -> None:
        self._server.update(
            host=well_formed(self.host.text()).strip().strip("[]") or DEFAULT_HOST,
            port=self.port.value(),
            key=well_formed(self.key.text()).strip(),
            allowed=tuple(well_formed(self.allowed.text()).replace(",", " ").split()),
            parallel=self.parallel.value(),
        )

    def _make_key(self) -> None:
        self.key.setText(secrets.token_urlsafe(KEY_BYTES))
        self.apply()

    def _show(self) -> None:
        for field in (*self._fields, self.key_button):
            field.setEnabled(not self._server.is_on)
        self._locked.setVisible(self._server.is_on)


class StorageForm(QWidget):
    """What is kept on disk. These can change while the server runs."""

    def __init__(self, state: WindowState) -> None:
        super().__init__()
        self._server, settings = state.server, state.server.settings
        self.store = QCheckBox("Store requests on disk", checked=settings.store)
        self.cap = NumberField(CAP, settings.store_megabytes)
        self.cap.setFixedWidth(CAP_WIDTH)
        self.cap.setToolTip(CAP.help)
        self.held = label(role="muted")
        self.delete_button = button("Delete…", self._ask_to_delete, "chip")
        self.prompt_cache = PromptCacheForm(state)
        cap, held = row((label(CAP.label), 1), self.cap), row((self.held, 1), self.delete_button)
        requests = column(
            self.store, label(STORE_TIP, "small", wordWrap=True), cap, held, spacing=6
        )
        parts = column(requests, self.prompt_cache, STRETCH, spacing=20, margin=TAB_MARGIN)
        self.setLayout(column(scrolling(parts)))
        self.cap.editingFinished.connect(self.apply)
        self.store.toggled.connect(self.apply)
        for signal in (state.server.changed, state.server.advanced):
            signal.connect(self._show)
        self._show()

    def apply(self) -> None:
        self._server.update(store=self.store.isChecked(), store_megabytes=self.cap.value())

    def _show(self) -> None:
        count, size = self._server.store.held
        self.held.setText(f"{count:,} stored, {format_bytes(size)}" if count else "None stored")
        self.delete_button.setEnabled(count > 0)

    def _ask_to_delete(self) -> None:
        requests = counted(self._server.store.held[0], "stored request")
        question = f"Delete {requests} and the server's cached prompts? Your own chats stay."
        confirm(self, question, self._delete, "Delete")

    def _delete(self) -> None:
        self._server.delete_stored()
        self._show()
