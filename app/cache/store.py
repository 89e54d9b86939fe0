"""Holds the blocks and checkpoints that are outside the models' KV caches: in RAM, or on disk."""

from collections.abc import Callable
from dataclasses import dataclass

from ..gguf.memory import CHECKPOINTS
from ..system.machine import available_bytes
from .disk import DiskStore
from .entries import Entry, Parts

# All guessed: the most that is held in RAM, and its largest share of the free memory.
MOST_HELD_BYTES, MOST_HELD_ENTRIES, FREE_SHARE = 2_000_000_000, 1000, 0.25


@dataclass
class Held:
    parts: Parts
    size: int
    last_used: float


class Store:
    def __init__(self) -> None:
        self.disk = DiskStore()
        self._held: dict[Entry, Held] = {}

    def entries(self, parent: str) -> list[Entry]:
        held = [entry for entry in self._held if entry.parent == parent]
        return list(dict.fromkeys([*held, *self.disk.entries(parent)]))

    def read(self, entry: Entry) -> Parts | None:
        return self._held[entry].parts if entry in self._held else self.disk.read(entry)

    def hold(self, entry: Entry, make_parts: Callable[[], Parts], last_used: float) -> bool:
        """Keeps it in RAM, at the cost of those that were used longest ago. False if it cannot."""
        if not self.touch(entry, last_used):
            parts = make_parts()
            self._held[entry] = Held(parts, sum(map(len, parts)), last_used)
            self._evict(entry)
        return entry in self._held

    def touch(self, entry: Entry, last_used: float) -> bool:
        if entry in self._held:
            self._held[entry].last_used = last_used
        return entry in self._held

    def persist(
        self, entry: Entry, make_parts: Callable[[], Parts | None], owner: str, last_used: float
    ) -> bool:
        """Moves it to the disk, under this owner. False if it is not there afterwards."""
        if not self.disk.accepts(owner):
            return False
        if not self.disk.claim(entry, owner, last_used):
            parts = self._held[entry].parts if entry in self._held else make_parts()
            if parts is None or not self.disk.write(entry, parts, owner, last_used):
                return False
        self._held.pop(entry, None)
        return True

    def discard(self, entry: Entry, owner: str) -> None:
        self._held.pop(entry, None)
        if self.disk.accepts(owner):
            self.disk.discard(entry, owner)

    def drop_held(self) -> None:
        self._held.clear()

    def _evict(self, newest: Entry) -> None:
        held_bytes = sum(held.size for held in self._held.values())
        budget = min(MOST_HELD_BYTES, FREE_SHARE * (available_bytes() + held_bytes))
        if newest.kind != "block":  # the memory estimate counts so many
            budget = max(budget, CHECKPOINTS * self._held[newest].size)
        while held_bytes > budget or len(self._held) > MOST_HELD_ENTRIES:
            held_bytes -= self._held.pop(min(self._held, key=self._eviction_rank)).size

    def _eviction_rank(self, entry: Entry) -> tuple[float, int]:
        """A block is useless without those before it, while the latest checkpoint is the best."""
        return self._held[entry].last_used, -entry.start if entry.kind == "block" else entry.end
