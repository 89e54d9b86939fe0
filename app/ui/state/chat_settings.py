"""Each chat's own system prompt and sampling, and the defaults that a new chat starts from."""

from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from msgspec.structs import replace
from PySide6.QtCore import QObject, Signal

from ...gguf.model_file import open_model
from ...gguf.profile import Profile
from ...protocol.errors import DraftscopeError
from ...protocol.requests import Request
from ...protocol.settings import Options, Sampling
from .conversation import Conversation, OpenChat
from .preferences import ChatDefaults, LivePreferences
from .presets import Presets, SystemPrompts


class ChatSettings(QObject):
    """The user's defaults for the model come first, then its publisher's, then the usual ones."""

    target_changed = Signal()

    def __init__(self, preferences: LivePreferences, conversation: Conversation) -> None:
        super().__init__(conversation)
        self._preferences, self._conversation = preferences, conversation
        self._session = conversation.session
        # A chat that is returned to may have settings that none of its replies has recorded.
        self._as_left = WeakKeyDictionary[OpenChat, ChatDefaults]()
        self._target: str | None = None
        self.profile: Profile | None = None  # the target's
        self.presets = Presets(preferences, lambda: self.publishers)
        self.system_prompts = SystemPrompts(preferences)
        preferences.update(usual=preferences.now.usual or self.current)
        preferences.changed.connect(self._follow_target)
        conversation.leaving.connect(self._note_leaving)
        conversation.replaced.connect(self._follow_session)
        self._read_target()
        if preferences.now.target not in (None, preferences.now.defaults_from):
            self._start_afresh()
        self._recognise_names()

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

    @property
    def current(self) -> ChatDefaults:
        """The open chat's. The seed belongs to no chat."""
        now = self._preferences.now
        return ChatDefaults(now.system_prompt, replace(now.options.sampling, seed=None))

    @property
    def for_new_chats(self) -> ChatDefaults:
        """With this target."""
        now = self._preferences.now
        usual = now.usual or ChatDefaults()
        sampling = replace(usual.sampling, **(self.profile.sampling if self.profile else {}))
        chosen = now.by_model.get(self._target or "") or replace(usual, sampling=sampling)
        return replace(chosen, sampling=replace(chosen.sampling, seed=None))

    def keep_for_model(self) -> None:
        if self._target:
            kept = self._preferences.now.by_model | {self._target: self.current}
            self._preferences.update(by_model=kept)

    def keep_for_all(self) -> None:
        self.forget_for_model()
        self._preferences.update(usual=self.current)

    def forget_for_model(self) -> None:
        others = dict(self._preferences.now.by_model)
        others.pop(self._target or "", None)
        self._preferences.update(by_model=others)

    def _follow_target(self) -> None:
        """An empty chat takes the new target's defaults, but keeps a system prompt of its own."""
        now = self._preferences.now
        if now.target == self._target:
            return
        has_own_prompt = now.system_prompt != self.for_new_chats.system_prompt
        self._read_target()
        if now.target != now.defaults_from and not self._session.runs:
            self._start_afresh(now.system_prompt if has_own_prompt else None)
        self.target_changed.emit()

    def _read_target(self) -> None:
        self._target, self.profile = self._preferences.now.target, None
        with suppress(DraftscopeError, OSError):  # the pair's verdict tells of a bad file
            self.profile = open_model(Path(self._target)).profile if self._target else None

    def _note_leaving(self) -> None:
        self._as_left[self._conversation.chat] = self.current

    def _follow_session(self) -> None:
        if self._session is self._conversation.session:
            return
        self._session = self._conversation.session
        if as_left := self._as_left.get(self._conversation.chat):
            self._use(as_left)
        elif turns := self._session.turns:
            self._use(_settings_of(turns[-1].request))
        else:
            self._start_afresh()

    def _start_afresh(self, own_prompt: str | None = None) -> None:
        chosen = self.for_new_chats
        self._use(chosen if own_prompt is None else replace(chosen, system_prompt=own_prompt))
        self._preferences.update(defaults_from=self._target)

    def _use(self, chosen: ChatDefaults) -> None:
        self._preferences.update(system_prompt=chosen.system_prompt)
        self._preferences.use_sampling(chosen.sampling)
        self._recognise_names()

    def _recognise_names(self) -> None:
        self.presets.recognise()
        self.system_prompts.recognise()


def _settings_of(request: Request) -> ChatDefaults:
    has_system = request.messages and request.messages[0].role == "system"
    return ChatDefaults(request.messages[0].content if has_system else "", request.options.sampling)
