"""Puts lines into Qt's document, takes the last ones out again, and notes where each stands."""

import re
from bisect import bisect_left, bisect_right
from typing import NamedTuple

from msgspec import Struct
from PySide6.QtGui import QTextBlockFormat, QTextCursor, QTextDocument, QTextTable

from ...runs.markdown.typesetting import Typeset
from ...runs.run import Run
from .bubble_images import blank_for
from .formulas import OBJECT, add_blank_image, place_for
from .lines import NOWHERE, PLACEHOLDERS, Columns, Line, LineKind, Piece
from .spans import Span, Spans
from .styles import Styles
from .typesetter import TYPESETTER

# Qt counts positions in UTF-16 units. This splits text into runs of characters of one unit, and
# single characters of two.
SAME_WIDTH = re.compile(r"[^\U00010000-\U0010ffff]+|.", re.DOTALL)
SHOWN = PLACEHOLDERS | {ord("\r"): ord(" "), ord("\n"): ord(" ")}
# A word or a short phrase. CJK is left out, since it may break anywhere.
SHORT_CELL = re.compile(r"[^\s\u2e80-\U0010ffff]{0,20}|[^\u2e80-\U0010ffff]{0,10}")
FEW_COLUMNS = 3  # so many always have room
IN_TABLES = ("prompt", "row")
END, KEEP_ANCHOR = QTextCursor.MoveOperation.End, QTextCursor.MoveMode.KeepAnchor


class Grid(NamedTuple):
    table: QTextTable  # kept, since Qt cannot look it up in the middle of an edit
    columns: Columns
    first_line: int


class PlacedLine(Struct, gc=False):
    """What painting and taking back need to know of a line in the document."""

    cut: int  # where the document ended before it
    start: int
    run: Run
    kind: LineKind
    indent: int
    bars: tuple[int, ...]
    marker: str
    icon: str
    source: int  # the offset of its first piece
    characters: int  # of its pieces together
    grid: Grid | None  # for a row


