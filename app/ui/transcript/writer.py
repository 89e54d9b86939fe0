"""Writes runs into a document a slice at a time, so that no frame waits on a long reply."""

import re
import time
from collections.abc import Callable

from PySide6.QtGui import QColor, QTextCursor, QTextDocument, QTextFrameFormat

from ...core.run import Run
from ...core.wording import run_footer
from .highlighting import LexerNotReadyError
from .lines import NOWHERE, STAND_INS, WINDOW, Line, LineSource, Piece, verbatim
from .spans import Span, Spans
from .styles import Styles

SLICE_SECONDS = 0.012
SAME_WIDTH = re.compile(r"[^\U00010000-\U0010ffff]+|.", re.DOTALL)
UNMARKED_SPACE = "\u2004"  # the token view draws a dot for an ordinary one
LONGEST_PROMPT = 2 * WINDOW


class Writer:
    def __init__(
        self,
        document: QTextDocument,
        styles: Styles,
        source_for: Callable[[Run], LineSource],
        *,
        framed: bool,
    ) -> None:
        """`framed` puts the prompt above each reply and its figures below."""
        document.clear()
        self.spans = Spans()
        self._cursor, self._styles, self._source_for = QTextCursor(document), styles, source_for
        self._framed = framed
        self._finished_runs = 0
        self._source: LineSource | None = None
        self._open: list[tuple[Line, int, int]] = []  # with the position and span count before it

    def write(self, runs: list[Run]) -> bool:
        """True if there is more to write."""
        deadline = time.perf_counter() + SLICE_SECONDS
        while self._finished_runs < len(runs):
            self._cursor.beginEditBlock()
            try:
                has_more = self._step(runs[self._finished_runs], runs)
            except LexerNotReadyError:
                return True
            finally:
                self._cursor.endEditBlock()
            if not has_more or time.perf_counter() > deadline:
                return has_more
        return False

    def _step(self, run: Run, runs: list[Run]) -> bool:
        if self._source is None:
            self._source = self._source_for(run)
            if self._framed:
                self._write_prompt(run)
        settled, unsettled, has_more = self._source.take()
        self._replace_open(run, [*settled, *unsettled])
        del self._open[: len(settled)]
        if has_more or not (run.finished or run is not runs[-1]):
            return has_more
        if self._framed:
            footer = run_footer(run).replace(" ", UNMARKED_SPACE)
            self._write_line(run, Line("text", [Piece(footer, style="quiet")], gap=True))
        self._finished_runs, self._source, self._open = self._finished_runs + 1, None, []
        return run is not runs[-1]

    def _replace_open(self, run: Run, lines: list[Line]) -> None:
        pairs = zip(self._open, lines, strict=False)
        same = next((n for n, (old, new) in enumerate(pairs) if old[0] != new), len(lines))
        if same < len(self._open):
            _, position, span_count = self._open[same]
            self._cursor.setPosition(position, QTextCursor.MoveMode.KeepAnchor)
            self._cursor.removeSelectedText()
            del self.spans[span_count:], self._open[same:]
        for line in lines[len(self._open) :]:
            self._open.append((line, self._cursor.position(), len(self.spans)))
            self._write_line(run, line)

    def _write_prompt(self, run: Run) -> None:
        prompt, bubble = run.started.request.prompt, QTextFrameFormat()
        bubble.setBackground(QColor(self._styles.colours.window))
        bubble.setPadding(9)
        bubble.setBottomMargin(8)
        bubble.setTopMargin(12 if self._finished_runs else -10)
        self._cursor.insertFrame(bubble)
        lines = verbatim(prompt[:LONGEST_PROMPT], 0, "text")
        if len(prompt) > LONGEST_PROMPT:
            rest = f"… and {len(prompt) - LONGEST_PROMPT:,} more characters"
            lines.append(Line("text", [Piece(rest, style="quiet")]))
        for index, line in enumerate(lines):
            if index:
                self._cursor.insertBlock()
            self._write_pieces(run, line, in_prompt=True)
        self._cursor.movePosition(QTextCursor.MoveOperation.End)
        name = run.started.engine.target.file.removesuffix(".gguf")
        heading = Line("text", [Piece(name, style="label")], gap=True)
        self._cursor.setBlockFormat(self._styles.block(heading))
        self._write_pieces(run, heading)

    def _write_line(self, run: Run, line: Line) -> None:
        if self._cursor.position():
            self._cursor.insertBlock(self._styles.block(line), self._styles.characters(line.kind))
        else:
            self._cursor.setBlockFormat(self._styles.block(line))
        self._write_pieces(run, line)

    def _write_pieces(self, run: Run, line: Line, *, in_prompt: bool = False) -> None:
        cursor = self._cursor
        for text, source, style, token in line.pieces:
            start, shown = cursor.position(), text.replace("\r", " ").translate(STAND_INS)
            cursor.insertText(shown, self._styles.characters(f"{line.kind} {style}"))
            if source != NOWHERE:
                for part in SAME_WIDTH.findall(text):
                    end = start + len(part) + (part >= "\U00010000")
                    kind = "prompt" if in_prompt else "reply"
                    self.spans.append(Span(start, end, run, kind, source, len(part)))  # type: ignore[arg-type]
                    start, source = end, source + len(part)
            elif token is not None:
                self.spans.append(Span(start, cursor.position(), run, "guess", token, 0))
            elif line.kind == "toggle":
                self.spans.append(Span(start, cursor.position(), run, "toggle", 0, 0))
