"""Arguments that have JSON's brackets and commas, but their own keys, strings and constants."""

import re

from ..streamed_text import Output, StreamedText, Waiting, json_text
from .json_format import ArgumentFormat, Function

CONSTANTS_WITH_PYTHONS = {None: ("null", "None"), True: ("true", "True"), False: ("false", "False")}
JSON_CONSTANTS = {python: plain for plain, python in CONSTANTS_WITH_PYTHONS.values()}
SCALAR = re.compile(r".[^\s,)\]}]*(?=[\s,)\]}])")  # a number or a constant, once it has ended


class LiteralFormat(ArgumentFormat):
    """The outermost opening bracket is not part of the arguments: it ends the call's header."""

    quotes = ""  # each character that begins a string

    def read_key(self, text: StreamedText, *, is_outermost: bool) -> Waiting[str]:
        """Consumes a key, and the sign between it and its value."""
        raise NotImplementedError

    def read_string(self, text: StreamedText) -> Output:
        """Consumes a string with its quotes, and yields it as JSON."""
        raise NotImplementedError

    def to_json(self, text: StreamedText, function: Function) -> Output:
        closers = ["}"]  # in JSON, of the containers that are open
        separator, begins_member = "", True
        yield "{"
        while closers:
            character = yield from text.skip_space()
            if character == ",":  # written only if a member follows, since Python allows a last one
                text.take(1)
                separator, begins_member = ", ", True
                continue
            if character in ")]}":
                text.take(1)
                separator, begins_member = "", False
                yield closers.pop()
                continue
            yield separator
            if begins_member and closers[-1] == "}":
                key = yield from self.read_key(text, is_outermost=len(closers) == 1)
                yield f"{json_text(key)}: "
                character = yield from text.skip_space()
            separator, begins_member = "", character in "[{"
            if begins_member:
                closers.append("]" if character == "[" else "}")
                yield text.take(1)
            elif character in self.quotes:
                yield from self.read_string(text)
            else:
                scalar = (yield from text.take_match(SCALAR.match))[0]
                yield JSON_CONSTANTS.get(scalar, scalar)
