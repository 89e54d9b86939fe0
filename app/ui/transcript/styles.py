"""The transcript's type and spacing, as Qt's formats. Sizes follow the font, and so the zoom."""

from PySide6.QtCore import Qt
from PySide6.QtGui import (
    QColor,
    QFont,
    QFontInfo,
    QTextBlockFormat,
    QTextCharFormat,
    QTextFrameFormat,
    QTextLength,
    QTextTableCellFormat,
    QTextTableFormat,
)

from ...runs.colours import Colours
from ...runs.markdown.tree import Alignment
from ..widgets.basics import fixed_family
from .lines import BLOCK_GAP, Columns, Line, LineKind

# In ems.
INDENT, LEADING, CODE_LEADING, CODE_PADDING = 1.6, 0.36, 0.22, 0.85
BUBBLE_PADDING, BUBBLE_CLEARANCE = 0.65, 6
NARROWEST_CELL = 7
SIZES = {"h1": 1.4, "h2": 1.22, "h3": 1.08, "code": 0.92, "tokens": 0.92, "small": 0.86}
BOLD_STYLES = {"bold", "definition", "h1", "h2", "h3", "h4"}
ALIGNMENTS: dict[Alignment, Qt.AlignmentFlag] = {
    "left": Qt.AlignmentFlag.AlignLeft,
    "center": Qt.AlignmentFlag.AlignHCenter,
    "right": Qt.AlignmentFlag.AlignRight,
}
CODE_KINDS = ("fence", "code")


