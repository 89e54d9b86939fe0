"""Writes runs into the transcript's document, and notes where everything went."""

from PySide6.QtGui import (
    QColor,
    QFont,
    QFontDatabase,
    QTextBlockFormat,
    QTextCharFormat,
    QTextCursor,
    QTextDocument,
    QTextFrameFormat,
)

from ...core.run import Run
from ..theme import Colours
from .details import run_footer
from .origins import LOOKS, origin_format
from .spans import LINES, STAND_INS, Span, Spans

LONGEST_BLOCK = 3000  # Qt lays a whole block out again on each change
LINE_HEIGHT_PERCENT = 128
BREAK_MARK = "↵"


class TranscriptWriter:
    def __init__(self, document: QTextDocument, colours: Colours) -> None:
        document.clear()
        self.spans = Spans()
        self._cursor = QTextCursor(document)
        self._colours = colours
        self._run: Run | None = None
        self._written = 0
        self._closed = True
        self._quiet = QTextCharFormat()
        self._quiet.setForeground(QColor(colours.muted))
        self._line = _block(line_height=LINE_HEIGHT_PERCENT)
        family = QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont).family()
        self._styles = {
            (o, shade): origin_format(colours, o, shade) for o in LOOKS for shade in (0, 1)
        }
        for style in self._styles.values():
            style.setFontFamilies([family, "monospace"])

    def write(self, run: Run) -> None:
        """Adds whatever the run has gained since the last call."""
        self._cursor.beginEditBlock()
        if run is not self._run:
            self._begin(run)
        for index in range(self._written, len(run.tokens)):
            token = run.tokens[index]
            self._insert(token.text, self._styles[token.origin, index % 2], index)
        self._written = len(run.tokens)
        if run.finished and not self._closed:
            self._closed = True
            self._note(run_footer(run), top=6, bottom=14)
        self._cursor.endEditBlock()

    def _begin(self, run: Run) -> None:
        self._run, self._written, self._closed = run, 0, False
        bubble = QTextFrameFormat()
        bubble.setBackground(QColor(self._colours.window))
        bubble.setPadding(10)
        self._cursor.insertFrame(bubble)
        self._insert(run.started.request.prompt, QTextCharFormat(), None)
        self._cursor.movePosition(QTextCursor.MoveOperation.End)
        self._cursor.setBlockFormat(_block(top=10, bottom=4))
        name = QTextCharFormat(self._quiet)
        name.setFontWeight(QFont.Weight.DemiBold)
        self._decorate(run.started.engine.target.file.removesuffix(".gguf"), name)
        self._cursor.insertBlock(self._line, QTextCharFormat())

    def _note(self, text: str, top: int, bottom: int) -> None:
        self._cursor.insertBlock(_block(top, bottom))
        self._decorate(text, self._quiet)

    def _decorate(self, text: str, style: QTextCharFormat) -> None:
        """A label of ours. In a copy it becomes a line break."""
        start = self._cursor.position()
        self._cursor.insertText(text.translate(STAND_INS), style)
        self.spans.add(Span(start, self._cursor.position(), "\n\n", self._run))

    def _insert(self, text: str, style: QTextCharFormat, token: int | None) -> None:
        cursor = self._cursor
        for part in LINES.findall(text):
            if cursor.positionInBlock() > LONGEST_BLOCK:
                cursor.insertBlock()
            start = cursor.position()
            if part != "\n":
                cursor.insertText(part.translate(STAND_INS), style)
            else:
                if token is not None:  # a line break is a token too, with an origin to show
                    mark = QTextCharFormat(style)
                    mark.setForeground(QColor(self._colours.faint))
                    cursor.insertText(BREAK_MARK, mark)
                cursor.insertBlock(cursor.blockFormat(), QTextCharFormat())
            self.spans.add(Span(start, cursor.position(), part, self._run, token))


def _block(top: int = 0, bottom: int = 0, line_height: int = 100) -> QTextBlockFormat:
    block = QTextBlockFormat()
    block.setTopMargin(top)
    block.setBottomMargin(bottom)
    block.setLineHeight(line_height, QTextBlockFormat.LineHeightTypes.ProportionalHeight.value)
    return block
