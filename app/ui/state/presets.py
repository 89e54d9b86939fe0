"""Presets and system prompts that are kept under a name."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, Generic, TypeVar

from msgspec.structs import replace

from ...protocol.settings import Sampling
from .preferences import LivePreferences, Preset

PUBLISHERS = "The publisher's"
BUILT_IN = {
    "Greedy": Sampling(temperature=0),
    "Precise": Sampling(temperature=0.3, top_p=0.9),
    "Balanced": Sampling(),
    "Creative": Sampling(temperature=1.1, top_k=100, top_p=1.0, repeat_penalty=1.05),
}
NO_PROMPT = "No system prompt"
UNNAMED = "Custom"

Value = TypeVar("Value")


class NamedValues(ABC, Generic[Value]):
    """Built-in values and the user's own, and which of them the open chat uses."""

    NOUN: ClassVar[str]
    FIELD: ClassVar[str]  # of Preferences, with the user's own
    RESERVED: ClassVar[tuple[str, ...]]  # every name that can be built in

    def __init__(self, preferences: LivePreferences) -> None:
        self._preferences = preferences
        self._last_chosen = ""

    @property
    @abstractmethod
    def built_in(self) -> dict[str, Value]: ...

    @abstractmethod
    def is_in_use(self, value: Value) -> bool: ...

    @abstractmethod
    def system_prompt_of(self, value: Value) -> str | None:
        """The one that choosing this value brings, if it brings any."""

    @abstractmethod
    def current(self, *, with_prompt: bool) -> Value:
        """What saving would keep."""

    @abstractmethod
    def _use(self, value: Value) -> None: ...

    @property
    def own(self) -> dict[str, Value]:
        return getattr(self._preferences.now, self.FIELD)

    @property
    def offered(self) -> dict[str, Value]:
        return dict(sorted(self.own.items(), key=lambda item: item[0].casefold())) | self.built_in

    @property
    def chosen(self) -> str:
        """The name of what the chat uses, or else of what it was changed from. It may be empty."""
        return self._matching() or (self._last_chosen if self._last_chosen in self.offered else "")

    @property
    def is_changed(self) -> bool:
        return not self._matching()

    def recognise(self) -> None:
        """For another chat, whose values were not changed from the last choice."""
        self._last_chosen = self._matching()

    def would_lose_prompt(self, name: str) -> bool:
        """Whether choosing this replaces a system prompt that is saved nowhere."""
        now = self._preferences.now
        if self.system_prompt_of(self.offered[name]) is None:
            return False
        holders = *now.presets.values(), *now.by_model.values(), now.usual
        saved = {holder.system_prompt for holder in holders if holder}
        return now.system_prompt not in {"", *saved, *now.system_prompts.values()}

    def choose(self, name: str) -> None:
        self._last_chosen = name
        self._use(self.offered[name])

    def taken(self, name: str) -> str:
        """The name in use that differs from this one by case at most, or else nothing."""
        names = (UNNAMED, *self.RESERVED, *self.own)
        return next((other for other in names if other.casefold() == name.casefold()), "")

    def save(self, name: str, *, with_prompt: bool) -> None:
        self._last_chosen = name
        self._store(self._without(self.taken(name)) | {name: self.current(with_prompt=with_prompt)})

    def rename(self, old: str, new: str) -> None:
        self._last_chosen = new
        self._store(self._without(old) | {new: self.own[old]})

    def delete(self, name: str) -> None:
        """The chat keeps its values."""
        self._store(self._without(name))

    def _matching(self) -> str:
        offered = self.offered
        names = (name for name in (self._last_chosen, *offered) if name in offered)
        return next((name for name in names if self.is_in_use(offered[name])), "")

    def _without(self, unwanted: str) -> dict[str, Value]:
        return {name: value for name, value in self.own.items() if name != unwanted}

    def _store(self, own: dict[str, Value]) -> None:
        self._preferences.update(**{self.FIELD: own})


class Presets(NamedValues[Preset]):
    NOUN, FIELD, RESERVED = "preset", "presets", (PUBLISHERS, *BUILT_IN)

    def __init__(
        self, preferences: LivePreferences, publishers: Callable[[], Sampling | None]
    ) -> None:
        super().__init__(preferences)
        self._publishers = publishers

    @property
    def built_in(self) -> dict[str, Preset]:
        samplings = {PUBLISHERS: self._publishers(), **BUILT_IN}
        return {name: Preset(sampling) for name, sampling in samplings.items() if sampling}

    def is_in_use(self, value: Preset) -> bool:
        return value == self.current(with_prompt=value.system_prompt is not None)

    def system_prompt_of(self, value: Preset) -> str | None:
        return value.system_prompt

    def current(self, *, with_prompt: bool) -> Preset:
        now = self._preferences.now
        sampling = replace(now.options.sampling, seed=None)
        return Preset(sampling, now.system_prompt if with_prompt else None)

    def _use(self, value: Preset) -> None:
        if value.system_prompt is not None:
            self._preferences.update(system_prompt=value.system_prompt)
        self._preferences.use_sampling(value.sampling)


class SystemPrompts(NamedValues[str]):
    NOUN, FIELD, RESERVED = "system prompt", "system_prompts", (NO_PROMPT,)

    @property
    def built_in(self) -> dict[str, str]:
        return {NO_PROMPT: ""}

    @property
    def chosen(self) -> str:
        """Text that was typed into an empty box is new, and no change of anything."""
        name = super().chosen
        return "" if name == NO_PROMPT and self.is_changed else name

    def is_in_use(self, value: str) -> bool:
        return value == self._preferences.now.system_prompt

    def system_prompt_of(self, value: str) -> str:
        return value

    def current(self, *, with_prompt: bool) -> str:
        return self._preferences.now.system_prompt

    def _use(self, value: str) -> None:
        self._preferences.update(system_prompt=value)
