"""Which models the Server page serves. The chat's choice does not change them."""

from pathlib import Path

from PySide6.QtWidgets import QCheckBox, QFormLayout, QWidget

from ....gguf.model_file import model_name
from ....models.automatic import AUTO
from ...state.shared import WindowState
from ...widgets.basics import STRETCH, button, column, label, plain_tip, row
from ...widgets.pickers import ModelPicker

ANY_MODEL_TIP = (
    "A request that names a model of the library gets it, with its best draft. One model is loaded "
    "at a time. Any other name gets the target."
)
DRAFT_TIP = "The one that you chose for this target in the chat, or else the library's best."
TAKES_TURNS = "The chat has another model. Only one is loaded at a time, so the two take turns."


class ServedModelsForm(QWidget):
    def __init__(self, state: WindowState) -> None:
        super().__init__()
        self._state, self._server = state, state.server
        self.picker, self.draft = ModelPicker("target"), label(minimumWidth=1)
        self.picker.show_cards(state)
        self.any_model = QCheckBox("Let requests name any of your models", toolTip=ANY_MODEL_TIP)
        self.any_model.setChecked(state.server.settings.any_model)
        self.follow_button = button("Serve the chat's model", self._serve_chat_model, "chip")
        self.other_model = QWidget()
        sentence = label(TAKES_TURNS, "small", wordWrap=True)
        self.other_model.setLayout(column(sentence, row(self.follow_button, STRETCH), spacing=4))
        rows = QFormLayout(verticalSpacing=8)
        rows.addRow("Target", self.picker)
        rows.addRow("Draft model", self.draft)
        self.setLayout(column(rows, self.other_model, self.any_model))
        self.picker.picked.connect(state.server.choose_target)
        self.any_model.toggled.connect(lambda is_on: state.server.update(any_model=is_on))
        changes = state.library.changed, state.preferences.changed, state.server.changed
        for signal in (*changes, state.engine.polled):
            signal.connect(self._show)
        self._show()

    def _show(self) -> None:
        target, chat_target = self._server.target, self._state.preferences.now.target
        texts: dict[str | None, str] = {} if target else {None: "No target chosen"}
        if not self.picker.view().isVisible():  # or its highlight would jump back each second
            self.picker.offer(texts | self._state.library.names, target)
        self.draft.setText(self._draft_name() if target else "")
        self.draft.setToolTip(plain_tip(f"{self.draft.text()}\n{DRAFT_TIP}"))
        self.other_model.setVisible(chat_target not in (None, target))
        chat_model = model_name(Path(chat_target)) if chat_target else ""
        self.follow_button.setToolTip(plain_tip(f"Serve {chat_model}"))

    def _draft_name(self) -> str:
        served, loaded = self._server.defaults().setup, self._state.client.setup
        draft = served.draft
        if draft == AUTO and loaded and loaded.target == served.target:
            draft = loaded.draft
        if draft == AUTO:
            return "Automatic"
        return model_name(Path(draft)) if draft else "None"

    def _serve_chat_model(self) -> None:
        self._server.choose_target(self._state.preferences.now.target)
