"""A line that offers a reopened chat the model that wrote it."""

from pathlib import Path

from PySide6.QtWidgets import QFrame

from ....gguf.model_file import model_name
from ....protocol.events import ModelId
from ...state.chat_notes import find_target
from ...state.shared import WindowState
from ...state.task import Task
from ...widgets.basics import button, label, row
from ...widgets.icons import icon_button


def path_of_target(state: WindowState, wanted: ModelId) -> str | None:
    """Where that model is, if it can be found. The chosen target comes first."""
    return find_target(wanted, _candidates(state))


def _candidates(state: WindowState) -> list[str]:
    return [*filter(None, [state.preferences.now.target]), *state.library.names]


class OwnModelOffer(QFrame):
    """It goes once the user chooses any target: changing models within a chat is no mistake."""

    def __init__(self, state: WindowState) -> None:
        super().__init__(objectName="hint", visible=False)
        self._state, self._session = state, state.conversation.session
        self._target = state.preferences.now.target
        self._wanted: ModelId | None = None
        self._found: str | None = None
        self.message = label(wordWrap=True)
        self.accept_button = button("", self._accept, "chip")
        dismiss = icon_button("x", self._dismiss, "Keep the chosen target")
        parts = (self.message, 1), self.accept_button, dismiss
        self.setLayout(row(*parts, spacing=6, margin=(12, 3, 4, 3)))
        self._task = Task(self, succeeded=self._offer)
        state.conversation.replaced.connect(self._follow_session)
        state.conversation.feed.run_started.connect(self._dismiss)
        state.preferences.changed.connect(self._follow_target)
        state.library.changed.connect(self._seek)

    def _follow_session(self) -> None:
        if (session := self._state.conversation.session) is not self._session:
            self._session = session
            self._dismiss()
            self._wanted = session.turns[-1].started.engine.target.id if session.turns else None
            self._seek()

    def _follow_target(self) -> None:
        if (target := self._state.preferences.now.target) != self._target:
            self._target = target
            self._dismiss()

    def _seek(self) -> None:
        if wanted := self._wanted:
            candidates = _candidates(self._state)
            self._task.start(lambda _: find_target(wanted, candidates))

    def _offer(self, path: str | None) -> None:
        assert self._wanted
        self._found, name = path, self._wanted.file.removesuffix(".gguf")
        if path:
            self.message.setText(f"This chat was written by {model_name(Path(path))}.")
            self.accept_button.setText("Use that model")
            self.setVisible(path != self._target)
        else:
            self.message.setText(f"This chat was written by {name}, which is not in the library.")
            self.accept_button.setText("Open Models")
            self.setVisible(self._session.source is not None)  # not for others' recordings

    def _accept(self) -> None:
        if self._found:
            self._state.preferences.choose_target(self._found)
        else:
            self._state.navigation.page_wanted.emit("Models")

    def _dismiss(self) -> None:
        self._wanted = None
        self._task.abandon()
        self.hide()
