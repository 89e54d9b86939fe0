"""Writes the Lark grammar that holds a reply to a JSON schema, or to calls of its tools."""

import json
from collections.abc import Callable, Iterable
from typing import Any

from ..protocol.markers import Markers
from ..protocol.requests import Tools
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
from .markers import COMMON_FAMILIES, RARER_FAMILIES
from .parts import families_for, opened_by

# With one layout more text is forced, and a reply cannot lose itself in white space.
LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
ANSWER_CHANNELS = {COMMON_FAMILIES["gpt-oss"]: "final", RARER_FAMILIES["Muse"]: "user"}
NAMED_SUBSCHEMAS, SUBSCHEMAS = ("properties", "$defs", "definitions"), ("items", "anyOf", "oneOf")
SCALARS = ("number", "integer", "boolean", "null")
MOST_DEPTH = 5  # of a Gemma 4 argument; anything deeper is checked for its syntax alone
TERMINALS = ["TEXT: /(?s:.*)/", r"SPACE: /[ \n]{1,4}/"]


class Grammar:
    """Markers and triggers are plain text here, since the dialect spells their control tokens."""

    def __init__(self) -> None:
        self._names: dict[tuple[str, str], str] = {}  # of the rules, by attribute and definition
        self._more: list[str] = []

    def source(self, start: str) -> str:
        rules = (f"{name}{lazy}: {text}" for (lazy, text), name in self._names.items())
        return "\n".join([f"start: {start}", *rules, *self._more, *TERMINALS])

    def reasoning(self, markers: Markers | None, prompt: str) -> str:
        """What may come first. It is free text, up to its closing marker."""
        ending = prompt[-200:].rstrip()
        markers = opened_by(prompt, families_for(markers)) or markers
        if not markers or ending.endswith(markers.close):
            return ""
        rest = f"{self._until(markers.close)} SPACE? {_literal(markers.lead)}"
        if ending.endswith(opening := markers.open + markers.body):
            return rest
        return f"({self._lazy(f'SPACE? {_literal(opening)}')} {rest})?"

    def answer(self, schema: Schema, markers: Markers | None) -> str:
        if markers and markers.body:
            header = markers.answer + ANSWER_CHANNELS.get(markers, "") + markers.body
            return f"SPACE? {_literal(header)} {self._json(schema)}"
        header = f"({_literal(markers.answer)} SPACE?)?" if markers and markers.answer else ""
        return f"{header} {self._json(schema)}"

    def calls(self, tools: Tools, syntax: CallSyntax, *, after_text: bool) -> str:
        functions = [one for one in tools.functions if tools.only in ("", one["name"])]
        call = self._rule(_either(self._call(one, syntax) for one in functions))
        before = _literal(syntax.before_forced)
        if after_text:
            before = "SPACE?" if syntax.only_at_start else "TEXT"
        opening = _either(
            f"{self._lazy(f'{before} {_literal(trigger)}')} {_either(map(_literal, leads))}"
            for trigger, leads in syntax.triggers.items()
        )
        several = syntax.again and tools.parallel and not tools.only
        further = f"({_literal(syntax.again)} {call})*" if several else ""
        return f"{opening} {call} {further} {_literal(syntax.end)}"

    def _call(self, function: dict[str, Any], syntax: CallSyntax) -> str:
        root = (function.get("parameters") or {"properties": {}}) | {"type": "object"}
        if syntax.arguments == "json":
            arguments = self._json(root, lenient=True)
        elif syntax.arguments == "xml":
            arguments = _members(resolved(root, root), lambda k, v: self._xml(k, v, root), "", list)
        else:
            arguments = self._gemma_members(resolved(root, root), root, MOST_DEPTH)
        heads = _either(_literal(function["name"] + named) for named in syntax.named)
        return f"{heads} {arguments} {_literal(syntax.close)}"

    def _xml(self, key: str, schema: object, root: Schema) -> str:
        found = resolved(schema, root)
        if not takes_text(schema, root):
            value = (
                f"{self._json(_with_definitions(found, root), lenient=True)} {_literal(XML_END)}"
            )
        elif choices := _listed_values(found):
            value = _either(_literal(choice + XML_END) for choice in choices)
        else:
            value = self._until(XML_END)
        return self._rule(f"{_literal(XML_KEY + key + XML_VALUE)} {value}")

    def _gemma_members(self, schema: Schema, root: Schema, depth: int) -> str:
        """With the closing brace. Gemma 4's template sorts the keys."""

        def member(key: str, value: object) -> str:
            return self._rule(f"{_literal(key + ':')} {self._gemma(value, root, depth - 1)}")

        if "properties" not in schema:
            self._any_gemma()
            return 'members? "}"'
        return _members(schema, member, '","', lambda keys: sorted(keys, key=str.lower)) + ' "}"'

    def _gemma(self, schema: object, root: Schema, depth: int) -> str:
        found = resolved(schema, root) if depth > 0 else {}
        kind, choices = found.get("type"), found.get("anyOf") or found.get("oneOf")
        values = _listed_values(found)
        if values and not any(isinstance(value, list | dict) for value in values):
            quoted = (f"{GEMMA_QUOTE}{v}{GEMMA_QUOTE}" for v in values if isinstance(v, str))
            if takes_text(found, root):
                return _either(map(_literal, quoted))
            bare = [value for value in values if not isinstance(value, str)]
            return _either([*map(_literal, quoted), self._json({"enum": bare})])
        if isinstance(kind, list):
            choices = [found | {"type": one} for one in kind]
        if isinstance(choices, list) and choices:
            return _either(self._gemma(choice, root, depth - 1) for choice in choices)
        if kind in SCALARS:
            return self._json(_with_definitions(found, root), lenient=True)
        if kind == "string":
            return self._gemma_string()
        if kind == "array":
            item = self._rule(self._gemma(found.get("items"), root, depth - 1))
            return f'"[" {_items(item, found.get("minItems"), found.get("maxItems"))} "]"'
        if kind == "object":
            return f'"{{" {self._gemma_members(found, root, depth)}'
        return self._any_gemma()

    def _gemma_string(self) -> str:
        return f"{_literal(GEMMA_QUOTE)} {self._until(GEMMA_QUOTE)}"

    def _any_gemma(self) -> str:
        scalar = self._json({"type": list(SCALARS)})
        self._more = [
            f'value: {self._gemma_string()} | {scalar} | "[" items? "]" | "{{" members? "}}"',
            'items: value ("," value)*',
            'members: KEY value ("," KEY value)*',
            r"KEY: /[^:{}\[\],<\s][^:{}\[\],<\n]*:/",
        ]
        return "value"

    def _json(self, schema: Schema, *, lenient: bool = False) -> str:
        """`lenient` passes over keywords that llguidance cannot enforce."""
        options = LAYOUT | {"lenient": lenient, "coerce_one_of": lenient}
        is_composed = '"allOf"' in json.dumps(schema)
        chosen = (schema if is_composed else _closed(schema)) | {"x-guidance": options}
        return self._rule(f"%json {json.dumps(chosen)}")

    def _until(self, end: str) -> str:
        return self._lazy(f"TEXT {_literal(end)}")

    def _lazy(self, terminals: str) -> str:
        """It ends at its first match, and then no other terminal goes on."""
        return self._rule(terminals, "[lazy]")

    def _rule(self, definition: str, attribute: str = "") -> str:
        return self._names.setdefault((attribute, definition), f"rule{len(self._names)}")


