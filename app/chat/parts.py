"""Splits a reply into reasoning, answer and tool calls as it streams.

The parser is a state machine over text, so it does not matter how markers fall into tokens.
"""

import copy
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from ..protocol.events import RunStarted
from ..protocol.markers import Markers
from ..system.sequences import overlap
from .families import CALL_SYNTAXES, candidate_markers
from .family import CallSyntax

Part = Literal["reasoning", "answer", "tool_calls"]
State = Literal[
    "start",
    "between parts",
    "reasoning header",  # from `Markers.open` to `Markers.body`
    "reasoning start",
    "reasoning",
    "answer header",  # from `Markers.answer` to `Markers.body`
    "answer start",
    "answer",
    "tool_calls",  # from the first trigger to the end of the reply
]
Candidates = tuple[Markers, ...]  # the markers of each family that the reply may still be of
Transitions = dict[str, tuple[State, Candidates]]  # by the marker that causes them

# Text that is read in any other state belongs to no part.
PART_OF: dict[State, Part] = {
    "reasoning": "reasoning",
    "answer": "answer",
    "tool_calls": "tool_calls",
}
# In these states a marker counts only if nothing but white space precedes it. Any other text
# leads to the state on the right.
BOUNDARY_STATES: dict[State, State] = {
    "start": "answer",
    "between parts": "answer",
    "reasoning start": "reasoning",
    "answer start": "answer",
}
PROMPT_ENDING_CHARACTERS = 200  # longer than any marker


@dataclass(slots=True)
class PartSpan:
    part: Part
    start: int  # offsets in the reply's text
    end: int


def prompt_ending(prompt: str) -> str:
    return prompt[-PROMPT_ENDING_CHARACTERS:].rstrip()


def opened_by(prompt: str, candidates: Candidates) -> Markers | None:
    """The markers of the reasoning that the prompt leaves open, as in "assistant\\n<think>"."""
    ending = prompt_ending(prompt)
    for markers in candidates:
        if ending.endswith(markers.open + markers.body):
            return markers
    return None


class ReplyParser:
    def __init__(
        self, own_markers: Markers | None, prompt: str, call_syntax: CallSyntax | None = None
    ) -> None:
        """Without `call_syntax`, what looks like a tool call is part of the answer."""
        self.call_syntax = call_syntax
        self.spans: list[PartSpan] = []
        self.length = 0  # of all the text that was fed
        self._pending = ""  # may yet turn out to be a marker, or the white space before one
        self._state: State = "start"
        self._candidates = candidate_markers(own_markers)
        if opened := opened_by(prompt, self._candidates):
            self._state, self._candidates = "reasoning start", (opened,)

    @classmethod
    def for_run(cls, started: RunStarted) -> "ReplyParser":
        call_syntax = CALL_SYNTAXES.get(started.call_syntax or "")
        return cls(started.markers or None, started.rendered_prompt, call_syntax)

    def feed(self, text: str, *, is_last: bool = False) -> None:
        self._pending += text
        self.length += len(text)
        while self._pending:
            step = self._leave_boundary if self._state in BOUNDARY_STATES else self._read_to_marker
            if not step(self._transitions(), is_last):
                return

    def finished(self) -> "ReplyParser":
        """A copy that holds nothing back, as if the reply ended here."""
        whole = copy.copy(self)
        whole.spans = list(map(copy.copy, self.spans))
        whole.feed("", is_last=True)
        return whole

    def text_of(self, part: Part, reply: str) -> str:
        """`reply` is the text that was fed."""
        return "\n\n".join(reply[span.start : span.end] for span in self.spans if span.part == part)

    def _transitions(self) -> Transitions:
        transitions, syntax = _marker_transitions(self._state, self._candidates), self.call_syntax
        if not syntax or self._state in ("reasoning start", "reasoning", "tool_calls"):
            return transitions
        if syntax.only_at_start and self._state not in BOUNDARY_STATES:
            return transitions
        return transitions | dict.fromkeys(syntax.triggers, ("tool_calls", self._candidates))

    def _leave_boundary(self, transitions: Transitions, is_last: bool) -> bool:
        """Returns False if more text is needed to tell whether a marker comes next."""
        text = self._pending.lstrip()
        may_become_marker = not text or any(
            marker != text and marker.startswith(text) for marker in transitions
        )
        if may_become_marker and not is_last:
            return False
        if marker := max(filter(text.startswith, transitions), key=len, default=""):
            self._follow(marker, text, transitions)
            return True
        if self._state != "start":  # a reply without markers keeps its leading white space
            self._pending = text
        self._state = BOUNDARY_STATES[self._state]
        return True

    def _read_to_marker(self, transitions: Transitions, is_last: bool) -> bool:
        """Returns False if no whole marker is pending."""
        text = self._pending
        if found := [(text.find(marker), marker) for marker in transitions if marker in text]:
            position, marker = min(found)
            self._release(len(text[:position].rstrip()))
            self._follow(marker, text[position:], transitions)
            return True
        if transitions:  # keep back a marker's possible start, and the white space before it
            partial_marker = 0 if is_last else max(overlap(text, marker) for marker in transitions)
            text = text[: len(text) - partial_marker].rstrip()
        self._release(len(text))
        return False

    def _follow(self, marker: str, text: str, transitions: Transitions) -> None:
        """`text` is all that is pending, from the marker on."""
        self._state, self._candidates = transitions[marker]
        # A trigger is the start of its call, whereas other markers belong to no part.
        self._pending = text if self._state == "tool_calls" else text[len(marker) :]

    def _release(self, count: int) -> None:
        """Gives the first `count` pending characters to the current part, if there is one."""
        start, part = self.length - len(self._pending), PART_OF.get(self._state)
        self._pending = self._pending[count:]
        if not part or not count:
            return
        if self.spans and (self.spans[-1].part, self.spans[-1].end) == (part, start):
            self.spans[-1].end += count
        else:
            self.spans.append(PartSpan(part, start, start + count))


@lru_cache(64)
def _marker_transitions(state: State, candidates: Candidates) -> Transitions:
    """Each leaves a single candidate, so a reply's first marker settles its family."""
    transitions: Transitions = {}
    for markers in reversed(candidates):  # so that the first wins a marker that several share
        outside: dict[str, State] = {markers.lead: "between parts", markers.close: "between parts"}
        outside[markers.open] = "reasoning header" if markers.body else "reasoning start"
        outside[markers.answer] = "answer header" if markers.body else "answer start"
        by_state: dict[State, dict[str, State]] = {
            "start": outside,
            "between parts": outside,
            "reasoning header": {markers.body: "reasoning start"},
            "reasoning start": {
                markers.open + markers.body: "reasoning start",  # the prompt's, repeated
                markers.close: "between parts",
            },
            "reasoning": {markers.close: "between parts"},
            "answer header": {markers.body: "answer start"},
            "answer start": {markers.end: "between parts"},
            # An answer that began with no marker is plain text to its end.
            "answer": {markers.end: "between parts"} if len(candidates) == 1 else {},
            "tool_calls": {},
        }
        for marker, next_state in by_state[state].items():
            if marker:
                transitions[marker] = next_state, (markers,)
    return transitions
