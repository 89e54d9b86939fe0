"""A reply laid out as lines, whose pieces remember where in the model's text they came from."""

from typing import Literal, NamedTuple, Protocol

from msgspec import Struct

from ...protocol.images import Image
from ...runs.markdown.tree import Alignment, Formula

CHUNK_CHARACTERS = 2400  # characters laid out at a time, which bounds the cost of an update
NOWHERE = -1
UNMARKED_SPACE = "\u2004"  # the token view draws a dot for an ordinary one
# Qt would drop or interpret these characters. Each is replaced by one, so offsets stay the same.
PLACEHOLDERS = str.maketrans(
    {code: 0x2400 + code for code in range(32) if code not in (9, 10)}
    | dict.fromkeys((0x2028, 0x2029, 0xFDD0, 0xFDD1, 0xFFFC), 0xFFFD)
)
# The space above a line, in ems.
ITEM_GAP, BLOCK_GAP, HEADING_GAP = 0.25, 0.65, 1.1

LineKind = Literal[
    "prompt",  # in the user's bubble
    "name",  # the model's, above its reply
    "toggle",  # folds the reasoning
    "text",
    "heading",
    "display",  # a displayed formula
    "rule",
    "fence",  # a code block's first line, which names its language
    "code",
    "row",  # of a table
    "tokens",
    "footer",  # room for a reply's actions and figures, which are painted
]


class ShownImage(NamedTuple):
    image: Image
    width: int  # of its thumbnail
    height: int


class Piece(NamedTuple):
    text: str
    source: int = NOWHERE  # its offset in the reply; decoration has none, and is never copied
    style: str = ""  # words that `Styles` knows, such as "bold code"
    token: int | None = None  # for a rejected guess, the token that replaced it
    source_end: int = NOWHERE  # only where the text is not the source's own, as for an entity
    link: str = ""
    formula: Formula | None = None
    image: ShownImage | None = None


class Columns(NamedTuple):
    alignments: tuple[Alignment, ...]
    has_header: bool  # the later chunks of a long table have none
    shares: tuple[float, ...] = ()  # of the width; given where several chunks must line up


class Line(Struct):
    kind: LineKind
    pieces: list[Piece] = []
    indent: int = 0
    gap: float = 0
    bars: tuple[int, ...] = ()  # the indents at which a quote's bar passes it
    marker: str = ""  # painted before it: a bullet or a number
    icon: str = ""  # painted before it, by Lucide's name
    cells: list[list[Piece]] = []  # a row's, in place of pieces
    columns: Columns | None = None  # on the row that starts a table


class Batch(NamedTuple):
    final: list[Line]
    tentative: list[Line]  # may change as the reply grows, and come again with the next batch
    has_more: bool


class LineSource(Protocol):
    def take(self, *, has_ended: bool) -> Batch: ...

    def is_outdated(self, *, has_ended: bool) -> bool:
        """Whether lines that it gave as final must be written again, by a new source."""


def verbatim(text: str, start: int, kind: LineKind) -> list[Line]:
    lines = []
    for part in text.split("\n"):
        lines.append(Line(kind, [Piece(part, start)]))
        start += len(part) + 1
    return lines


def break_point(text: str) -> int:
    """Just after the last line break, or else the last space."""
    return text.rfind("\n") + 1 or text.rfind(" ") + 1 or len(text)
