"""Splits a reply into reasoning and answer as it streams, however its markers fall into tokens.

Tool calls end it: from their first trigger on, the reply is for a CallParser.
"""

import copy
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from ..protocol.markers import Markers
from ..system.sequences import overlap
from .call_syntaxes import CallSyntax
from .markers import COMMON_FAMILIES

Part = Literal["reasoning", "answer"]
State = Literal[
    "start",
    "between",
    "opened",
    "begun",
    "reasoning",
    "answer",
    "reasoning header",
    "answer header",
    "calls",
]
Families = tuple[Markers, ...]

PART_OF: dict[State, Part] = {"reasoning": "reasoning", "answer": "answer"}  # others show no text
# In these states a marker counts only if nothing but space precedes it. Any other text moves on.
EDGES: dict[State, State] = {
    "start": "answer",
    "between": "answer",
    "opened": "reasoning",
    "begun": "answer",
}


@dataclass(slots=True)
class PartSpan:
    part: Part
    start: int  # offsets in the reply's text
    end: int


def opened_by(prompt: str, families: Families) -> Markers | None:
    """The family whose reasoning the prompt leaves open."""
    ending = prompt[-200:].rstrip()
    return next((one for one in families if ending.endswith(one.open + one.body)), None)


class ReplyParser:
    def __init__(self, own: Markers | None, prompt: str, calls: CallSyntax | None = None) -> None:
        """The prompt may have opened the reasoning already."""
        self.calls_start: int | None = None  # the offset of their first trigger
        self._calls = calls
        self.spans: list[PartSpan] = []
        self.length = 0  # of all that it was fed
        self._held = ""  # may yet turn out to be a marker, or the space before one
        self._state: State = "start"
        self._families = families_for(own)
        if opened := opened_by(prompt, self._families):
            self._state, self._families = "opened", (opened,)

    def feed(self, text: str, *, is_last: bool = False) -> None:
        self._held, self.length = self._held + text, self.length + len(text)
        while self._held:
            step = self._leave_edge if self._state in EDGES else self._read_to_marker
            if not step(self._moves(), is_last):
                return

    def _moves(self) -> "Moves":
        moves, calls = _moves(self._state, self._families), self._calls
        if not calls or self._state in ("opened", "reasoning", "calls"):
            return moves
        if calls.only_at_start and self._state not in EDGES:
            return moves
        return moves | dict.fromkeys(calls.triggers, ("calls", self._families))

    def _pass(self, text: str, marker: str, moves: "Moves") -> None:
        """`text` is all that is held from the marker on."""
        self._held = text[len(marker) :]
        self._state, self._families = moves[marker]
        if self._state == "calls":
            self.calls_start = self.length - len(text)

    def finished(self) -> "ReplyParser":
        """A copy that holds nothing back, for a reply that ends here."""
        whole = copy.copy(self)
        whole.spans = list(map(copy.copy, self.spans))
        whole.feed("", is_last=True)
        return whole

    def text_of(self, part: Part, text: str) -> str:
        return "\n\n".join(text[one.start : one.end] for one in self.spans if one.part == part)

    def _leave_edge(self, moves: "Moves", is_last: bool) -> bool:
        rest = self._held.lstrip()
        could_grow = not rest or any(one != rest and one.startswith(rest) for one in moves)
        if could_grow and not is_last:
            return False
        if marker := max(filter(rest.startswith, moves), key=len, default=""):
            self._pass(rest, marker, moves)
        else:  # a reply without markers is all answer, its first space too
            self._held = self._held if self._state == "start" else rest
            self._state = EDGES[self._state]
        return True

    def _read_to_marker(self, moves: "Moves", is_last: bool) -> bool:
        held = self._held
        if found := [(at, marker) for marker in moves if (at := held.find(marker)) >= 0]:
            at, marker = min(found)
            self._show(len(held[:at].rstrip()))
            self._pass(held[at:], marker, moves)
            return True
        if moves and not is_last:
            held = held[: len(held) - max(overlap(held, marker) for marker in moves)]
        self._show(len(held.rstrip() if moves else held))
        return False

    def _show(self, count: int) -> None:
        start, part = self.length - len(self._held), PART_OF.get(self._state)
        self._held = self._held[count:]
        if self.spans and self.spans[-1].end == start:
            self.spans[-1].end += count
        elif part and count:
            self.spans.append(PartSpan(part, start, start + count))


Moves = dict[str, tuple[State, Families]]


def families_for(own: Markers | None) -> Families:
    return (*filter(None, [own]), *COMMON_FAMILIES.values())


@lru_cache(64)
def _moves(state: State, families: Families) -> Moves:
    """The first marker of a reply settles its family."""
    moves: Moves = {}
    for one in reversed(families):
        at_edge: dict[str, State] = {one.lead: "between", one.close: "between"}
        at_edge[one.open] = "reasoning header" if one.body else "opened"
        at_edge[one.answer] = "answer header" if one.body else "begun"
        by_state: dict[State, dict[str, State]] = {
            "start": at_edge,
            "between": at_edge,
            "opened": {one.open + one.body: "opened", one.close: "between"},
            "reasoning": {one.close: "between"},
            "begun": {one.end: "between"},
            "answer": {one.end: "between"} if len(families) == 1 else {},
            "reasoning header": {one.body: "opened"},
            "answer header": {one.body: "begun"},
            "calls": {},
        }
        moves |= {marker: (to, (one,)) for marker, to in by_state[state].items() if marker}
    return moves
