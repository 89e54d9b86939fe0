"""The blocks and inline pieces of a reply. Offsets count characters of the reply's text."""

from typing import Literal

from msgspec import Struct

Style = Literal["bold", "italic", "struck", "code", "image", "pending"]
Alignment = Literal["left", "center", "right"]


class TextPiece(Struct, frozen=True):
    text: str
    start: int
    end: int
    styles: tuple[Style, ...] = ()
    link: str = ""

    @property
    def is_verbatim(self) -> bool:
        return len(self.text) == self.end - self.start


class Formula(Struct, frozen=True):
    """An inline piece, or a block if it is displayed. A heading or a cell keeps it inline."""

    latex: str
    source: str  # as the model wrote it, with its delimiters; as long as its range
    start: int
    end: int
    is_displayed: bool


class LineBreak(Struct, frozen=True):
    """Every line break in a paragraph counts, as is usual in a chat."""

    start: int
    end: int


Inline = TextPiece | Formula | LineBreak


class Paragraph(Struct):
    start: int  # for every block but a formula, where its first line starts
    pieces: list[Inline]


class Heading(Struct):
    start: int
    level: int
    pieces: list[Inline]


class CodeListing(Struct):
    start: int
    language: str  # as written; may be empty
    lines: list[TextPiece]  # verbatim, and without their line breaks
    is_fenced: bool
    is_open: bool  # the text ends before its closing fence


class ThematicBreak(Struct):
    start: int


class PipeTable(Struct):
    start: int
    alignments: list[Alignment]
    rows: list[list[list[Inline]]]  # the header first; each has a cell for every column


class BlockQuote(Struct):
    start: int
    blocks: list["MarkdownBlock"]


class ListItem(Struct):
    start: int
    number: str  # the model's own, as in "3."; empty for a bullet
    is_ticked: bool | None  # None unless it is a task
    blocks: list["MarkdownBlock"]


class ItemList(Struct):
    start: int
    items: list[ListItem]

    @property
    def is_ordered(self) -> bool:
        return bool(self.items[0].number)


MarkdownBlock = (
    Paragraph | Heading | CodeListing | Formula | ThematicBreak | PipeTable | BlockQuote | ItemList
)
