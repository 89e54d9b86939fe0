"""Translates a schema's `pattern` to a terminal for strings in any quoting.

llguidance's own translation has no lookahead, which pydantic and zod write. Nor does it allow
`\\u2014` beside a pattern, so a model that began that escape would end it as a control character.
"""

import re
import warnings
from collections.abc import Sequence
from functools import lru_cache
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from .lark import EMPTY, LarkRules, either, regex, repeated
from .quoting import LAST_CODE_POINT, Quoting, Ranges, complement, contains, normalised, ranges_of

Element = tuple[Any, Any]  # of a parsed regex: an operation and its argument

MAX_PATTERN_CHARACTERS = 2000
MAX_REPEATS = 10_000
MAX_SHORTEST_MATCH = 1000  # such text may be forced, and is then tokenised anew for each mask
SURROGATES = range(0xD800, 0xE000)
DIGITS: Ranges = ((ord("0"), ord("9")),)
WORD = normalised([*DIGITS, (ord("A"), ord("Z")), (ord("a"), ord("z")), *ranges_of("_")])
BLANKS = normalised(
    [(0x2000, 0x200A), *ranges_of(" \t\n\v\f\r\xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff")]
)
CATEGORIES = {"DIGIT": DIGITS, "WORD": WORD, "SPACE": BLANKS}
NAMED_GROUP = re.compile(r"(?<!\\)\(\?<(?=\w)")  # as JavaScript writes it
# Python would read these as other classes than Rust does.
NESTED_CLASS = re.compile(r"\[\[:|&&")


class UnsupportedPattern(Exception):
    pass


