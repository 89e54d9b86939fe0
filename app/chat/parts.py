"""Splits a reply into reasoning, answer and tool calls as it streams.

The parser is a state machine over text, so it does not matter how markers fall into tokens.
"""

import copy
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from ..protocol.events import RunStarted
from ..protocol.markers import Markers
from ..protocol.requests import Tools
from ..system.sequences import overlap
from .families import CALL_SYNTAXES, candidate_markers
from .family import CallSyntax
from .phrase import PhraseMatch
from .streamed_text import StreamedText
from .tool_calls import CallReader, callable_functions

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
]
Candidates = tuple[Markers, ...]  # the markers of each family that the reply may still be of
Transitions = dict[str, tuple[State, Candidates]]  # by the marker that causes them

# Text that is read in any other state belongs to no part.
PART_OF: dict[State, Part] = {"reasoning": "reasoning", "answer": "answer"}
REASONING_STATES = ("reasoning start", "reasoning")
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


class PossibleCalls:
    """The reply from a trigger on, until it is known how much of that is calls."""

    def __init__(self, syntax: CallSyntax, tools: Tools, trigger: str, start: int) -> None:
        self._syntax, self._trigger, self.start = syntax, trigger, start
        self._text = StreamedText()
        self._text.position = start
        self.reader = CallReader(syntax, callable_functions(tools), self._text)
        self._deltas = self.reader.deltas()
        self.is_over = False

    @property
    def fed_to(self) -> int:
        return self._text.position + len(self._text.unread)

    @property
    def certain_to(self) -> int:
        """The offset up to which the reply is surely calls."""
        return self.fed_to if self.reader.is_in_call else self.reader.end

    def looks_like_a_header(self, unfinished: str) -> bool:
        """A bare trigger may be a mention, and Llama 3's brace may begin any answer in JSON."""
        if not self.reader.is_in_first_header:
            return False
        if self._syntax.only_at_start:
            return isinstance(self._syntax.opening.match(unfinished), PhraseMatch)
        return unfinished.strip() != self._trigger

    def feed(self, text: str) -> None:
        self._text.unread += text
        self.is_over = not any(delta is None for delta in self._deltas)


