"""Building blocks for a grammar in llguidance's Lark syntax. Each returns a piece of its source.

llguidance's lexer takes the longest match and never backtracks. So where two lexemes may both
come next, neither may run on into text that could follow the other.
"""

import json
from collections.abc import Iterable

from .budget import StepBudget

# White space where a model may lay out its text: a space, or a line break and an indent. It is
# bounded, since a model that is denied the token it wants tends to write blanks instead.
GAP_REGEX = r"[ \t]{0,2}(?:[\r\n]{1,4}[ \t]{0,64})?"
TERMINALS = [
    "TEXT: /(?s:.*)/",
    r"SPACE: /[ \n]{1,4}/",
    r"GAP: /[ \t]{1,2}|[ \t]{0,2}[\r\n]{1,4}[ \t]{0,64}/",  # `GAP?` is `GAP_REGEX`
]
SOURCE_CHARACTERS_PER_STEP = 40


class LarkRules:
    """Collects a grammar's rules and terminals. Equal definitions share one name."""

    def __init__(self, budget: StepBudget) -> None:
        self.budget = budget
        self._lines: list[str] = []
        self._names: dict[tuple[str, str, str], str] = {}  # by prefix, attribute and definition
        self._name_count = 0

    def source(self, start: str) -> str:
        """The whole grammar, with `start` as the definition of its start rule."""
        return "\n".join([f"start: {start}", *self._lines, *TERMINALS])

    def rule(self, definition: str) -> str:
        """Adds a rule, and returns its name."""
        return self._shared("rule", "", definition)

    def terminal(self, definition: str) -> str:
        """As `rule`, for a single lexeme. Only here can `&` intersect and `~` negate."""
        return self._shared("LEXEME", "", definition)

    def lazy(self, terminals: str) -> str:
        """A lexeme that ends at its first match, and then cuts off all others that are not lazy."""
        return self._shared("rule", "[lazy]", terminals)

    def text_until(self, end: str) -> str:
        """Any text, up to and including the first match of the terminal `end`."""
        return self.lazy(f"TEXT {end}")

    def new_name(self, prefix: str = "rule") -> str:
        """For a rule that is used before it is defined, as recursive ones are."""
        self._name_count += 1
        return f"{prefix}{self._name_count}"

    def define(self, head: str, definition: str) -> None:
        self.budget.spend(1 + len(definition) // SOURCE_CHARACTERS_PER_STEP)
        self._lines.append(f"{head}: {definition.strip() or EMPTY}")

    def _shared(self, prefix: str, attribute: str, definition: str) -> str:
        key = prefix, attribute, definition
        if key not in self._names:
            name = self.new_name(prefix)
            self.define(name + attribute, definition)
            self._names[key] = name
        return self._names[key]


EMPTY = '""'


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f") if text else ""


def regex(source: str) -> str:
    return f"/{source}/" if source else ""


def escaped(text: str) -> str:
    """The regex for just this text, in the syntax of Rust's `regex` crate."""
    return "".join(
        character if character.isascii() and character.isalnum() else rf"\x{{{ord(character):X}}}"
        for character in text
    )


def either(choices: Iterable[str]) -> str:
    listed = list(dict.fromkeys(choice.strip() or EMPTY for choice in choices))
    return listed[0] if len(listed) == 1 else f"({' | '.join(listed)})"


def repeated(item: str, least: int, most: int | None) -> str:
    if most == 0:
        return ""
    return f"({item}){{{least},{'' if most is None else most}}}"
