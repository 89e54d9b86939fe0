"""A reply laid out as lines, whose pieces remember where in the model's text they came from."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

CHUNK_CHARACTERS = 2400  # characters laid out at a time, which bounds the cost of an update
NOWHERE = -1
# Qt would drop or interpret these characters. Each is replaced by one, so offsets stay the same.
PLACEHOLDERS = str.maketrans(
    {code: 0x2400 + code for code in range(32) if code not in (9, 10)}
    | dict.fromkeys((0x2028, 0x2029, 0xFDD0, 0xFDD1, 0xFFFC), 0xFFFD)
)

LineKind = Literal["text", "code", "tokens", "heading", "quote", "toggle", "fence"]


class Piece(NamedTuple):
    text: str
    source: int = NOWHERE  # its offset in the reply; decoration has none, and is never copied
    style: str = ""  # names from document.Styles, such as "bold code"
    token: int | None = None  # the token that a decoration belongs to; for a fence, its offset


@dataclass(slots=True)
class Line:
    kind: LineKind
    pieces: list[Piece] = field(default_factory=list)
    indent: int = 0
    gap: bool = False  # above it
    framed: bool = False  # part of a code block, whose first line is a "fence" with its language


class Batch(NamedTuple):
    final: list[Line]
    tentative: list[Line]  # may change as the reply grows, and come again with the next batch
    has_more: bool


class LineSource(Protocol):
    def take(self) -> Batch: ...


def verbatim(text: str, start: int, kind: LineKind, style: str = "") -> list[Line]:
    lines = []
    for part in text.split("\n"):
        lines.append(Line(kind, [Piece(part, start, style)]))
        start += len(part) + 1
    return lines


def break_point(text: str) -> int:
    """Just after the last line break, or else the last space."""
    return text.rfind("\n") + 1 or text.rfind(" ") + 1 or len(text)