class ReplyParser:
    """A call is a whole header with the name of an offered tool, so a mere mention is text.

    Calls within reasoning are held back. They count if the reply ends with them, since models do
    forget the closing marker. If the reasoning goes on, they were only drafts.
    """

    def __init__(
        self,
        own_markers: Markers | None,
        prompt: str,
        call_syntax: CallSyntax | None = None,
        tools: Tools | None = None,
    ) -> None:
        """Without `call_syntax` and `tools`, what looks like a tool call is ordinary text."""
        self.call_syntax, self._tools = call_syntax, tools
        self.spans: list[PartSpan] = []
        self.length = 0  # of all the text that was fed
        self._pending = ""  # may yet turn out to be a marker, or the white space before one
        self._calls: PossibleCalls | None = None
        self._state: State = "start"
        self._candidates = candidate_markers(own_markers)
        if opened := opened_by(prompt, self._candidates):
            self._state, self._candidates = "reasoning start", (opened,)

    @classmethod
    def for_run(cls, started: RunStarted) -> "ReplyParser":
        call_syntax = CALL_SYNTAXES.get(started.call_syntax or "")
        tools = started.request.tools or None
        return cls(started.markers or None, started.rendered_prompt, call_syntax, tools)

    def feed(self, text: str, *, is_last: bool = False) -> None:
        self._pending += text
        self.length += len(text)
        while self._pending:
            if self._calls:
                has_moved_on = self._read_calls(self._calls, is_last)
            elif self._state in BOUNDARY_STATES:
                has_moved_on = self._leave_boundary(is_last)
            else:
                has_moved_on = self._read_to_marker(is_last)
            if not has_moved_on:
                return

    def finished(self) -> "ReplyParser":
        """A copy that holds nothing back, as if the reply ended here."""
        whole = copy.copy(self)  # it shares `_calls`, but has no new text to feed to that
        whole.spans = list(map(copy.copy, self.spans))
        whole.feed("", is_last=True)
        return whole

    def text_of(self, part: Part, reply: str) -> str:
        """`reply` is the text that was fed."""
        return "\n\n".join(reply[span.start : span.end] for span in self.spans if span.part == part)

    @property
    def _position(self) -> int:
        """The offset of the pending text."""
        return self.length - len(self._pending)

    def _markers(self) -> list[str]:
        """The markers and the triggers that count in this state."""
        markers, syntax = list(_marker_transitions(self._state, self._candidates)), self.call_syntax
        is_at_start = self._state in BOUNDARY_STATES and self._state not in REASONING_STATES
        if syntax and self._tools and (is_at_start or not syntax.only_at_start):
            return markers + syntax.triggers
        return markers

    def _leave_boundary(self, is_last: bool) -> bool:
        """Returns False if more text is needed to tell whether a marker comes next."""
        text, markers = self._pending.lstrip(), self._markers()
        may_become_marker = not text or any(
            marker != text and marker.startswith(text) for marker in markers
        )
        if may_become_marker and not is_last:
            return False
        if marker := max(filter(text.startswith, markers), key=len, default=""):
            self._follow(marker, len(self._pending) - len(text))
        else:
            self._begin_text()
        return True

    def _begin_text(self) -> None:
        if self._state in BOUNDARY_STATES:
            if self._state != "start":  # a reply without markers keeps its leading white space
                self._pending = self._pending.lstrip()
            self._state = BOUNDARY_STATES[self._state]

    def _read_to_marker(self, is_last: bool) -> bool:
        """Returns False if no whole marker is pending."""
        text, markers = self._pending, self._markers()
        if found := [(text.find(marker), marker) for marker in markers if marker in text]:
            position, marker = min(found)
            released = len(text[:position].rstrip())
            self._release(released, PART_OF.get(self._state))
            self._follow(marker, position - released)
            return True
        if markers:  # keep back a marker's possible start, and the white space before it
            partial_marker = 0 if is_last else max(overlap(text, marker) for marker in markers)
            text = text[: len(text) - partial_marker].rstrip()
        self._release(len(text), PART_OF.get(self._state))
        return False

    def _follow(self, marker: str, position: int) -> None:
        """`position` is the marker's in the pending text, of which the rest before it is blank."""
        if transition := _marker_transitions(self._state, self._candidates).get(marker):
            self._state, self._candidates = transition
            self._pending = self._pending[position + len(marker) :]
        elif self.call_syntax and self._tools:
            start = self._position + position
            self._calls = PossibleCalls(self.call_syntax, self._tools, marker, start)

    def _read_calls(self, calls: PossibleCalls, is_last: bool) -> bool:
        """Returns False if more text is needed to tell where the calls end, or if they are any."""
        if calls.fed_to < self.length and not calls.is_over:
            calls.feed(self._pending[calls.fed_to - self._position :])
        end, has_call = calls.certain_to, calls.reader.count > 0
        rest = self._pending[max(0, end - self._position) :]
        in_reasoning = self._state in REASONING_STATES
        is_cut_off = is_last and not calls.is_over
        if is_cut_off and (has_call or (calls.looks_like_a_header(rest) and not in_reasoning)):
            end, has_call, rest = end + len(rest), True, ""
        is_settled = is_last or (calls.is_over and not (in_reasoning and rest.isspace()))
        are_calls = has_call and (not in_reasoning or (is_settled and not rest.strip()))
        if are_calls:
            self._release(max(0, calls.start - self._position), None)
            self._release(end - self._position, "tool_calls")
            self._state = "between parts"
        elif is_settled:
            self._begin_text()
            self._release(max(end, calls.start + 1) - self._position, PART_OF.get(self._state))
        if is_settled:
            self._calls = None
        return is_settled

    def _release(self, count: int, part: Part | None) -> None:
        """Gives the first `count` pending characters to the part, or drops them."""
        start = self._position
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
        }
        for marker, next_state in by_state[state].items():
            if marker:
                transitions[marker] = next_state, (markers,)
    return transitions
