"""Gemma 4. Its arguments are like JSON, but with bare keys and a token of its own for quotes.

<|channel>thought REASONING<channel|>ANSWER
<|tool_call>call:f{text:<|"|>Hi<|"|>,x:1}<tool_call|>
"""

from functools import partial

from ...protocol.markers import Markers
from ..family import ArgumentFormat, CallSyntax, Family
from ..json_schema import Schema, listed_values, resolved, takes_string, with_definitions
from ..lark import LarkRules, either, literal, object_members
from ..streamed_text import Output, StreamedText

QUOTE = '<|"|>'
SCALAR_TYPES = ("number", "integer", "boolean", "null")
MAX_DEPTH = 5  # a value nested deeper is checked for its syntax, but not against the schema


class GemmaArguments(ArgumentFormat):
    """The opening brace is not part of them: it ends the function's name."""

    sample = "x:1"
    delimiters = (QUOTE,)

    def grammar(self, rules: LarkRules, schema: Schema) -> str:
        return _ValueGrammar(rules, schema).object_body(resolved(schema, schema), MAX_DEPTH)

    def to_json(self, text: StreamedText, schema: Schema) -> Output:
        open_brackets, expects_key = ["{"], True
        yield "{"
        while open_brackets:
            while not text.unread:
                yield None
            character = text.unread[0]
            if expects_key and character != "}":
                yield from text.read_as_json_string(":")
                yield ": "
                expects_key = False
            elif character == QUOTE[0]:
                yield from text.read_until(QUOTE)  # skips the opening quote
                yield from text.read_as_json_string(QUOTE)
            else:
                text.take(1)
                if character in "[{":
                    open_brackets.append(character)
                elif character in "]}":
                    open_brackets.pop()
                expects_key = character in "{," and open_brackets[-1] == "{"
                yield ", " if character == "," else character


class _ValueGrammar:
    """Translates a JSON schema to Lark, since llguidance's own translation only knows JSON."""

    def __init__(self, rules: LarkRules, root: Schema) -> None:
        self._rules, self._root = rules, root

    def object_body(self, schema: Schema, depth_left: int) -> str:
        """An object's members and its closing brace."""

        def member(key: str, value: object) -> str:
            return self._rules.rule(f"{literal(key + ':')} {self._value(value, depth_left - 1)}")

        if "properties" not in schema:
            self._define_any_value()
            return 'members? "}"'
        in_template_order = partial(sorted, key=str.lower)
        return object_members(schema, member, '","', in_template_order) + ' "}"'

    def _value(self, schema: object, depth_left: int) -> str:
        found = resolved(schema, self._root) if depth_left > 0 else {}
        kind, choices = found.get("type"), found.get("anyOf") or found.get("oneOf")
        values = listed_values(found)
        if values and not any(isinstance(value, list | dict) for value in values):
            quoted = [literal(QUOTE + value + QUOTE) for value in values if isinstance(value, str)]
            if takes_string(found, self._root):
                return either(quoted)
            unquoted = [value for value in values if not isinstance(value, str)]
            return either([*quoted, self._rules.json({"enum": unquoted})])
        if isinstance(kind, list):
            choices = [found | {"type": type_name} for type_name in kind]
        if isinstance(choices, list) and choices:
            return either(self._value(choice, depth_left - 1) for choice in choices)
        if kind in SCALAR_TYPES:
            return self._rules.json(with_definitions(found, self._root), lenient=True)
        if kind == "string":
            return self._string()
        if kind == "array":
            item = self._rules.rule(self._value(found.get("items"), depth_left - 1))
            return f'"[" {_items(item, found.get("minItems"), found.get("maxItems"))} "]"'
        if kind == "object":
            return f'"{{" {self.object_body(found, depth_left)}'
        self._define_any_value()
        return "value"

    def _string(self) -> str:
        return f"{literal(QUOTE)} {self._rules.text_until(QUOTE)}"

    def _define_any_value(self) -> None:
        """The rules `value`, `items` and `members`, which check only the syntax."""
        scalar, define = self._rules.json({"type": list(SCALAR_TYPES)}), self._rules.define
        define("value", f'{self._string()} | {scalar} | "[" items? "]" | "{{" members? "}}"')
        define("items", 'value ("," value)*')
        define("members", 'KEY value ("," KEY value)*')
        define("KEY", r"/[^:{}\[\],<\s][^:{}\[\],<\n]*:/")


def _items(item: str, min_items: object, max_items: object) -> str:
    """A comma-separated list. A bound that is not an integer is ignored."""
    if max_items == 0:
        return ""
    least = min_items if type(min_items) is int and min_items > 0 else 0
    most_further = max_items - 1 if type(max_items) is int else ""
    items = item
    if most_further != 0:
        items += f' ("," {item}){{{max(0, least - 1)},{most_further}}}'
    return items if least else f"({items})?"


CALLS = CallSyntax(
    name="Gemma 4",
    triggers={"<|tool_call>": ("call:",)},
    after_name=("{",),
    close="<tool_call|>",
    next_call="<|tool_call>call:",
    arguments=GemmaArguments(),
)
FAMILY = Family(
    markers=Markers(open="<|channel>thought", close="<channel|>"),
    markers_are_common=True,
    call_syntaxes=(CALLS,),
)
