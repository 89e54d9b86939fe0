"""Reads tool calls as they stream, and gives their arguments as JSON, whatever the family."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from ..protocol.requests import Tools
from ..system.sequences import overlap
from .call_syntaxes import (
    GEMMA_QUOTE,
    XML_END,
    XML_KEY,
    XML_VALUE,
    CallSyntax,
    Schema,
    resolved,
    takes_text,
)

JSON_STEP = re.compile(r'\\.|[^\\"{}]+|["{}]', re.DOTALL)
XML_OPENING = re.compile(f"{XML_KEY}(.*?){XML_VALUE}|(?=</function>)")


class ToolCallDelta(NamedTuple):
    number: int  # of its call, from 0
    name: str  # in a call's first piece alone
    arguments: str


class CallParser:
    """It is fed the reply from the first trigger on, which the grammar has kept well formed.

    Each `_read…` is a generator of JSON text, and yields None when it needs more of the reply.
    """

    def __init__(self, syntax: CallSyntax, tools: Tools) -> None:
        self.count = 0  # of the calls that have begun
        self._syntax, self._held = syntax, ""
        self._schemas = {one["name"]: one.get("parameters") or {} for one in tools.functions}
        self._pieces = self._read_calls()

    def feed(self, text: str) -> list[ToolCallDelta]:
        """At most two for a call: its name, and more of its arguments."""
        self._held += text
        pieces: list[ToolCallDelta] = []
        while piece := next(self._pieces):
            if pieces and not (piece.name or pieces[-1].name):
                piece = piece._replace(arguments=pieces.pop().arguments + piece.arguments)
            pieces.append(piece)
        return [piece for piece in pieces if piece.name or piece.arguments]

    def _read_calls(self) -> Iterator[ToolCallDelta | None]:
        syntax = self._syntax
        choices = (
            [*syntax.openings, syntax.again or syntax.openings[0]],
            self._schemas,
            syntax.named,
        )
        head = re.compile("".join(f"({'|'.join(map(re.escape, texts))})" for texts in choices))
        read = {"json": self._read_json, "xml": self._read_xml, "gemma": self._read_gemma}
        while True:
            while not (found := head.search(self._held)):
                yield None
            self._take(found.end())
            number, self.count = self.count, self.count + 1
            yield ToolCallDelta(number, found[2], "")
            for text in read[syntax.arguments](self._schemas[found[2]]):
                yield None if text is None else ToolCallDelta(number, "", text)

    def _read_json(self, _schema: Schema) -> Iterator[str | None]:
        depth, in_string = 0, False
        while True:
            while not (found := JSON_STEP.match(self._held)):
                yield None
            yield (step := self._take(found.end()))
            in_string ^= step == '"'
            if (
                not in_string
                and step in ("{", "}")
                and not (depth := depth + 2 * (step == "{") - 1)
            ):
                return

    def _read_xml(self, schema: Schema) -> Iterator[str | None]:
        properties, separator = resolved(resolved(schema, schema).get("properties"), {}), ""
        yield "{"
        while True:
            while not (found := XML_OPENING.match(self._held)):
                yield None
            if (key := found[1]) is None:
                break
            self._take(found.end())
            yield f"{separator}{_quoted(key)}: "
            is_text, separator = takes_text(properties.get(key), schema), ", "
            yield from self._read_string(XML_END) if is_text else self._read_to(XML_END)
        yield "}"

    def _read_gemma(self, _schema: Schema) -> Iterator[str | None]:
        """JSON, but for its bare keys and its own quotes. The first brace is already read."""
        brackets, last = ["{"], "{"
        yield "{"
        while brackets:
            while not self._held:
                yield None
            if last in ("{", ",") and brackets[-1] == "{" and self._held[0] != "}":
                yield from self._read_string(":")
                yield (last := ": ")
            elif self._held[0] == GEMMA_QUOTE[0]:
                yield from self._read_to(GEMMA_QUOTE)
                yield from self._read_string(last := GEMMA_QUOTE)
            else:
                last = self._take(1)
                brackets = brackets[:-1] if last in "]}" else brackets + [last] * (last in "[{")
                yield ", " if last == "," else last

    def _read_string(self, end: str) -> Iterator[str | None]:
        yield '"'
        for text in self._read_to(end):
            yield text and _quoted(text)[1:-1]
        yield '"'

    def _read_to(self, end: str) -> Iterator[str | None]:
        while (at := self._held.find(end)) < 0:
            yield self._take(len(self._held) - overlap(self._held, end))
            yield None
        yield self._take(at + len(end))[:at]

    def _take(self, count: int) -> str:
        taken, self._held = self._held[:count], self._held[count:]
        return taken


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
