"""Each chat's own system prompt and sampling, and the defaults that a new chat starts from."""

from contextlib import suppress
from pathlib import Path

from msgspec.structs import asdict, replace
from PySide6.QtCore import QObject, Signal

from ...gguf.model_file import open_model
from ...gguf.profile import Profile
from ...protocol.errors import DraftscopeError
from ...protocol.settings import Options, Sampling
from .conversation import Conversation
from .preferences import ChatDefaults, LivePreferences


class ChatSettings(QObject):
    """The user's defaults for the model come first, then its publisher's, then the usual ones."""

    target_changed = Signal()

    def __init__(self, preferences: LivePreferences, conversation: Conversation) -> None:
        super().__init__(conversation)
        self._preferences, self._conversation = preferences, conversation
        self._session = conversation.session
        self._target: str | None = None
        self.profile: Profile | None = None  # the target's
        preferences.update(usual=preferences.now.usual or self._current)
        preferences.changed.connect(self._follow_target)
        conversation.replaced.connect(self._follow_session)
        self._follow_target()

    @property
    def publishers(self) -> Sampling | None:
        values = self.profile.sampling if self.profile else {}
        return replace(Sampling(), **values) if values else None

    @property
    def has_reasoning_switch(self) -> bool:
        return bool(self.profile and self.profile.has_reasoning_switch)

    @property
    def options(self) -> Options:
        """What to send: a choice whose control is hidden for this target waits for another."""
        options = self._preferences.now.options
        return options if self.has_reasoning_switch else replace(options, reasoning="auto")

    def keep_for_model(self) -> None:
        if self._target:
            kept = self._preferences.now.by_model | {self._target: self._current}
            self._preferences.update(by_model=kept)

    def keep_for_all(self) -> None:
        others = dict(self._preferences.now.by_model)
        others.pop(self._target or "", None)
        self._preferences.update(usual=self._current, by_model=others)

    @property
    def _current(self) -> ChatDefaults:
        now = self._preferences.now
        return ChatDefaults(now.system_prompt, now.options.sampling)

    def _follow_target(self) -> None:
        now = self._preferences.now
        if now.target == self._target:
            return
        self._target, self.profile = now.target, None
        with suppress(DraftscopeError, OSError):  # the pair's verdict tells of a bad file
            self.profile = open_model(Path(now.target)).profile if now.target else None
        if now.target != now.defaults_from and not self._session.runs:
            self._start_afresh()
        self.target_changed.emit()

    def _follow_session(self) -> None:
        if self._session is self._conversation.session:
            return
        self._session = self._conversation.session
        if not (turns := self._session.turns):
            self._start_afresh()
            return
        request = turns[-1].request
        has_system = request.messages and request.messages[0].role == "system"
        system = request.messages[0].content if has_system else ""
        self._use(ChatDefaults(system, request.options.sampling))

    def _start_afresh(self) -> None:
        now = self._preferences.now
        usual = now.usual or ChatDefaults()
        sampling = replace(usual.sampling, **(self.profile.sampling if self.profile else {}))
        self._use(now.by_model.get(self._target or "") or replace(usual, sampling=sampling))
        self._preferences.update(defaults_from=self._target)

    def _use(self, chosen: ChatDefaults) -> None:
        """The seed stays: a run's own may have been drawn at random."""
        seed = self._preferences.now.options.sampling.seed
        self._preferences.update(system_prompt=chosen.system_prompt)
        self._preferences.update_settings(**asdict(replace(chosen.sampling, seed=seed)))
