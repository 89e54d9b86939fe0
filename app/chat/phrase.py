"""The fixed text of a call syntax, written once for both the grammar and the parser."""

import re
from collections.abc import Collection, Iterable
from functools import cached_property
from itertools import product
from typing import Literal, NamedTuple

from .schema.lark import GAP_REGEX, either, literal, regex

GAP, NAME = "~", "$name"
# Whatever begins a match of one of these is a match too, which streaming relies on.
FIELDS = {GAP: GAP_REGEX, "$index": "[0-9]{1,6}", "$id": "[A-Za-z0-9_-]{1,40}"}
COMPILED_FIELDS = {field: re.compile(source) for field, source in FIELDS.items()}
PLACEHOLDER = re.compile(f"({'|'.join(map(re.escape, [*FIELDS, NAME]))})")

Undecided = Literal["undecided"]  # the text ends where a match may still go on


class PhraseMatch(NamedTuple):
    end: int
    name: str = ""


class Phrase:
    """Any one of several spellings, such as '<tool_call>~{~"name"~:~"$name"'.

    `~` is optional white space, `$name` a tool's name, `$index` a number and `$id` a call's id.
    With no spellings, nothing matches.
    """

    def __init__(self, *spellings: str) -> None:
        self.spellings = spellings

    def __bool__(self) -> bool:
        return any(self.spellings)

    def __add__(self, other: "Phrase") -> "Phrase":
        return Phrase(*map("".join, product(self.spellings, other.spellings)))

    def __or__(self, other: "Phrase") -> "Phrase":
        return Phrase(*self.spellings, *other.spellings)

    @cached_property
    def steps(self) -> list[list[str]]:
        """Each spelling, split into fixed text and placeholders."""
        return [list(filter(None, PLACEHOLDER.split(spelling))) for spelling in self.spellings]

    @cached_property
    def beginnings(self) -> list[str]:
        """The fixed text that each spelling begins with."""
        return list(dict.fromkeys(steps[0] for steps in self.steps))

    @cached_property
    def terminal(self) -> str:
        """Lark source for one lexeme. The phrase must have no `$name`."""
        return either(map(_terminal_of, self.steps))

    def match(
        self, text: str, start: int = 0, names: Collection[str] = ()
    ) -> PhraseMatch | Undecided | None:
        """The shortest match at `start`, as the grammar's lazy lexemes take it."""
        outcomes = [_match(steps, text, start, names) for steps in self.steps]
        return _best(outcomes)


EMPTY_PHRASE, NO_PHRASE = Phrase(""), Phrase()  # one matches at once, and the other never


def _terminal_of(steps: Iterable[str]) -> str:
    return " ".join(regex(FIELDS[step]) if step in FIELDS else literal(step) for step in steps)


def _best(outcomes: list[PhraseMatch | Undecided | None]) -> PhraseMatch | Undecided | None:
    if matches := [outcome for outcome in outcomes if isinstance(outcome, PhraseMatch)]:
        return min(matches)
    return "undecided" if "undecided" in outcomes else None


def _match(
    steps: list[str], text: str, position: int, names: Collection[str], name: str = ""
) -> PhraseMatch | Undecided | None:
    for index, step in enumerate(steps):
        if step == NAME:  # one name may begin another, so what follows decides
            rest = steps[index + 1 :]
            possible = [
                one for one in names if one.startswith(text[position : position + len(one)])
            ]
            return _best([_match([one, *rest], text, position, (), one) for one in possible])
        if step in FIELDS:
            found = COMPILED_FIELDS[step].match(text, position)
            if (found.end() if found else position) == len(text):
                return "undecided"
            if not found:
                return None
            position = found.end()
        elif text.startswith(step, position):
            position += len(step)
        else:
            return "undecided" if step.startswith(text[position : position + len(step)]) else None
    return PhraseMatch(position, name)
