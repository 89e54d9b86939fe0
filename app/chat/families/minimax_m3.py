"""MiniMax M3, whose arguments are XML at every depth. A token of its own, here §, begins each tag.

§<tool_call>
§<invoke name="f">§<x>1§</x>§<tags>§<item>a§</item>§</tags>§</invoke>
§</tool_call>

No value shows its type, and the template leaves out a member that is null.
"""

from collections.abc import Sequence
from dataclasses import replace

from ..arguments.bare_values import narrowed, read_bare_value, typed_json, types_of_key
from ..arguments.json_format import ArgumentFormat, Function
from ..family import CallSyntax, Family
from ..phrase import Phrase
from ..schema.lark import LarkRules, either, literal
from ..schema.policies import read_tool_schema
from ..schema.quoting import UNQUOTED
from ..schema.types import (
    ANY_VALUE,
    NULL,
    ArrayType,
    ConstantType,
    NumberType,
    ObjectType,
    SchemaNode,
    StringType,
    ValueType,
    arrays_of_length,
    fits,
    item_types,
)
from ..schema.value_grammar import UnnamedKeys, ValueGrammar
from ..streamed_text import Output, StreamedText, Waiting, json_text

TAG = "]<]minimax[>[<"  # how every tag begins, an opening or a closing one
NEXT_TAG, TAG_END, ITEM = Phrase(TAG), Phrase(">"), "item"
MAX_DEPTH = 100  # what is nested deeper stays text

Content = str | list[tuple[str, "Content"]]  # of an element: its text, or its children by name


class XmlFormat(ArgumentFormat):
    opening = f"~{TAG}"
    delimiters = (TAG,)

    def grammar(self, rules: LarkRules, *, checks_strings: bool) -> ValueGrammar:
        return XmlGrammar(rules, checks_strings=checks_strings)

    def to_json(self, text: StreamedText, function: Function) -> Output:
        shapes: Sequence[ObjectType] = read_tool_schema(function).shapes
        keys: list[str] = []
        yield "{"
        while not (key := (yield from text.take_until(TAG_END))).startswith("/"):
            yield f"{', ' if keys else ''}{json_text(key)}: "
            keys.append(key)
            types = types_of_key(shapes, key) or ANY_VALUE.types
            if _is_text(types):
                value = yield from read_bare_value(
                    text, NEXT_TAG, types, has_python_constants=False
                )
                yield from text.take_until(TAG_END)
            else:
                value = _json_of((yield from _read_content(text)), types)
                yield value
            shapes = narrowed(shapes, key, value)
            yield from text.take_until(NEXT_TAG)
        for key in _left_out(shapes, keys):
            yield f"{', ' if keys else ''}{json_text(key)}: null"
            keys.append(key)
        yield "}"


def _is_text(types: Sequence[ValueType]) -> bool:
    """Whether the value has no children, and is the empty string when it is empty."""
    has_children = any(isinstance(kind, ArrayType | ObjectType) for kind in types)
    return not has_children and (NULL not in types or fits("", types))


def _read_content(text: StreamedText, depth: int = 0) -> Waiting[Content]:
    """Consumes what follows an opening tag, up to the end of its closing tag."""
    leading = yield from text.take_until(NEXT_TAG)
    children: list[tuple[str, Content]] = []
    open_tags = 0  # of those beyond `MAX_DEPTH`
    while not (name := (yield from text.take_until(TAG_END))).startswith("/") or open_tags:
        if depth < MAX_DEPTH:
            children.append((name, (yield from _read_content(text, depth + 1))))
            yield from text.take_until(NEXT_TAG)
        else:
            open_tags += -1 if name.startswith("/") else 1
            leading += f"<{name}>{(yield from text.take_until(NEXT_TAG))}"
    return children or leading


