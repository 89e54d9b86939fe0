"""Parses tool calls as they stream, and gives their arguments as JSON, whatever the family."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..protocol.requests import Tools
from .family import CallSyntax
from .streamed_text import StreamedText


class ToolCallDelta(NamedTuple):
    number: int  # of its call, from 0
    name: str  # empty in all but a call's first delta
    arguments: str  # the next piece of their JSON


class CallParser:
    """Is fed a reply's "tool_calls" part, which the grammar has kept well formed."""

    def __init__(self, syntax: CallSyntax, tools: Tools) -> None:
        self._syntax, self._text = syntax, StreamedText()
        self._schemas = {
            function["name"]: function.get("parameters") or {} for function in tools.functions
        }
        self._deltas = self._parse()

    def feed(self, text: str) -> list[ToolCallDelta]:
        """At most two deltas for each call: its name, and more of its arguments."""
        self._text.unread += text
        deltas: list[ToolCallDelta] = []
        while delta := next(self._deltas):
            if deltas and not delta.name and not deltas[-1].name:
                delta = delta._replace(arguments=deltas.pop().arguments + delta.arguments)
            deltas.append(delta)
        return [delta for delta in deltas if delta.name or delta.arguments]

    def _parse(self) -> Iterator[ToolCallDelta | None]:
        """Never ends. Yields None when it needs more of the reply."""
        syntax, number = self._syntax, 0
        openings = [*syntax.openings, syntax.next_call] if syntax.next_call else syntax.openings
        header = re.compile(
            f"({_any_of(openings)})(?P<name>{_any_of(self._schemas)})({_any_of(syntax.after_name)})"
        )
        while True:
            name = (yield from self._text.take_match(header.search))["name"]
            yield ToolCallDelta(number, name, "")
            for text in syntax.arguments.to_json(self._text, self._schemas[name]):
                yield None if text is None else ToolCallDelta(number, "", text)
            number += 1


def _any_of(texts: Iterable[str]) -> str:
    return "|".join(map(re.escape, texts))
