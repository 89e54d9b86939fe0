"""Parses tool calls as they stream, and gives their arguments as JSON, whatever the family."""

from collections.abc import Generator, Iterator
from typing import NamedTuple

from ..protocol.requests import Tools
from .arguments.json_format import Function, decoded
from .family import CallSyntax, NameLast
from .phrase import Phrase
from .schema.policies import read_tool_schema
from .schema.types import fits
from .streamed_text import StreamedText, collected

GAP = Phrase("~")


class ToolCallDelta(NamedTuple):
    number: int  # of its call, from 0
    name: str  # empty in all but a call's first delta
    arguments: str  # the next piece of their JSON


Deltas = Generator[ToolCallDelta | None, None, None]  # None asks for more of the reply


def callable_functions(tools: Tools) -> dict[str, Function]:
    named = {function["name"]: function for function in tools.functions}
    return {name: function for name, function in named.items() if tools.only in ("", name)}


def allows_several(syntax: CallSyntax, tools: Tools) -> bool:
    return bool(syntax.next_call) and tools.parallel and not tools.only


class CallReader:
    """Reads calls that follow each other with no text between them, from a trigger on."""

    def __init__(self, syntax: CallSyntax, functions: dict[str, Function], text: StreamedText):
        self._syntax, self._functions, self._text = syntax, functions, text
        self.count = 0  # of the calls that have begun
        self.is_in_call = False
        self.is_in_first_header = True
        self.end = text.position  # of the last whole call, or of the text that closes the calls

    def deltas(self) -> Deltas:
        """Ends where other text begins, which may be at once."""
        syntax, text, name_last = self._syntax, self._text, self._syntax.name_last
        headers = [GAP + syntax.header]
        reversed_openings = [GAP + name_last.opening] if name_last else []
        expected = headers + reversed_openings
        while True:
            phrase, name = yield from text.take_phrase(expected, self._functions)
            self.is_in_first_header = False
            if phrase is None:
                return
            if phrase is syntax.result:
                self.end = text.position
                return
            if name:
                yield from self._call(name)
            elif name_last and phrase is not syntax.end:
                is_valid = yield from self._call_with_name_last(name_last)
                if not is_valid:
                    return
            self.end, expected = text.position, [*headers, *reversed_openings, syntax.result]
            if phrase is not syntax.end:
                expected += [syntax.next_header, syntax.end]
                expected += [name_last.next_call] if name_last else []

    def _call(self, name: str) -> Deltas:
        syntax, text, number = self._syntax, self._text, self.count
        self.count, self.is_in_call = number + 1, True
        yield ToolCallDelta(number, name, "")
        yield from text.take_phrase([syntax.before_arguments])
        for piece in syntax.arguments.to_json(text, self._functions[name]):
            yield None if piece is None else ToolCallDelta(number, "", piece)
        yield from text.take_phrase([syntax.close])
        self.is_in_call = False

    def _call_with_name_last(self, form: NameLast) -> Generator[ToolCallDelta | None, None, bool]:
        """The grammar leaves this form alone, since a schema could only steer the name.

        So it is checked here once it is whole. Returns whether it was a valid call.
        """
        if (yield from self._text.skip_space()) != "{":
            return False
        arguments = yield from collected(self._syntax.arguments.to_json(self._text, {}))
        _, name = yield from self._text.take_phrase([form.name], self._functions)
        try:
            if not name or not fits(
                decoded(arguments), read_tool_schema(self._functions[name]).shapes
            ):
                return False
        except (ValueError, RecursionError):
            return False
        self.count += 1
        yield ToolCallDelta(self.count - 1, name, "")
        yield ToolCallDelta(self.count - 1, "", arguments)
        return True


class CallParser:
    """Is fed a reply's "tool_calls" part, which the grammar has kept well formed."""

    def __init__(self, syntax: CallSyntax, tools: Tools) -> None:
        self._text = StreamedText()
        self._reader = CallReader(syntax, callable_functions(tools), self._text)
        self._allows_several = allows_several(syntax, tools)
        self._deltas = self._parse()

    def feed(self, text: str) -> list[ToolCallDelta]:
        """At most two deltas for each call: its name, and more of its arguments."""
        self._text.unread += text
        deltas: list[ToolCallDelta] = []
        while delta := next(self._deltas):
            # The grammar cannot count the calls in reasoning, since they may be mere drafts.
            if delta.number and not self._allows_several:
                continue
            if deltas and not delta.name and not deltas[-1].name:
                delta = delta._replace(arguments=deltas.pop().arguments + delta.arguments)
            deltas.append(delta)
        return [delta for delta in deltas if delta.name or delta.arguments]

    def _parse(self) -> Iterator[ToolCallDelta | None]:
        """Never ends."""
        while True:
            yield from self._reader.deltas()
            self._text.take(1)
