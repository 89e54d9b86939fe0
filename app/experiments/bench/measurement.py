"""What a benchmark is asked to run, and what it measures of each reply."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from ...protocol.requests import Setup
from ...protocol.settings import Options
from ...runs.run import Run
from ..configuration import ALONE, BASELINE, Configuration
from ..prompts import Prompt

MAX_REPEATS = 1000
OURS = "draftscope"  # the name of a configuration that is benchmarked alone


class Benchmark(Struct, frozen=True, kw_only=True):
    setup: Setup
    options: Options
    configurations: list[Configuration]
    prompts: list[Prompt]
    system: str = ""
    repeats: int = 3
    peer: str | None = None
    peer_flags: list[str] = []

    @property
    def models(self) -> list[str]:
        drafts = (configuration.draft for configuration in self.configurations)
        return [self.setup.target, *filter(None, drafts)]

    @property
    def contenders(self) -> dict[str, Configuration]:
        """Our configurations by name, without llama-server's. The target alone is always last."""
        distinct = [
            configuration
            for configuration in dict.fromkeys(self.configurations)
            if configuration != BASELINE
        ]
        named: dict[str, Configuration] = {}
        for configuration in distinct:
            name = configuration.name if len(distinct) > 1 else OURS
            named[f"{name} ({len(named) + 1})" if name in named else name] = configuration
        return named | {ALONE: BASELINE}

    @property
    def titles(self) -> dict[str, str]:
        """What people read, by contender. Drafts of one name in two folders get numbers."""
        titles: dict[str, str] = {}
        for name, configuration in self.contenders.items():
            title = configuration.title
            titles[name] = f"{title} ({len(titles) + 1})" if title in titles.values() else title
        return titles


class Reading(Struct, frozen=True, kw_only=True):
    """The measurements of one reply."""

    token_ids: list[int]
    tokens_per_second: float
    prompt_ms: float
    request_ms: float  # wall time at the client, prompt included
    drafted: int
    accepted: int
    memory_bytes: int
    by_position: list[tuple[int, int]] = []  # guesses kept, and guesses reached
    agreement: float | None = None  # teacher-forced, so independent of the draft length

    @property
    def tokens_per_pass(self) -> float:
        return len(self.token_ids) / max(1, len(self.token_ids) - self.accepted)

    def request_ms_for(self, tokens: int) -> float:
        """Scaled to a reply of another length, since texts can differ and end apart."""
        return self.request_ms + 1000 * (tokens - len(self.token_ids)) / self.tokens_per_second


class Trial(Struct, frozen=True, tag="trial"):
    """One prompt, once, on every contender."""

    prompt: int
    category: str
    repeat: int
    readings: dict[str, Reading]

    def renamed(self, names: Mapping[str, str]) -> "Trial":
        readings = {names.get(name, name): reading for name, reading in self.readings.items()}
        return replace(self, readings=readings)

    def matches_plain(self, name: str, plain: str) -> bool:
        return self.readings[name].token_ids == self.readings[plain].token_ids

    def speed_up(self, name: str, plain: str = ALONE) -> float:
        """The speed ratio over plain decoding, capped at what speculation can give."""
        return min(self.speed_ratio(name, plain), self.readings[name].tokens_per_pass)

    def speed_ratio(self, name: str, reference: str = ALONE) -> float:
        """0 where either reply was too short to time."""
        theirs = self.readings[reference].tokens_per_second
        return self.readings[name].tokens_per_second / theirs if theirs else 0.0


class Skipped(Struct, frozen=True, tag="skipped"):
    prompt: int
    reason: str


Runs = dict[str, Run]
