"""What a family of models declares: its reasoning markers, and how it writes a tool call."""

import re
from typing import NamedTuple

from ..protocol.markers import Markers
from .json_schema import Schema
from .lark import LarkRules
from .streamed_text import Output, StreamedText

# Stands wherever a template or a model writes a call's id. Clients get ids from the server.
CALL_ID = "a1b2c3d4e"
JSON_LEXEME = re.compile(r'\\.|[^\\"{}]+|["{}]', re.DOTALL)  # an escape, other text, or one of "{}


class ArgumentFormat:
    """How a call's arguments are written: here as JSON. A family with another way overrides it."""

    sample = '{"x": 1}'  # how the arguments {"x": 1} begin; used to recognise a template's format
    delimiters: tuple[str, ...] = ()  # those that may be control tokens

    def grammar(self, rules: LarkRules, schema: Schema) -> str:
        """Lark source for arguments that fit `schema`."""
        return rules.json(schema, lenient=True)

    def to_json(self, text: StreamedText, schema: Schema) -> Output:
        """Consumes one call's arguments, and yields them as pieces of JSON."""
        depth, in_string = 0, False
        while True:
            lexeme = (yield from text.take_match(JSON_LEXEME.match))[0]
            yield lexeme
            if lexeme == '"':
                in_string = not in_string
            elif lexeme in ("{", "}") and not in_string:
                depth += 1 if lexeme == "{" else -1
                if depth == 0:
                    return


class CallSyntax(NamedTuple):
    """The fixed text of tool calls. The grammar enforces it, and the parser relies on that.

    trigger before_name NAME after_name ARGUMENTS close
    [next_call NAME after_name ARGUMENTS close]…
    end
    """

    name: str  # stored with each run, so it must not change
    triggers: dict[str, tuple[str, ...]]  # each with what may stand between it and the name
    after_name: tuple[str, ...]  # alternatives; the first is the template's own
    close: str = ""
    next_call: str = ""  # empty if a turn holds only one call
    end: str = ""
    arguments: ArgumentFormat = ArgumentFormat()
    only_at_start: bool = False  # later in an answer, the trigger is ordinary text
    before_forced: str = ""  # precedes the trigger when the reply must be a call

    @property
    def openings(self) -> list[str]:
        """Each way to begin the first call, up to its name. The first is the template's own."""
        return [
            trigger + before_name
            for trigger, alternatives in self.triggers.items()
            for before_name in alternatives
        ]

    @property
    def texts(self) -> list[str]:
        fixed = [*self.openings, *self.after_name, self.close, self.next_call, self.end]
        return [*fixed, *self.arguments.delimiters]


class Family(NamedTuple):
    markers: Markers | None = None
    # No ordinary reply begins like these markers, so they are looked for in any model's reply.
    # Otherwise they count only if the model's template has them.
    markers_are_common: bool = False
    answer_channel: str = ""  # follows `markers.answer` in the header of the final answer
    call_syntaxes: tuple[CallSyntax, ...] = ()