def _json_of(content: Content, types: Sequence[ValueType]) -> str:
    if isinstance(content, str) and (content.strip() or fits(content, types)):
        scalars = [kind for kind in types if not isinstance(kind, ArrayType | ObjectType)]
        return typed_json(content, scalars, has_python_constants=False)
    children = content if isinstance(content, list) else []
    keys = [key for key, _ in children]
    arrays = arrays_of_length(types, len(keys)) if set(keys) <= {ITEM} else []
    if arrays:
        items = (_json_of(item, item_types(arrays, at)) for at, (_, item) in enumerate(children))
        return f"[{', '.join(items)}]"
    objects = [kind for kind in types if isinstance(kind, ObjectType)]
    shapes: Sequence[ObjectType] = [s for s in objects if _without_nulls(s).allows_keys(keys)]
    if not children and not shapes:
        return "null" if NULL in types else json_text(content)
    for key, child in children:
        if isinstance(child, str):
            shapes = narrowed(shapes, key, _json_of(child, types_of_key(shapes, key)))
    members = [
        f"{json_text(key)}: {_json_of(child, types_of_key(shapes, key) or ANY_VALUE.types)}"
        for key, child in children
    ]
    members += [f"{json_text(key)}: null" for key in _left_out(shapes, keys)]
    return f"{{{', '.join(members)}}}"


def _without_nulls(shape: ObjectType) -> ObjectType:
    required = frozenset(key for key in shape.required if NULL not in shape.properties[key].types)
    return replace(shape, required=required)


def _left_out(shapes: Sequence[ObjectType], keys: Sequence[str]) -> list[str]:
    """The required keys that are missing because they are null."""
    fitting = [shape for shape in shapes if _without_nulls(shape).allows_keys(keys)]
    return min((sorted(shape.required - set(keys)) for shape in fitting), key=len, default=[])


class XmlGrammar(ValueGrammar):
    """Each value ends with the start of its closing tag. All that end so are lazy lexemes."""

    def arguments(self, shapes: Sequence[ObjectType]) -> str:
        members = (self.members(_without_nulls(shape), self.member, "", "") for shape in shapes)
        return f'{either(members)} "/invoke>"'

    def definition(self, kind: ValueType) -> str:
        if isinstance(kind, ConstantType | NumberType):
            optional = "?" if kind == NULL else ""
            return self._up_to_tag(f"({super().definition(kind)}){optional}")
        return super().definition(kind)

    def string(self, kind: StringType) -> str:
        return self._up_to_tag(self.unquoted_body(kind))

    def array(self, kind: ArrayType) -> str:
        items = self.items(kind, lambda node: self.member(ITEM, node), "")
        return f"{self._up_to_tag('GAP?')} {items}"

    def object(self, kind: ObjectType) -> str:
        members = self.members(_without_nulls(kind), self.member, "", "")
        return f"{self._up_to_tag('GAP?')} {members}"

    def member(self, key: str | UnnamedKeys, node: SchemaNode) -> str:
        if isinstance(key, str):
            opening, closing = literal(f"{key}>"), literal(f"/{key}>")
        else:
            name = rf"{self.key_body(key, UNQUOTED)} & /[^\/>\n][^>\n]*/"
            opening, closing = self.rules.terminal(f'({name}) ">"'), r"/\/[^>\n]+>/"
        return f"{opening} {self.value(node.types)} {closing} {self._up_to_tag('GAP?')}"

    def _up_to_tag(self, terminal: str) -> str:
        return self.rules.lazy(f"{terminal} {literal(TAG)}")


INVOKE = f'{TAG}invoke name="'
CALLS = CallSyntax(
    name="MiniMax M3",
    opening=Phrase(f"{TAG}tool_call>~{INVOKE}", INVOKE),
    after_name=Phrase('">'),
    arguments=XmlFormat(),
    next_call=Phrase(f"~{INVOKE}"),
    end=Phrase(f"~{TAG}/tool_call>"),
)
FAMILY = Family(call_syntaxes=(CALLS,))
