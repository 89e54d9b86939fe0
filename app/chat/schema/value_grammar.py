"""Translates a schema's graph to Lark. This class writes a call's JSON; other notations override
how strings, keys and containers are spelt.

llguidance's `%json` is not used for objects, since it fixes the order of their keys: a model that
writes a later key first can never write the earlier one.
"""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from .flattening import Unenforced
from .lark import EMPTY, LarkRules, either, literal, regex, repeated
from .numbers import number_terminal
from .patterns import MAX_SHORTEST_MATCH, PatternTerminal, UnsupportedPattern
from .quoting import JSON_QUOTING, UNQUOTED, Quoting, steps_to_spell
from .types import (
    ArrayType,
    ConstantType,
    NumberType,
    ObjectType,
    SchemaNode,
    StringType,
    ValueType,
)

TRACKED_KEYS = 64  # a rule's parameter has that many bits
# Where a schema is silent about other keys they are valid, but a model must not get lost in them.
MAX_UNNAMED_IN_A_ROW, MAX_UNNAMED_KEY_LENGTH = 8, 100
MAX_COUNTED_UNQUOTED = 200  # counting such a string's characters costs a slow mask for each token
DATE = r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
TIME = r"([01]\d|2[0-3]):[0-5]\d(:([0-5]\d|60)(\.\d+)?)?([zZ]|[+-]\d\d:?\d\d)?"
# These take what pydantic takes, such as a time without a zone. Other formats only annotate.
FORMATS = {
    "date": f"^{DATE}$",
    "time": f"^{TIME}$",
    "date-time": f"^{DATE}([tT ]{TIME})?$",
    "uuid": "^[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12}$",
}


class UnnamedKeys(NamedTuple):
    """The keys of one kind that an object allows without naming them."""

    text: StringType
    named: Sequence[str]  # which these are not
    excluded_patterns: Sequence[str]