def reply_grammar(
    schema: Schema | None,
    tools: Tools | None,
    syntax: CallSyntax,
    markers: Markers | None,
    prompt: str,
) -> str:
    grammar = Grammar()
    answer = "TEXT" if schema is None else grammar.answer(schema, markers)
    if tools:
        is_free = tools.choice == "auto"
        calls = grammar.calls(tools, syntax, after_text=is_free and schema is None)
        answer = _either([calls, answer]) if is_free else calls
    return grammar.source(f"{grammar.reasoning(markers, prompt)} {answer}")


def _members(
    schema: Schema,
    member: Callable[[str, object], str],
    separator: str,
    ordered: Callable[[Iterable[str]], list[str]],
) -> str:
    """The required ones in order, and the others wherever the model likes."""
    properties, needed = resolved(schema.get("properties"), {}), schema.get("required")
    rules = {key: member(key, properties[key]) for key in ordered(properties)}
    required = [rules.pop(key) for key in list(rules) if isinstance(needed, list) and key in needed]
    if not rules:
        return f" {separator} ".join(required)
    optional, most = _either(rules.values()), len(rules)
    after = f"({separator} {optional}){{0,{most}}}"
    if not required:
        return f"({optional} {after * (most > 1)})?"
    between = f" {after} {separator} "
    return f"({optional} {separator}){{0,{most}}} {between.join(required)} {after}"


def _items(item: str, least: object, most: object) -> str:
    least = least if type(least) is int and least > 0 else 0
    limit = most - 1 if type(most) is int else ""
    if most == 0:
        return ""
    several = item if limit == 0 else f'{item} ("," {item}){{{max(0, least - 1)},{limit}}}'
    return several if least else f"({several})?"


def _closed(schema: Any) -> Any:
    """Objects take only the keys that they name, unless they say otherwise, as in llama.cpp."""
    if isinstance(schema, list):
        return list(map(_closed, schema))
    if not isinstance(schema, dict):
        return schema
    properties, required = schema.get("properties"), schema.get("required", [])
    if properties is not None and schema.keys() & {"anyOf", "oneOf", "$ref", "patternProperties"}:
        return schema  # its keys are declared in more than one place
    closed = schema | {key: _closed(schema[key]) for key in SUBSCHEMAS if key in schema}
    for key in NAMED_SUBSCHEMAS:
        if isinstance(schema.get(key), dict):
            closed[key] = {name: _closed(one) for name, one in schema[key].items()}
    is_whole = isinstance(properties, dict) and isinstance(required, list)
    if is_whole and all(str(key) in schema["properties"] for key in required):
        closed.setdefault("additionalProperties", False)
    return closed


def _with_definitions(schema: Schema, root: Schema) -> Schema:
    return {key: root[key] for key in ("$defs", "definitions") if key in root} | schema


def _listed_values(schema: Schema) -> list[Any]:
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    return values if isinstance(values, list) else []


def _either(choices: Iterable[str]) -> str:
    listed = list(choices)
    return f"({' | '.join(listed)})" if any(listed) else ""


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if text else ""
