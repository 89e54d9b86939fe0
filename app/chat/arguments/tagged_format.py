"""Arguments that are each written between tags, with bare strings and JSON for other values.

A value ends where its closing tag is followed by the start of another tag, so a string may
mention that closing tag. Hence `next_tag` belongs to the text before each key and before the end.
"""

import html
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os.path import commonprefix

from ..phrase import EMPTY_PHRASE, NO_PHRASE, Phrase
from ..schema.lark import LarkRules, either, escaped, literal, regex
from ..schema.policies import read_tool_schema
from ..schema.quoting import UNQUOTED
from ..schema.types import (
    ANY_VALUE,
    ArrayType,
    ConstantType,
    NumberType,
    ObjectType,
    SchemaNode,
    StringType,
    ValueType,
)
from ..schema.value_grammar import UnnamedKeys, ValueGrammar
from ..streamed_text import Output, StreamedText, json_text
from .bare_values import narrowed, read_bare_value, types_of_key
from .json_format import ArgumentFormat, Function
from .literal_format import CONSTANTS_WITH_PYTHONS


@dataclass(frozen=True)
class TaggedFormat(ArgumentFormat):
    """[before_key KEY after_key before_value VALUE after_value]… close"""

    before_key: str
    after_key: str
    after_value: str
    close: str
    before_value: Phrase = EMPTY_PHRASE
    before_json: Phrase = NO_PHRASE  # if the syntax says which values are not strings
    has_python_constants: bool = False  # its template writes True and None
    escapes_keys: bool = False  # as the values of XML's attributes

    @cached_property
    def next_tag(self) -> str:
        return commonprefix([self.before_key, self.close])  # noqa: RUF071

    @property
    def opening(self) -> str:  # type: ignore[override]
        return f"~{self.next_tag}"

    @property
    def delimiters(self) -> tuple[str, ...]:  # type: ignore[override]
        fixed = self.before_key, self.after_key, self.after_value, self.close
        return *fixed, *self.before_value.spellings

    @cached_property
    def value_end(self) -> Phrase:
        return Phrase(f"{self.after_value}~{self.next_tag}")

    @cached_property
    def empty_value(self) -> Phrase:
        """Where line breaks frame a value, a model may write just one for an empty string."""
        is_framed = self.after_value.startswith("\n")
        return Phrase(self.value_end.spellings[0][1:]) if is_framed else NO_PHRASE

    def grammar(self, rules: LarkRules, *, checks_strings: bool) -> ValueGrammar:
        return TaggedGrammar(rules, self, checks_strings=checks_strings)

    def to_json(self, text: StreamedText, function: Function) -> Output:
        shapes: Sequence[ObjectType] = read_tool_schema(function).shapes
        key_start = Phrase(self.before_key.removeprefix(self.next_tag))
        close = Phrase(self.close.removeprefix(self.next_tag))
        separator = ""
        yield "{"
        while (yield from text.take_phrase([key_start, close]))[0] is key_start:
            key = yield from text.take_until(Phrase(self.after_key))
            key = html.unescape(key) if self.escapes_keys else key
            yield f"{separator}{json_text(key)}: "
            separator = ", "
            mark, _ = yield from text.take_phrase([self.before_json, self.before_value])
            if (yield from text.take_phrase([self.empty_value]))[0]:
                yield '""'
                continue
            types = types_of_key(shapes, key) or ANY_VALUE.types
            if self.before_json:
                types = [NumberType()] if mark is self.before_json else _strings_among(types)
            value = yield from read_bare_value(
                text, self.value_end, types, has_python_constants=self.has_python_constants
            )
            shapes = narrowed(shapes, key, value)
        yield "}"


def _strings_among(types: Sequence[ValueType]) -> list[ValueType]:
    return [kind for kind in types if isinstance(kind, StringType)] or [StringType()]