class LineDocument:
    def __init__(self, document: QTextDocument, styles: Styles) -> None:
        document.clear()
        add_blank_image(document)
        self.spans, self.styles = Spans(), styles
        self.lines: list[PlacedLine] = []
        self.last_seen = 0  # the line at which the next search by height begins
        self._cursor = QTextCursor(document)
        self._cell_formats = {header: styles.cell(is_header=header) for header in (True, False)}

    def begin_edit(self) -> None:
        self._cursor.beginEditBlock()

    def end_edit(self) -> None:
        self._cursor.endEditBlock()

    def index_at(self, position: int) -> int:
        return max(0, bisect_right(self.lines, position, key=lambda line: line.start) - 1)

    def end_of(self, index: int) -> int:
        is_last = index + 1 >= len(self.lines)
        return self._cursor.position() if is_last else self.lines[index + 1].start - 1

    def code_under(self, fence: int) -> str:
        """The code of the block whose first line has this index, without the list's indent."""
        text, end = self.lines[fence].run.text, NOWHERE
        code: list[str] = []
        for line in self.lines[fence + 1 :]:
            if line.kind != "code":
                break
            if code and line.source != end:  # a very long line goes on in the next
                code.append("\n")
            end = line.source + line.characters
            code.append(text[line.source : end])
        return "".join(code) + "\n"

    def append(self, run: Run, line: Line) -> None:
        cursor, last = self._cursor, self.lines[-1] if self.lines else None
        cut, after, grid = cursor.position(), last.kind if last else None, None
        if line.kind == "row":
            grid = self._add_row(line, after)
            start = self._fill_row(run, line, grid)
        else:
            self._begin_block(line, after)
            start = cursor.position()
            self._write_pieces(run, line.pieces, line.kind)
        cursor.movePosition(END)
        source = line.pieces[0].source if line.pieces else NOWHERE
        characters = sum(len(piece.text) for piece in line.pieces)
        look = line.kind, line.indent, line.bars, line.marker, line.icon
        self.lines.append(PlacedLine(cut, start, run, *look, source, characters, grid))

    def keep_first(self, count: int) -> None:
        """Removes the other lines. A prompt's lines go together or not at all."""
        if count >= len(self.lines):
            return
        cursor, first = self._cursor, self.lines[count]
        if first.grid and (row := count - first.grid.first_line):
            table = first.grid.table
            self._remove_from(table.lastPosition() + 1)
            table.removeRows(row, table.rows() - row)
            cursor.movePosition(END)
        else:
            self._remove_from(first.cut)
        self.spans.drop_from(first.start - 1)
        del self.lines[count:]
        if not self.lines or self.lines[-1].kind in IN_TABLES:
            cursor.setBlockFormat(QTextBlockFormat())

    def show_formula(self, span: Span, drawn: Typeset | None) -> None:
        """Gives a formula its true size. If it cannot be typeset, its source takes its place."""
        formula, cursor = span.formula, self._cursor
        assert formula
        cursor.setPosition(span.start)
        cursor.setPosition(span.end, KEEP_ANCHOR)
        if drawn:
            span.typeset = drawn
            cursor.setCharFormat(place_for(formula, drawn, span.style, self.styles))
        else:
            index = bisect_left(self.spans, span.start, key=lambda other: other.start)
            later = self.spans[index + 1 :]
            del self.spans[index:]
            cursor.removeSelectedText()
            self._write_text(span.run, _source_of(formula.source, span.source, span.style), "text")
            growth = cursor.position() - span.end
            for other in later:
                other.start, other.end = other.start + growth, other.end + growth
            for line in self.lines[self.index_at(span.start) + 1 :]:
                line.cut, line.start = line.cut + growth, line.start + growth
            self.spans += later
        cursor.movePosition(END)

    def _remove_from(self, position: int) -> None:
        cursor = self._cursor
        cursor.setPosition(position)
        # An empty block would take the formats of the last one that is removed.
        block_format, character_format = cursor.blockFormat(), cursor.blockCharFormat()
        is_empty = cursor.block().length() == 1
        cursor.movePosition(END, KEEP_ANCHOR)
        cursor.removeSelectedText()
        if is_empty and self.lines[self.index_at(position)].kind not in IN_TABLES:
            cursor.setBlockFormat(block_format)
            cursor.setBlockCharFormat(character_format)

    def _begin_block(self, line: Line, after: LineKind | None) -> None:
        cursor, block = self._cursor, self.styles.block(line, after)
        if line.kind == "prompt" and after == "prompt":
            cursor.setPosition(cursor.position() - 1)  # back into the bubble
            cursor.insertBlock(block, self.styles.characters(line.kind))
        elif line.kind == "prompt":
            cursor.insertTable(1, 1, self.styles.bubble(is_first=after is None))
            cursor.setBlockFormat(block)
        elif after is None or after in IN_TABLES:  # Qt has an empty block there already
            cursor.setBlockFormat(block)
        else:
            cursor.insertBlock(block, self.styles.characters(line.kind))

    def _add_row(self, line: Line, after: LineKind | None) -> Grid:
        if columns := line.columns:
            table_format = self.styles.table(line, columns, after)
            table = self._cursor.insertTable(1, len(line.cells), table_format)
            return Grid(table, columns, len(self.lines))
        grid = self.lines[-1].grid
        assert grid
        grid.table.appendRows(1)
        return grid

    def _fill_row(self, run: Run, line: Line, grid: Grid) -> int:
        cursor, (table, columns, first_line) = self._cursor, grid
        row = len(self.lines) - first_line
        cell_format = self._cell_formats[row == 0 and columns.has_header]
        for column, (pieces, side) in enumerate(zip(line.cells, columns.alignments, strict=True)):
            cell = table.cellAt(row, column)
            cell.setFormat(cell_format)
            cursor.setPosition(cell.firstPosition())
            # Qt would squeeze a column until its words and numbers break in the middle.
            wraps = not SHORT_CELL.fullmatch("".join(piece.text for piece in pieces))
            cursor.setBlockFormat(self.styles.cell_block(side, wraps=wraps))
            self._write_pieces(run, pieces, line.kind)
            if wraps and len(line.cells) > FEW_COLUMNS:
                cursor.insertBlock(self.styles.cell_strut())
        return table.cellAt(row, 0).firstPosition()

    def _write_pieces(self, run: Run, pieces: list[Piece], kind: LineKind) -> None:
        for piece in pieces:
            if piece.image:
                start = self._cursor.position()
                self._cursor.insertText(OBJECT, blank_for(piece.image))
                self.spans.append(Span(start, start + 1, run, "image", 0, 0, image=piece.image))
            elif not (formula := piece.formula):
                self._write_text(run, piece, kind)
            elif TYPESETTER.knows(formula) and not TYPESETTER.result(formula):
                self._write_text(run, _source_of(piece.text, piece.source, piece.style), kind)
            else:
                start, drawn = self._cursor.position(), TYPESETTER.result(formula)
                self._cursor.insertText(OBJECT, place_for(formula, drawn, piece.style, self.styles))
                span = Span(
                    start, start + 1, run, "reply", formula.start, formula.end - formula.start
                )
                span.style, span.formula, span.typeset = piece.style, formula, drawn
                self.spans.append(span)

    def _write_text(self, run: Run, piece: Piece, kind: LineKind) -> None:
        cursor, source, style = self._cursor, piece.source, piece.style
        start = cursor.position()
        shown = piece.text if style == "break" else piece.text.translate(SHOWN)
        cursor.insertText(shown, self.styles.characters(f"{style} {kind}"))
        if piece.token is not None:
            self.spans.append(Span(start, cursor.position(), run, "guess", piece.token, 0))
        elif piece.source_end != NOWHERE:
            end, characters = cursor.position(), piece.source_end - source
            self.spans.append(Span(start, end, run, "reply", source, characters, style, piece.link))
        elif source != NOWHERE:
            for text in SAME_WIDTH.findall(piece.text):
                is_surrogate_pair = text >= "\U00010000"
                end = start + (2 if is_surrogate_pair else len(text))
                span = Span(start, end, run, "reply", source, len(text), style, piece.link)
                if kind == "prompt":
                    span.part = "prompt"
                self.spans.append(span)
                start, source = end, source + len(text)


def _source_of(formula_source: str, start: int, style: str) -> Piece:
    return Piece(formula_source, start, f"{style} code")
