"""The grammar of an answer under `response_format`: one line of JSON, in the schema's order.

With the layout fixed, more of the text is forced, and forced tokens are drafted at no cost.
"""

import json
from decimal import Decimal
from typing import Any

from .flattening import Unenforced
from .lark import LarkRules, either, literal
from .numbers import number_terminal
from .patterns import MAX_PATTERN_CHARACTERS, PatternTerminal, UnsupportedPattern
from .policies import refuse
from .quoting import JSON_QUOTING
from .types import NumberType, ObjectType, SchemaNode, StringType
from .value_grammar import ObjectPieces, UnnamedKeys, ValueGrammar

STEPS_PER_SUBGRAMMAR = 100
MAX_REMAINDERS = 10_000  # of `multipleOf`; llguidance builds a state for each


class AnswerGrammar(ValueGrammar):
    gap = ""
    wide_words = False

    def __init__(self, rules: LarkRules) -> None:
        super().__init__(rules)
        # Scalars that are left to llguidance, by their `%json`. If it refuses one, this says where.
        self.delegated: dict[str, Unenforced] = {}

    def pass_over(self, keyword: Unenforced) -> None:
        refuse(keyword)

    def separator(self) -> str:
        return '"," " "'  # two lexemes, as in a call that may stand in the answer's place

    def member(self, key: str | UnnamedKeys, node: SchemaNode) -> str:
        if isinstance(key, str):
            name = literal(_json(key))
        elif key.named or all(map(self._can_translate, key.text.patterns)):
            name = self.key(key)
        else:  # llguidance knows more patterns, but could not keep the named keys out
            name = self.string(key.text)
        return f'{name} ":" " " {self.value(node.types)}'

    def number(self, kind: NumberType) -> str:
        if kind.multiple_of is None:
            return number_terminal(self.rules, kind, any_spelling=False)
        remainders = int(f"{Decimal(str(kind.multiple_of)).normalize():f}".replace(".", ""))
        if remainders > MAX_REMAINDERS:
            refuse(Unenforced("multipleOf", kind.place, "has too many digits"))
        self.rules.budget.spend(abs(remainders) // 2)
        schema = {
            "type": "integer" if kind.is_integer else "number",
            "multipleOf": kind.multiple_of,
        }
        for bound, inclusive, exclusive in (
            (kind.lower, "minimum", "exclusiveMinimum"),
            (kind.upper, "maximum", "exclusiveMaximum"),
        ):
            if bound:
                schema[exclusive if bound.is_exclusive else inclusive] = float(bound.value)
        return self._delegate(schema, Unenforced("multipleOf", kind.place))

    def string(self, kind: StringType) -> str:
        if kind.choices:
            return self.rules.terminal(either(literal(_json(text)) for text in kind.choices))
        is_translated = all(map(self._can_translate, kind.patterns))
        if is_translated and not kind.format:
            return super().string(kind)
        if any(len(pattern) > MAX_PATTERN_CHARACTERS for pattern in kind.patterns):
            reason = f"is over {MAX_PATTERN_CHARACTERS:,} characters"
            refuse(Unenforced("pattern", kind.place, reason))
        if is_translated and kind.patterns:  # zod spells out each format as a pattern too
            return super().string(StringType((), kind.min_length, kind.max_length, kind.patterns))
        schema: dict[str, Any] = {"type": "string", "minLength": kind.min_length}
        if kind.max_length is not None:
            schema["maxLength"] = kind.max_length
        if kind.format:
            schema["format"] = kind.format
        if kind.patterns:
            schema["allOf"] = [{"pattern": pattern} for pattern in kind.patterns]
        return self._delegate(
            schema, Unenforced("pattern" if kind.patterns else "format", kind.place)
        )

    def sequences(self, kind: ObjectType, pieces: ObjectPieces) -> list[str]:
        """The named members in order, then any others. The parameter counts the keys passed."""
        member, after = self.rules.new_name(), self.rules.new_name()
        choices, required_so_far = [], 0
        for index, (key, source) in enumerate(pieces.named.items()):
            is_reachable = f"and(ge(_, {required_so_far}), le(_, {index}))"
            choices.append(f"{source} {after}::{index + 1} %if {is_reachable}")
            if key in kind.required:
                required_so_far = index + 1
        self.rules.define(f"{member}::_", " | ".join(choices))
        further = f"{pieces.separator} {member}::_ %if lt(_, {len(choices)})"
        ending = f"{pieces.more_unnamed} {pieces.close} %if ge(_, {required_so_far})"
        self.rules.define(f"{after}::_", f"{further} | {ending}")
        if pieces.unnamed and not kind.required:
            return [f"{member}::0", f"{pieces.unnamed} {pieces.more_unnamed} {pieces.close}"]
        return [f"{member}::0"]

    def _can_translate(self, pattern: str) -> bool:
        try:
            PatternTerminal(self.rules, pattern, JSON_QUOTING, wide_words=False)
        except UnsupportedPattern:
            return False
        return True

    def _delegate(self, schema: dict[str, Any], keyword: Unenforced) -> str:
        source = f"%json {json.dumps(schema | {'x-guidance': {'whitespace_flexible': False}})}"
        if source not in self.delegated:
            self.rules.budget.spend(STEPS_PER_SUBGRAMMAR, source)
            self.delegated[source] = keyword
        return self.rules.rule(source)


def _json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