class PatternTerminal:
    """`source` matches the strings in which the pattern is found, without their quotes."""

    def __init__(self, rules: LarkRules, pattern: str, quoting: Quoting, *, wide_words: bool):
        r"""With `wide_words`, \w takes all beyond ASCII too, since regex dialects differ on it."""
        self._rules, self._quoting, self._wide_words = rules, quoting, wide_words
        self._anything = rules.terminal(regex(f"{quoting.any_character}*"))
        self._alphabet: list[Ranges] = []
        self._is_anchored = True
        self._lookahead_depth = 0
        rules.budget.spend(len(pattern[:MAX_PATTERN_CHARACTERS]) // 4)
        try:
            self.source = self._search(list(_parsed(pattern)))
        except RecursionError:
            raise UnsupportedPattern from None

    def may_contain(self, character: str) -> bool:
        return not self._is_anchored or any(contains(r, character) for r in self._alphabet)

    def _search(self, elements: list[Element]) -> str:
        """A pattern may match anywhere in the string, unless it begins with ^."""
        self._rules.budget.spend(1 + len(elements) // 4)
        if elements and (branches := _branches(elements[0])):
            return either(self._search([*branch, *elements[1:]]) for branch in branches)
        if elements and _is_anchor(elements[0], "AT_BEGINNING"):
            return self._sequence(elements, self._anything, at_start=True)
        self._is_anchored = False
        return f"{self._anything} {self._sequence(elements, self._anything, at_start=False)}"

    def _sequence(self, elements: Sequence[Element], rest: str | None, *, at_start: bool) -> str:
        """The elements and then `rest`, the terminal for all that follows them in the string.

        A lookahead is an intersection with all that follows, so this works from the right. Inside
        a repeat, what follows is not known, and `rest` is None.
        """
        terminal, following = self._rules.terminal, [rest] if rest else []
        for index in reversed(range(len(elements))):
            element = operation, argument = elements[index]
            is_first = at_start and all(map(_has_no_width, elements[:index]))
            if _is_anchor(element, "AT_BEGINNING") and is_first:
                continue
            if rest is not None and _is_anchor(element, "AT_END"):
                if following not in ([], [self._anything]):
                    raise UnsupportedPattern
                following = []
            elif (
                rest is not None and operation.name in ("ASSERT", "ASSERT_NOT") and argument[0] > 0
            ):
                after = self._joined(following)
                self._lookahead_depth += 1
                ahead = self._sequence(list(argument[1]), self._anything, at_start=is_first)
                self._lookahead_depth -= 1
                negation = "~" if operation.name == "ASSERT_NOT" else ""
                following = [terminal(f"{after} & {negation}{ahead}")]
            elif branches := _branches(element):
                if rest is None:
                    choices = [self._sequence(one, None, at_start=False) for one in branches]
                    following.insert(0, terminal(either(choices)))
                else:
                    after = following[0] if len(following) == 1 else self._joined(following)
                    choices = [self._sequence(one, after, at_start=is_first) for one in branches]
                    following = [terminal(either(choices))]
            else:
                following.insert(0, self._simple(element))
        return self._joined(following)

    def _joined(self, terminals: list[str]) -> str:
        if terminals[-1:] == [self._anything] and not self._lookahead_depth:
            self._is_anchored = False
        return self._rules.terminal(" ".join(terminals) or EMPTY)

    def _simple(self, element: Element) -> str:
        operation, argument = element
        if operation.name in ("MAX_REPEAT", "MIN_REPEAT"):
            least, most, body = argument
            item = self._sequence(list(body), None, at_start=False)
            return repeated(item, least, None if most > MAX_REPEATS else most) or EMPTY
        ranges = self._ranges(element)
        if not self._lookahead_depth:
            self._alphabet.append(ranges)
        return self._rules.terminal(_character_class(self._quoting, tuple(ranges)))

    def _ranges(self, element: Element, *, is_negated: bool = False) -> Ranges:
        operation, argument = element
        ends = {"LITERAL": [argument], "RANGE": argument}.get(operation.name, ())
        if any(code in SURROGATES for code in ends):  # JavaScript's way to write an emoji
            raise UnsupportedPattern
        match operation.name:
            case "LITERAL":
                return [(argument, argument)]
            case "NOT_LITERAL":
                return complement([(argument, argument)])
            case "ANY":
                return complement(ranges_of("\n"))
            case "RANGE":
                return [argument]
            case "CATEGORY":
                ranges = CATEGORIES[argument.name.rpartition("_")[2]]
                if "_NOT_" in argument.name:
                    return complement(ranges)
                if (
                    ranges is WORD
                    and self._wide_words
                    and not (is_negated or self._lookahead_depth)
                ):
                    return [*WORD, (0x80, LAST_CODE_POINT)]
                return ranges
            case "IN":
                negated = argument[0][0].name == "NEGATE"
                members = (self._ranges(item, is_negated=negated) for item in argument[negated:])
                ranges = normalised(span for member in members for span in member)
                return complement(ranges) if negated else ranges
        raise UnsupportedPattern  # such as a backreference, a lookbehind or \b


@lru_cache(1024)
def _character_class(quoting: Quoting, ranges: tuple[tuple[int, int], ...]) -> str:
    return regex(quoting.characters(ranges))


@lru_cache(256)
def _parsed(pattern: str) -> Any:
    if len(pattern) > MAX_PATTERN_CHARACTERS or NESTED_CLASS.search(pattern):
        raise UnsupportedPattern
    try:
        with warnings.catch_warnings(action="ignore"):
            parsed = _parser.parse(NAMED_GROUP.sub("(?P<", pattern))
    except (re.error, OverflowError, ValueError):
        raise UnsupportedPattern from None
    if parsed.state.flags != re.UNICODE or parsed.getwidth()[0] > MAX_SHORTEST_MATCH:
        raise UnsupportedPattern
    return parsed


def _branches(element: Element) -> list[list[Element]]:
    """The alternatives of a group; none for any other element."""
    operation, argument = element
    if operation.name == "BRANCH":
        return [list(branch) for branch in argument[1]]
    if operation.name == "SUBPATTERN":
        _, added_flags, removed_flags, body = argument
        if added_flags or removed_flags:
            raise UnsupportedPattern
        return [list(body)]
    return []


def _is_anchor(element: Element, name: str) -> bool:
    operation, argument = element
    return operation.name == "AT" and argument.name in (name, f"{name}_STRING")


def _has_no_width(element: Element) -> bool:
    return element[0].name in ("AT", "ASSERT", "ASSERT_NOT")
