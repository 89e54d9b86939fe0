"""One timed reply, from whichever contender."""

from dataclasses import dataclass

from ...core.run import Run

OURS = "draftscope"
ALONE = "target alone"


@dataclass(frozen=True)
class Reading:
    token_ids: list[int]
    tokens_per_second: float
    prompt_ms: float
    request_ms: float  # wall time at the client, prompt included
    drafted: int
    accepted: int
    memory_bytes: int
    run: Run | None = None

    def request_ms_for(self, tokens: int) -> float:
        """Scaled to a reply of another length, since texts can differ and end apart."""
        return self.request_ms + 1000 * (tokens - len(self.token_ids)) / self.tokens_per_second


@dataclass(frozen=True)
class Trial:
    """One prompt, once, on every contender."""

    prompt: int
    category: str
    repeat: int
    readings: dict[str, Reading]

    def matches_plain(self, name: str, plain: str) -> bool:
        return self.readings[name].token_ids == self.readings[plain].token_ids
