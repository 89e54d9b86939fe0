"""Turns the tree of a reply's Markdown into lines."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...runs.markdown.tree import (
    BlockQuote,
    CodeListing,
    Formula,
    Heading,
    Inline,
    ItemList,
    LineBreak,
    ListItem,
    MarkdownBlock,
    Paragraph,
    PipeTable,
    ThematicBreak,
)
from .highlighting import highlighted
from .lines import BLOCK_GAP, HEADING_GAP, ITEM_GAP, Columns, Line, Piece

LONGEST_LANGUAGE = 24
BULLETS = "•◦▪"
TASK_ICONS = {None: "", False: "square", True: "square-check"}
BLANK = Piece("\u00a0")  # Qt gives no height to an empty line beside a table
STRUT = Piece("\u2060")  # gives a line of formulas alone the baseline of a line of text
LINE_SEPARATOR = "\u2028"  # breaks a line within a cell


class Nesting(NamedTuple):
    indent: int = 0
    bars: tuple[int, ...] = ()
    style: str = ""
    lists: int = 0

    def quoted(self) -> "Nesting":
        return Nesting(self.indent + 1, (*self.bars, self.indent), "quiet", self.lists)


class LineMaker:
    """Whatever begins before `shown_from` only gives the rest its context, and is left out."""

    def __init__(self, shown_from: int) -> None:
        self._shown_from = shown_from

    def lines(self, blocks: Sequence[MarkdownBlock], nesting: Nesting) -> list[Line]:
        return [line for block in blocks for line in self._block(block, nesting)]

    def _block(self, block: MarkdownBlock, nesting: Nesting) -> list[Line]:
        match block:
            case BlockQuote():
                return self.lines(block.blocks, nesting.quoted())
            case ItemList():
                return [line for item in block.items for line in self._item(item, nesting)]
        lines = self._leaf(block, nesting.style)
        for line in lines:
            line.indent, line.bars = nesting.indent, nesting.bars
        if lines and block.start >= self._shown_from:
            lines[0].gap = HEADING_GAP if isinstance(block, Heading) else BLOCK_GAP
        return lines

    def _leaf(self, block: MarkdownBlock, style: str) -> list[Line]:
        match block:
            case CodeListing():
                return self._code(block)
            case PipeTable():
                return self._table(block, style)
            case Paragraph():
                return [Line("text", pieces) for pieces in _rows(block.pieces, style)]
            case Heading() if block.pieces:
                rows = _rows(block.pieces, f"{style} h{min(block.level, 4)}")
                return [Line("heading", pieces) for pieces in rows]
            case Formula():
                return [Line("display", [_piece(block, style)])]
            case ThematicBreak():
                return [Line("rule", [BLANK])]
        return []

    def _item(self, item: ListItem, outer: Nesting) -> list[Line]:
        nesting = outer._replace(indent=outer.indent + 1, lists=outer.lists + 1)
        lines = self.lines(item.blocks, nesting)
        if item.start < self._shown_from:
            return lines
        first = lines[0] if lines else None
        if not first or first.kind not in ("text", "heading") or first.indent != nesting.indent:
            lines.insert(0, first := Line("text", [BLANK], nesting.indent, bars=nesting.bars))
        first.gap, first.icon = ITEM_GAP, TASK_ICONS[item.is_ticked]
        if not first.icon:
            first.marker = item.number or BULLETS[outer.lists % len(BULLETS)]
        return lines

    def _code(self, code: CodeListing) -> list[Line]:
        lines = highlighted(code.lines, code.language.lower())
        return [fence_line(code.language), *lines] if code.start >= self._shown_from else lines

    def _table(self, table: PipeTable, style: str) -> list[Line]:
        header, *body = table.rows
        has_header = table.start >= self._shown_from
        lines = [_table_row(header, f"{style} bold")] if has_header else []
        lines += [_table_row(row, style) for row in body]
        if lines:
            lines[0].columns = Columns(tuple(table.alignments), has_header)
        return lines


def fence_line(language: str) -> Line:
    return Line("fence", [Piece(language[:LONGEST_LANGUAGE] or "text", style="quiet small")])


def _table_row(cells: list[list[Inline]], style: str) -> Line:
    return Line("row", cells=[_pieces(cell, style) for cell in cells])


def _rows(inlines: list[Inline], style: str) -> Iterator[list[Piece]]:
    row: list[Inline] = []
    for inline in inlines:
        if isinstance(inline, LineBreak):
            yield _pieces(row, style)
            row = []
        else:
            row.append(inline)
    if row:
        yield _pieces(row, style)


def _pieces(inlines: list[Inline], style: str) -> list[Piece]:
    pieces = [_piece(inline, style) for inline in inlines]
    return [*pieces, STRUT] if pieces and all(piece.formula for piece in pieces) else pieces


def _piece(inline: Inline, style: str) -> Piece:
    if isinstance(inline, Formula):
        return Piece(inline.source, inline.start, style, source_end=inline.end, formula=inline)
    if isinstance(inline, LineBreak):
        return Piece(LINE_SEPARATOR, style="break")
    style = " ".join([style, *inline.styles, "link" if inline.link else ""])
    piece = Piece(inline.text, inline.start, style, link=inline.link)
    return piece if inline.is_verbatim else piece._replace(source_end=inline.end)
