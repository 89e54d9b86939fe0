"""Says what a new chat starts with, and makes the open chat's settings the default."""

from PySide6.QtWidgets import QWidget

from ..state.shared import WindowState
from ..widgets.basics import button, column, label, row

OFFER = "Make this chat's system prompt and sampling the default:"
SAME = " This chat has the same."


class DefaultsForm(QWidget):
    def __init__(self, state: WindowState) -> None:
        super().__init__()
        self._preferences, self._chat = state.preferences, state.chat_settings
        self.model_button = button("For this model", self._chat.keep_for_model)
        self.all_button = button("For all models", self._chat.keep_for_all)
        self.forget_button = button("Forget this model's defaults", self._chat.forget_for_model)
        self.source = label(role="small", wordWrap=True)
        buttons = row(self.model_button, self.all_button)
        parts = label(OFFER, wordWrap=True), buttons, self.source, self.forget_button
        self.setLayout(column(*parts))

    def refresh(self) -> None:
        now, chat = self._preferences.now, self._chat
        has_own, is_same = now.target in now.by_model, chat.current == chat.for_new_chats
        source = "New chats start with the defaults for all models."
        if has_own:
            source = "New chats with this model start with your defaults for it."
        elif chat.publishers:
            source = (
                "New chats with this model start with the defaults for all models, and the "
                "sampling that its publisher recommends."
            )
        self.source.setText(source + SAME if is_same else source)
        self.model_button.setEnabled(bool(now.target) and not (has_own and is_same))
        self.all_button.setEnabled(has_own or chat.current != now.usual)
        self.forget_button.setVisible(has_own)
