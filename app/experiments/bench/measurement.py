"""What a benchmark is asked to run, and what it reads off each reply."""

from msgspec import Struct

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
        return [self.setup.target, *(one.draft for one in self.configurations if one.draft)]

    @property
    def contenders(self) -> dict[str, Configuration]:
        """Ours, by name. The target alone is always one."""
        distinct = [one for one in dict.fromkeys(self.configurations) if one != BASELINE]
        named: dict[str, Configuration] = {}
        for one in distinct:
            name = one.name if len(distinct) > 1 else OURS
            named[f"{name} ({len(named) + 1})" if name in named else name] = one
        return named | {ALONE: BASELINE}


class Reading(Struct, frozen=True, kw_only=True):
    token_ids: list[int]
    tokens_per_second: float
    prompt_ms: float
    request_ms: float  # wall time at the client, prompt included
    drafted: int
    accepted: int
    memory_bytes: int
    by_position: list[tuple[int, int]] = []  # guesses kept, and guesses reached
    agreement: float | None = None  # at every position, so whatever the draft length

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

    def matches_plain(self, name: str, plain: str) -> bool:
        return self.readings[name].token_ids == self.readings[plain].token_ids

    def speed_up(self, name: str, plain: str = ALONE) -> float:
        """Over plain decoding, so at most its tokens a pass."""
        return min(self.speed_ratio(name, plain), self.readings[name].tokens_per_pass)

    def speed_ratio(self, name: str, reference: str = ALONE) -> float:
        """0 where either reply was too short to time."""
        theirs = self.readings[reference].tokens_per_second
        return self.readings[name].tokens_per_second / theirs if theirs else 0.0


class Skipped(Struct, frozen=True, tag="skipped"):
    prompt: int
    reason: str


Runs = dict[str, Run]