class Styles:
    def __init__(self, colours: Colours, font: QFont, gutter: int) -> None:
        """Each line carries the left `gutter`. As the page's margin it would misplace a bubble."""
        self.colours, self.font, self._gutter = colours, font, gutter
        self.em = QFontInfo(font).pixelSize()
        self.indent = round(self.em * INDENT)
        self._inks = {"keyword": colours.keyword, "literal": colours.literal}
        self._inks |= dict.fromkeys(("comment", "quiet", "rejected", "pending"), colours.muted)
        self._inks["link"] = colours.accent
        self._characters: dict[str, QTextCharFormat] = {}
        self._blocks: dict[object, QTextBlockFormat] = {}

    def ink(self, style: str) -> str:
        inks = [self._inks[word] for word in style.split() if word in self._inks]
        return inks[-1] if inks else self.colours.text

    def scale(self, style: str) -> float:
        return next((SIZES[word] for word in style.split() if word in SIZES), 1.0)

    def font_for(self, style: str) -> QFont:
        return self.characters(style).font().resolve(self.font)

    def left_of(self, indent: int) -> int:
        return self._gutter + self.indent * indent

    def characters(self, style: str) -> QTextCharFormat:
        if style not in self._characters:
            words, text_format = set(style.split()), QTextCharFormat()
            if words & {"code", "tokens"}:
                text_format.setFontFamilies([fixed_family(), "monospace"])
            if words & BOLD_STYLES:
                text_format.setFontWeight(QFont.Weight.DemiBold)
            text_format.setFontPointSize(self.font.pointSizeF() * self.scale(style))
            text_format.setFontItalic(bool(words & {"italic", "comment", "image"}))
            text_format.setFontStrikeOut(bool(words & {"rejected", "struck"}))
            text_format.setFontUnderline("link" in words)
            text_format.setForeground(QColor(self.ink(style)))
            self._characters[style] = text_format
        return self._characters[style]

    def block(self, line: Line, after: LineKind | None) -> QTextBlockFormat:
        """`after` is the kind of the line before."""
        if (key := (line.kind, line.indent, line.gap, after)) not in self._blocks:
            self._blocks[key] = self._block_format(line, after)
        return self._blocks[key]

    def _block_format(self, line: Line, after: LineKind | None) -> QTextBlockFormat:
        block = self._spaced(CODE_LEADING if line.kind in CODE_KINDS else LEADING)
        left, top = self.left_of(line.indent), self._space_above(line, after)
        if line.kind in CODE_KINDS:
            left += round(self.em * CODE_PADDING)
            block.setRightMargin(round(self.em * CODE_PADDING))
        if line.kind == "prompt":
            left += round(self.em * LEADING) - self._gutter
            block.setRightMargin(round(self.em * LEADING))
        if line.kind == "display":
            block.setAlignment(Qt.AlignmentFlag.AlignHCenter)
            block.setBottomMargin(round(self.em * BLOCK_GAP))
        block.setLeftMargin(left)
        block.setTopMargin(top)
        return block

    def _space_above(self, line: Line, after: LineKind | None) -> int:
        ems = line.gap
        if after == "name":
            ems = 0.25
        if line.kind == "fence":
            ems += 0.5
        if after == "fence" and line.kind == "code":
            ems += 0.9
        elif after in CODE_KINDS and line.kind != "code":
            ems += CODE_PADDING + 0.2
        return round(self.em * ems)

    def _spaced(self, leading: float) -> QTextBlockFormat:
        block, kind = QTextBlockFormat(), QTextBlockFormat.LineHeightTypes.LineDistanceHeight
        block.setLineHeight(round(self.em * leading), kind.value)
        return block

    def bubble(self, *, is_first: bool) -> QTextTableFormat:
        """A table of one cell, since that is no wider than its text. Its fill is painted."""
        bubble = QTextTableFormat()
        bubble.setAlignment(Qt.AlignmentFlag.AlignRight)
        bubble.setBorder(0)
        bubble.setCellSpacing(0)
        bubble.setCellPadding(round(self.em * BUBBLE_PADDING))
        bubble.setLeftMargin(self.em * BUBBLE_CLEARANCE)
        bubble.setBottomMargin(round(self.em * 0.5))
        bubble.setTopMargin(0 if is_first else round(self.em * 1.4))
        return bubble

    def table(self, line: Line, columns: Columns, after: LineKind | None) -> QTextTableFormat:
        table, percentage = QTextTableFormat(), QTextLength.Type.PercentageLength
        table.setWidth(QTextLength(percentage, 100))
        table.setColumnWidthConstraints([QTextLength(percentage, 100 * s) for s in columns.shares])
        table.setBorder(0)
        table.setBorderCollapse(True)
        table.setCellSpacing(0)
        table.setLeftMargin(self.left_of(line.indent))
        # Qt ignores the top margin of a block after a table. A further chunk takes this one back.
        below = round(self.em * (BLOCK_GAP + LEADING))
        table.setBottomMargin(below)
        table.setTopMargin(self._space_above(line, after) if columns.has_header else -below)
        return table

    def cell(self, *, is_header: bool) -> QTextTableCellFormat:
        cell = QTextTableCellFormat()
        cell.setPadding(round(self.em * 0.65))
        cell.setTopPadding(round(self.em * 0.5))
        cell.setBottomPadding(round(self.em * 0.5))
        cell.setBottomBorder(1)
        cell.setBottomBorderStyle(QTextFrameFormat.BorderStyle.BorderStyle_Solid)
        cell.setBottomBorderBrush(QColor(self.colours.faint if is_header else self.colours.border))
        return cell

    def cell_strut(self) -> QTextBlockFormat:
        """A column can have no minimum width. This block has no height, and a margin that wide."""
        strut = QTextBlockFormat()
        strut.setLineHeight(0, QTextBlockFormat.LineHeightTypes.FixedHeight.value)
        strut.setLeftMargin(round(self.em * NARROWEST_CELL))
        return strut

    def cell_block(self, alignment: Alignment, *, wraps: bool) -> QTextBlockFormat:
        if (key := (alignment, wraps)) not in self._blocks:
            self._blocks[key] = block = self._spaced(CODE_LEADING)
            block.setAlignment(ALIGNMENTS[alignment])
            block.setNonBreakableLines(not wraps)
        return self._blocks[key]
