"""How the characters of a string are written: as they are, or in quotes and with escapes."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from .lark import escaped

Ranges = Sequence[tuple[int, int]]  # of code points: sorted, apart, and with both ends included

LAST_CODE_POINT = 0x10FFFF
ALL_CHARACTERS: Ranges = ((0, 0xD7FF), (0xE000, LAST_CODE_POINT))  # surrogates are none
BASIC_PLANE: Ranges = ((0, 0xFFFF),)
HIGHER_PLANES: Ranges = ((0x10000, LAST_CODE_POINT),)
CONTROL_CHARACTERS: Ranges = ((0, 0x1F),)
NOT_PRINTABLE_ASCII = re.compile("[^ -~]")
HEX_DIGITS = "0123456789abcdef"
ESCAPED_BY_SOME = "<>&'="  # JSON encoders that write for HTML


@dataclass(frozen=True, eq=False)
class Quoting:
    """With the defaults, every character stands for itself."""

    must_escape: Ranges = ()
    short_escapes: Mapping[str, str] = field(default_factory=dict)  # what follows the backslash
    has_python_escapes: bool = False  # \xe9 and \U0001f600
    also_free: str = ""  # a regex for what else may stand in a string that has no pattern

    @cached_property
    def any_character(self) -> str:
        spellings = self.characters(ALL_CHARACTERS)
        return f"(?:{spellings}|{self.also_free})" if self.also_free else spellings

    def characters(self, ranges: Ranges) -> str:
        """A regex for one character of `ranges`, in each way that it may be written."""
        ranges = intersection(ranges, ALL_CHARACTERS)
        if not ranges:
            return r"[^\x{0}-\x{10FFFF}]"
        spellings = []
        if plain := intersection(ranges, complement(self.must_escape)):
            spans = (rf"\x{{{first:X}}}-\x{{{last:X}}}" for first, last in plain)
            spellings.append(f"[{''.join(spans)}]")
        if self.must_escape:
            spellings.append(rf"\\(?:{'|'.join(self._escapes(ranges))})")
        return f"(?:{'|'.join(spellings)})"

    def text(self, text: str) -> str:
        """A regex for just this text. No model escapes a letter or a digit, so those are fixed."""
        return "".join(_spellings(self, character) for character in text)

    def _escapes(self, ranges: Ranges) -> Iterator[str]:
        for character, letter in self.short_escapes.items():
            if contains(ranges, character):
                yield escaped(letter)
        for first, last in intersection(ranges, BASIC_PLANE):
            yield "u" + _hexadecimal(first, last, 4)
        for first, last in intersection(ranges, HIGHER_PLANES):
            yield from _surrogate_pairs(first, last)
        if self.has_python_escapes:
            for first, last in intersection(ranges, [(0, 0xFF)]):
                yield "x" + _hexadecimal(first, last, 2)
            for first, last in intersection(ranges, HIGHER_PLANES):
                yield "U00" + _hexadecimal(first, last, 6)


@lru_cache(4096)
def _spellings(quoting: Quoting, character: str) -> str:
    is_plain = " " <= character <= "~" and character not in ESCAPED_BY_SOME
    if quoting.must_escape and (not is_plain or character in quoting.short_escapes):
        return quoting.characters(ranges_of(character))
    return escaped(character)


def steps_to_spell(texts: Iterable[str]) -> int:
    """What the characters that have escapes cost of a `StepBudget`, before they are spelt."""
    return 2 * sum(len(NOT_PRINTABLE_ASCII.findall(text)) for text in texts)


def normalised(ranges: Iterable[tuple[int, int]]) -> Ranges:
    merged: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = merged[-1][0], max(last, merged[-1][1])
        else:
            merged.append((first, last))
    return merged


def ranges_of(characters: str) -> Ranges:
    return normalised((ord(character), ord(character)) for character in characters)


def complement(ranges: Ranges) -> Ranges:
    starts = [0, *(last + 1 for _, last in ranges)]
    ends = [*(first - 1 for first, _ in ranges), LAST_CODE_POINT]
    return [(first, last) for first, last in zip(starts, ends, strict=True) if first <= last]


def intersection(first: Ranges, second: Ranges) -> Ranges:
    return complement(normalised([*complement(first), *complement(second)]))


def contains(ranges: Ranges, character: str) -> bool:
    return any(first <= ord(character) <= last for first, last in ranges)


def _blocks(first: int, last: int, size: int) -> Iterator[tuple[int, int, int, int]]:
    """Splits a range into at most three, each a range of quotients and one of remainders."""
    (low, low_rest), (high, high_rest) = divmod(first, size), divmod(last, size)
    if low == high:
        yield low, low, low_rest, high_rest
        return
    if low_rest > 0:
        yield low, low, low_rest, size - 1
        low += 1
    if high_rest < size - 1:
        yield high, high, 0, high_rest
        high -= 1
    if low <= high:
        yield low, high, 0, size - 1


@lru_cache(4096)
def _hexadecimal(first: int, last: int, width: int) -> str:
    """A regex for the numbers from `first` to `last`, in `width` digits of either case."""
    if not width:
        return ""
    if first == 0 and last == 16**width - 1:
        return f"[0-9a-fA-F]{{{width}}}"
    choices = []
    for low, high, low_rest, high_rest in _blocks(first, last, 16 ** (width - 1)):
        digits = HEX_DIGITS[low : high + 1]
        cases = "".join(dict.fromkeys(digits + digits.upper()))
        choices.append(f"[{cases}]{_hexadecimal(low_rest, high_rest, width - 1)}")
    return choices[0] if len(choices) == 1 else f"(?:{'|'.join(choices)})"


def _surrogate_pairs(first: int, last: int) -> Iterator[str]:
    for low, high, low_rest, high_rest in _blocks(first - 0x10000, last - 0x10000, 0x400):
        leading = _hexadecimal(0xD800 + low, 0xD800 + high, 4)
        yield rf"u{leading}\\u{_hexadecimal(0xDC00 + low_rest, 0xDC00 + high_rest, 4)}"


LETTER_ESCAPES = {"\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t", "\\": "\\", '"': '"'}
UNQUOTED = Quoting()
JSON_QUOTING = Quoting(
    normalised([*CONTROL_CHARACTERS, *ranges_of('"\\')]), LETTER_ESCAPES | {"/": "/"}
)
