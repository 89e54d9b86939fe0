"""Building blocks for a grammar in llguidance's Lark syntax. Each returns a piece of its source."""

import json
from collections.abc import Callable, Iterable, Sequence

from .json_schema import Schema, resolved, without_extra_properties

# With fixed white space more of the text is forced, and a reply cannot loop on blanks.
JSON_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
TERMINALS = ["TEXT: /(?s:.*)/", r"SPACE: /[ \n]{1,4}/"]


class LarkRules:
    """Collects a grammar's rules. Equal definitions share one rule."""

    def __init__(self) -> None:
        self._names: dict[tuple[str, str], str] = {}  # by attribute and definition
        self._named_rules: dict[str, str] = {}

    def source(self, start: str) -> str:
        """The whole grammar, with `start` as the definition of its start rule."""
        lines = [f"start: {start}"]
        lines += [f"{name}{attribute}: {text}" for (attribute, text), name in self._names.items()]
        lines += [f"{name}: {text}" for name, text in self._named_rules.items()]
        return "\n".join([*lines, *TERMINALS])

    def rule(self, definition: str, attribute: str = "") -> str:
        """Adds a rule, and returns its generated name."""
        return self._names.setdefault((attribute, definition), f"rule{len(self._names)}")

    def define(self, name: str, definition: str) -> None:
        """Adds a rule under a chosen name, which recursive rules need."""
        self._named_rules[name] = definition

    def lazy(self, terminals: str) -> str:
        """A lexeme that ends at its first match, and then cuts off every competing lexeme."""
        return self.rule(terminals, "[lazy]")

    def text_until(self, end: str) -> str:
        """Any text, up to and including the first `end`."""
        return self.lazy(f"TEXT {literal(end)}")

    def json(self, schema: Schema, *, lenient: bool = False) -> str:
        """A JSON value. `lenient` ignores the keywords that llguidance cannot enforce."""
        options = JSON_LAYOUT | {"lenient": lenient, "coerce_one_of": lenient}
        # Under allOf, each closed branch would ban the keys of the others.
        if '"allOf"' not in json.dumps(schema):
            schema = without_extra_properties(schema)
        return self.rule(f"%json {json.dumps(schema | {'x-guidance': options})}")


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if text else ""


def either(choices: Iterable[str]) -> str:
    listed = list(choices)
    return f"({' | '.join(listed)})" if any(listed) else ""


def object_members(
    schema: Schema,
    member: Callable[[str, object], str],
    separator: str = "",
    key_order: Callable[[Iterable[str]], Sequence[str]] = list,
) -> str:
    """The required members in order, with optional ones anywhere before, between or after them.

    `member(key, subschema)` gives the grammar of one member.
    """
    properties, required_keys = resolved(schema.get("properties"), {}), schema.get("required")
    required: list[str] = []
    optional: list[str] = []
    for key in key_order(properties):
        is_required = isinstance(required_keys, list) and key in required_keys
        (required if is_required else optional).append(member(key, properties[key]))
    if not optional:
        return f" {separator} ".join(required)
    any_optional, repeats = either(optional), f"{{0,{len(optional)}}}"
    trailing = f"({separator} {any_optional}){repeats}"
    if not required:
        return f"({any_optional} {trailing if len(optional) > 1 else ''})?"
    leading = f"({any_optional} {separator}){repeats}"
    between = f" {trailing} {separator} "
    return f"{leading} {between.join(required)} {trailing}"