class ValueGrammar:
    constants: Mapping[bool | None, tuple[str, ...]] = {
        None: ("null",),
        True: ("true",),
        False: ("false",),
    }
    gap = "GAP?"
    wide_words = True

    def __init__(self, rules: LarkRules, *, checks_strings: bool = True) -> None:
        """Without `checks_strings`, patterns and lengths are passed over."""
        self.rules, self._checks_strings = rules, checks_strings
        self.unenforced: list[Unenforced] = []
        self._rule_names: dict[ValueType, str] = {}
        self._unwritten: deque[ValueType] = deque()

    def arguments(self, shapes: Sequence[ObjectType]) -> str:
        """A call's arguments, from after `ArgumentFormat.opening`. Call `finish` afterwards."""
        return f"{self.gap} {self.value(shapes)}"

    def value(self, types: Iterable[ValueType]) -> str:
        """A value of any of the types. Their rules are written by `finish`, without recursion."""
        names = []
        for kind in types:
            if kind not in self._rule_names:
                self._rule_names[kind] = self.rules.new_name()
                self._unwritten.append(kind)
            names.append(self._rule_names[kind])
        return names[0] if len(names) == 1 else self.rules.rule(either(names))

    def finish(self) -> None:
        while self._unwritten:
            kind = self._unwritten.popleft()
            self.rules.define(self._rule_names[kind], self.definition(kind))

    def discard(self) -> None:
        """Forgets the types that still have no rules, after the budget ran out among them."""
        self._rule_names.clear()
        self._unwritten.clear()

    def definition(self, kind: ValueType) -> str:
        match kind:
            case ConstantType():
                return self.constant(kind)
            case NumberType():
                return self.number(kind)
            case StringType():
                return self.string(kind)
            case ArrayType():
                return self.array(kind)
            case ObjectType():
                return self.object(kind)

    def constant(self, kind: ConstantType) -> str:
        return either(map(literal, self.constants[kind.value]))

    def number(self, kind: NumberType) -> str:
        if kind.multiple_of:
            self.pass_over(Unenforced("multipleOf", kind.place))
        return number_terminal(self.rules, kind, any_spelling=True)

    def string(self, kind: StringType) -> str:
        return self.quoted('"', self.string_body(kind, JSON_QUOTING))

    def array(self, kind: ArrayType) -> str:
        items = self.items(kind, lambda node: self.value(node.types), self.separator())
        return f"{self.opening('[')} {items} {self.closing(']')}"

    def object(self, kind: ObjectType) -> str:
        members = self.members(kind, self.member, self.separator(), self.closing("}"))
        return f"{self.opening('{')} {members}"

    def member(self, key: str | UnnamedKeys, node: SchemaNode) -> str:
        colon = self.rules.terminal(f'{self.gap} ":" {self.gap}')
        return f"{self.key(key)} {colon} {self.value(node.types)}"

    def key(self, key: str | UnnamedKeys) -> str:
        if isinstance(key, str) or not key.named:
            return self.quoted('"', self.key_body(key, JSON_QUOTING))
        # With the quotes inside the negation, llguidance allows whole slices of the vocabulary
        # at once, and a mask takes a thirtieth of the time.
        named = self.quoted('"', self._texts(key.named, JSON_QUOTING))
        return self.rules.terminal(f"{self.key(key._replace(named=()))} & ~{named}")

    def opening(self, bracket: str) -> str:
        return self.rules.terminal(f"{literal(bracket)} {self.gap}")

    def closing(self, bracket: str) -> str:
        return self.rules.terminal(f"{self.gap} {literal(bracket)}")

    def separator(self) -> str:
        return self.rules.terminal(f'{self.gap} "," {self.gap}')

    def pass_over(self, keyword: Unenforced) -> None:
        self.unenforced.append(keyword)

    def quoted(self, quote: str, body: str) -> str:
        return self.rules.terminal(f"{literal(quote)} {body} {literal(quote)}")

    def string_body(self, kind: StringType, quoting: Quoting) -> str:
        """A terminal for what stands between a string's quotes."""
        if kind.choices:
            return self._texts(kind.choices, quoting)
        if not self._checks_strings:
            kind = StringType()
        conditions = [pattern.source for pattern in self._patterns(kind, quoting)]
        if conditions and kind.min_length > MAX_SHORTEST_MATCH:
            self.pass_over(Unenforced("minLength", kind.place, "is too large beside a pattern"))
            kind = replace(kind, min_length=0)
        if not conditions or kind.min_length or kind.max_length is not None:
            character = self.rules.terminal(regex(quoting.any_character))
            conditions.append(repeated(character, kind.min_length, kind.max_length) or EMPTY)
        return self.rules.terminal(" & ".join(conditions))

    def unquoted_body(self, kind: StringType) -> str:
        """As `string_body`, for a string that has no escapes and ends at a tag.

        Denied that tag, a model would write most of it into the string. So a minimum length and
        patterns count only where a pattern keeps every tag out.
        """
        if not kind.choices and all(p.may_contain("<") for p in self._patterns(kind, UNQUOTED)):
            if kind.patterns:
                self.pass_over(Unenforced("pattern", kind.place))
            is_short = kind.max_length is not None and kind.max_length <= MAX_COUNTED_UNQUOTED
            kind = StringType(max_length=kind.max_length if is_short else None)
        return "TEXT" if kind == StringType() else self.string_body(kind, UNQUOTED)

    def key_body(self, key: str | UnnamedKeys, quoting: Quoting) -> str:
        if isinstance(key, str):
            return self._texts([key], quoting)
        conditions = [self.string_body(key.text, quoting)]
        if key.named:
            conditions.append(f"~{self._texts(key.named, quoting)}")
        for pattern in key.excluded_patterns if self._checks_strings else ():
            with suppress(UnsupportedPattern):  # it is reported for the keys that it matches
                excluded = PatternTerminal(self.rules, pattern, quoting, wide_words=False)
                conditions.append(f"~({excluded.source})")
        return self.rules.terminal(" & ".join(conditions))

    def _texts(self, texts: Sequence[str], quoting: Quoting) -> str:
        self.rules.budget.spend(steps_to_spell(texts) if quoting.must_escape else 0)
        return self.rules.terminal(regex(f"(?:{'|'.join(map(quoting.text, texts))})"))

    def _patterns(self, kind: StringType, quoting: Quoting) -> list[PatternTerminal]:
        terminals = []
        for pattern in (*kind.patterns, *filter(None, [FORMATS.get(kind.format)])):
            try:
                terminals.append(
                    PatternTerminal(self.rules, pattern, quoting, wide_words=self.wide_words)
                )
            except UnsupportedPattern:
                self.pass_over(Unenforced("pattern", kind.place))
        return terminals

    def items(self, kind: ArrayType, item: Callable[[SchemaNode], str], separator: str) -> str:
        """An array's items, without its brackets."""
        leading: list[SchemaNode] = []  # each has a rule of its own, and the rest share one
        for node in (kind.prefix or [kind.items])[: kind.max_items]:
            if not node.types:
                break
            leading.append(node)
        rest, count = "", len(leading)
        if leading and count >= len(kind.prefix) and kind.items.types:
            most = None if kind.max_items is None else kind.max_items - count
            rest = repeated(f"{separator} {item(kind.items)}", max(0, kind.min_items - count), most)
        for index in reversed(range(count)):
            rest = self.rules.rule(f"{separator if index else ''} {item(leading[index])} {rest}")
            rest += "" if index < kind.min_items else "?"
        return rest

    def members(
        self,
        kind: ObjectType,
        member: Callable[[str | UnnamedKeys, SchemaNode], str],
        separator: str,
        close: str,
    ) -> str:
        """An object's members, and then `close`."""
        named = {key: member(key, node) for key, node in kind.properties.items() if node.types}
        others = [member(keys, node) for keys, node in _unnamed_keys(kind) if node.types]
        unnamed = self.rules.rule(either(others)) if others else ""
        least, most = kind.min_properties, kind.max_properties
        choices = [] if kind.required or (least and (named or unnamed)) else [close]
        if most == 0 or not (named or unnamed):
            return close
        if most == 1:
            only = [named[key] for key in kind.required] or [*named.values(), *others]
            return either([*choices, f"{either(only)} {close}"])
        if not named:
            most = most or (MAX_UNNAMED_IN_A_ROW if kind.is_open_by_default else None)
            rest = repeated(f"{separator} {unnamed}", max(0, least - 1), most and most - 1)
            return either([*choices, f"{unnamed} {rest} {close}"])
        if least > max(1, len(kind.required)):
            self.pass_over(Unenforced("minProperties", kind.place))
        if most is not None and (unnamed or most < len(named)):
            self.pass_over(Unenforced("maxProperties", kind.place))
        in_a_row = MAX_UNNAMED_IN_A_ROW if kind.is_open_by_default else None
        more = self.rules.rule(repeated(f"{separator} {unnamed}", 0, in_a_row)) if unnamed else ""
        choices += self.sequences(kind, ObjectPieces(named, unnamed, more, separator, close))
        return either(choices)

    def sequences(self, kind: ObjectType, pieces: "ObjectPieces") -> list[str]:
        """One or more members in any order, each at most once, and the required ones all there.

        The rules' parameter has a bit for each key that was written, the required keys' first.
        """
        keys = sorted(pieces.named, key=lambda key: key not in kind.required)
        tracked, required = min(len(keys), TRACKED_KEYS), min(len(kind.required), TRACKED_KEYS)
        if len(kind.required) > TRACKED_KEYS:
            self.pass_over(Unenforced("required", kind.place, f"has over {TRACKED_KEYS} keys"))
        member, after = self.rules.new_name(), self.rules.new_name()
        choices = [
            f"{pieces.named[key]} {after}::set_bit({bit}) %if bit_clear({bit})"
            for bit, key in enumerate(keys[:tracked])
        ]
        choices += [f"{pieces.named[key]} {after}::_" for key in keys[tracked:]]
        self.rules.define(f"{member}::_", " | ".join(choices))
        if_unused = f"%if not(is_ones([0:{tracked}]))" if len(keys) == tracked else ""
        if_complete = f"%if is_ones([0:{required}])" if required else ""
        further = f"{pieces.more_unnamed} {pieces.separator} {member}::_ {if_unused}"
        ending = f"{pieces.more_unnamed} {pieces.close or EMPTY} {if_complete}"
        self.rules.define(f"{after}::_", f"{further} | {ending}")
        return [f"{member}::0", *([f"{pieces.unnamed} {after}::0"] if pieces.unnamed else [])]


class ObjectPieces(NamedTuple):
    """Lark source for each piece of an object. Those that it lacks are empty."""

    named: dict[str, str]  # the members, by their keys
    unnamed: str  # one member with any other key
    more_unnamed: str  # any number of those, each after a separator
    separator: str
    close: str


def _unnamed_keys(kind: ObjectType) -> list[tuple[UnnamedKeys, SchemaNode]]:
    named, text = list(kind.properties), kind.key
    if kind.is_open_by_default and text == StringType():
        text = StringType(max_length=MAX_UNNAMED_KEY_LENGTH)
    if text.choices and set(text.choices) <= set(named):
        return []
    matched = [
        (
            UnnamedKeys(
                replace(text, patterns=(*text.patterns, pattern), place=kind.place), named, ()
            ),
            node,
        )
        for pattern, node in kind.by_pattern.items()
    ]
    return [*matched, (UnnamedKeys(text, named, list(kind.by_pattern)), kind.additional)]