class TaggedGrammar(ValueGrammar):
    def __init__(self, rules: LarkRules, tags: TaggedFormat, *, checks_strings: bool) -> None:
        super().__init__(rules, checks_strings=checks_strings)
        self._tags, self._end = tags, rules.terminal(tags.value_end.terminal)

    def arguments(self, shapes: Sequence[ObjectType]) -> str:
        named = {key: None for shape in shapes for key in shape.properties}
        self.rules.budget.spend(len(named) * len(shapes) // 4)
        unions = {key: SchemaNode(types_of_key(shapes, key)) for key in named}
        unnamed = [kind for shape in shapes for kind in shape.types_of_unnamed()]

        def member(key: str | UnnamedKeys, node: SchemaNode) -> str:
            rivals = unions[key].types if isinstance(key, str) else unnamed
            return f"{self._key(key)} {self._value(node.types, rivals)}"

        close = literal(self._tags.close.removeprefix(self._tags.next_tag))
        choices = []
        for shape in shapes:
            if shape.additional is ANY_VALUE:  # the parser gives a key one type in all branches
                shape = replace(shape, properties=unions | shape.properties)
            choices.append(self.members(shape, member, "", close))
        return either(choices)

    def _key(self, key: str | UnnamedKeys) -> str:
        tags = self._tags
        if isinstance(key, UnnamedKeys):
            within_tag = regex(rf"[^\n{escaped(tags.after_key[0])}]*")
            body = f"({self.key_body(key, UNQUOTED)} & {within_tag})"
        elif tags.escapes_keys:
            body = literal(key.replace("&", "&amp;").replace('"', "&quot;"))
        else:
            body = literal(key)
        before = literal(tags.before_key.removeprefix(tags.next_tag))
        return self.rules.terminal(f"{before} {body} {literal(tags.after_key)}")

    def _value(self, types: Sequence[ValueType], rivals: Sequence[ValueType]) -> str:
        """`rivals` are the value's types in all branches, which the lexer follows at once."""
        tags, rules = self._tags, self.rules
        if not tags.before_json and _text_hides_containers(rivals):
            types = [StringType()]  # the parser then finds the type
        strings = [self._string(kind) for kind in types if isinstance(kind, StringType)]
        others = [
            self._scalar(kind) for kind in types if isinstance(kind, NumberType | ConstantType)
        ]
        if containers := [kind for kind in types if isinstance(kind, ArrayType | ObjectType)]:
            others.append(f"GAP? {self.value(containers)} {rules.terminal(f'GAP? {self._end}')}")
        choices = []
        for mark, values in (
            (tags.before_value, strings),
            (tags.before_json or tags.before_value, others),
        ):
            if values:
                choices.append(f"{rules.terminal(mark.terminal) if mark else ''} {either(values)}")
        return rules.rule(either(choices))

    def _string(self, kind: StringType) -> str:
        source = f"{self.unquoted_body(kind)} {self._end}"
        if self._tags.empty_value and kind.allows(""):
            source += f" | {self._tags.empty_value.terminal}"
        return self.rules.lazy(source)

    def _scalar(self, kind: NumberType | ConstantType) -> str:
        """It is lazy like a string, which would otherwise cut it off."""
        if isinstance(kind, NumberType):
            scalar = self.number(kind)
        elif self._tags.has_python_constants:
            scalar = either(map(literal, CONSTANTS_WITH_PYTHONS[kind.value]))
        else:
            scalar = self.constant(kind)
        return self.rules.lazy(f"GAP? {scalar} GAP? {self._end}")


def _text_hides_containers(types: Sequence[ValueType]) -> bool:
    """Whether a string may begin as an array or object does. The lexer would stay with it."""
    return any(isinstance(kind, ArrayType | ObjectType) for kind in types) and any(
        not kind.choices or any(text.lstrip().startswith(("[", "{")) for text in kind.choices)
        for kind in types
        if isinstance(kind, StringType)
    )
