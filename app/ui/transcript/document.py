"""Writes runs into Qt's document a slice at a time, and remembers where each token stands."""

import re
import time
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Literal

from msgspec import Struct
from PySide6.QtGui import (
    QColor,
    QFont,
    QTextBlockFormat,
    QTextCharFormat,
    QTextCursor,
    QTextDocument,
    QTextFormat,
    QTextFrameFormat,
)

from ...runs.attachments import ComposedMessage
from ...runs.colours import Colours
from ...runs.run import Run
from ...runs.wording import request_notes, run_footer
from ..widgets.basics import fixed_family
from .highlighting import LexerNotReadyError
from .lines import CHUNK_CHARACTERS, NOWHERE, PLACEHOLDERS, Line, LineSource, Piece, verbatim

LINE_HEIGHT_PERCENT = 126
GAP, INDENT = 7, 18
SLICE_SECONDS = 0.012
# Qt counts positions in UTF-16 units. This splits text into runs of characters of one unit, and
# single characters of two.
SAME_WIDTH = re.compile(r"[^\U00010000-\U0010ffff]+|.", re.DOTALL)
UNMARKED_SPACE = "\u2004"  # the token view draws a dot for an ordinary one
QUIET_STYLES = ("comment", "quote", "quiet", "label", "rejected")
LONGEST_PROMPT = 2 * CHUNK_CHARACTERS
FRAME = QTextFormat.Property.UserProperty  # on a code block's lines: their kind
FRAME_PADDING = 9


class Span(Struct, gc=False):
    """Maps the positions `start` to `end` of Qt's document to offsets in a run's text.

    It covers either characters of one UTF-16 unit each, or a single character of two.
    """

    start: int
    end: int
    run: Run
    part: Literal["prompt", "reply", "guess", "toggle", "fence"]
    source: int  # an offset in the prompt or the reply; for a guess, its token
    characters: int

    def offset_at(self, position: int) -> int:
        return self.source + max(0, min(position - self.start, self.characters))

    def position_at(self, offset: int) -> int:
        if offset >= self.source + self.characters:
            return self.end
        return self.start + max(0, offset - self.source)


class Spans(list[Span]):
    def within(self, start: int, end: int) -> list[Span]:
        first = bisect_right(self, start, key=lambda span: span.end)
        return self[first : bisect_left(self, end, key=lambda span: span.start)]

    def tokens_within(self, start: int, end: int) -> Iterator[tuple[Run, int, int, int]]:
        """Yields each token shown in that range: its run, its index, its start and its end."""
        found: tuple[Run, int, int, int] | None = None
        for span in self.within(start, end):
            if span.part != "reply":
                continue
            run = span.run
            last = run.token_at(max(span.source, span.offset_at(end) - 1))
            for index in range(run.token_at(span.offset_at(start)), min(last + 1, len(run.tokens))):
                left, right = map(span.position_at, run.offsets[index : index + 2])
                if found and found[:2] == (run, index) and found[3] == left:
                    found = run, index, found[2], right
                elif left < right:
                    if found:
                        yield found
                    found = run, index, left, right
        if found:
            yield found

    def position_of(self, run: Run, token: int) -> int | None:
        """For a token that the formatted view hides, such as "**", the position of the next."""
        offset, nearest = run.offsets[token], None
        for span in self:
            if span.run is run and span.part == "reply":
                nearest = span.position_at(offset)
                if span.source + span.characters > offset:
                    break
        return nearest

    def source_text(self, start: int, end: int) -> str:
        """The exact characters behind a selection, with the markup that lies inside it."""
        texts = []
        written = (span for span in self.within(start, end) if span.part in ("prompt", "reply"))
        for (run, part), group in groupby(written, key=lambda span: (span.run, span.part)):
            spans = list(group)
            text = run.text if part == "reply" else run.request.prompt
            own = [span for span in self if (span.run, span.part) == (run, part)]
            first = 0 if start < own[0].start else spans[0].offset_at(start)
            last = len(text) if end > own[-1].end else spans[-1].offset_at(end)
            texts.append(text[first:last])
        return "\n\n".join(texts)


class Styles:
    def __init__(self, colours: Colours) -> None:
        self.colours = colours
        self._inks = {name: getattr(colours, name) for name in ("keyword", "literal", "faint")}
        self._inks |= dict.fromkeys(QUIET_STYLES, colours.muted)
        self._characters: dict[str, QTextCharFormat] = {}
        self._blocks: dict[object, QTextBlockFormat] = {}

    def characters(self, style: str) -> QTextCharFormat:
        if style not in self._characters:
            words, text_format = set(style.split()), QTextCharFormat()
            if words & {"code", "tokens"}:
                text_format.setFontFamilies([fixed_family(), "monospace"])
            if words & {"bold", "heading", "definition", "label"}:
                text_format.setFontWeight(QFont.Weight.DemiBold)
            if "heading" in words:
                text_format.setProperty(QTextFormat.Property.FontSizeAdjustment, 1)
            text_format.setFontItalic(bool(words & {"italic", "comment"}))
            text_format.setFontStrikeOut("rejected" in words)
            for word in style.split():
                if word in self._inks:
                    text_format.setForeground(QColor(self._inks[word]))
            self._characters[style] = text_format
        return self._characters[style]

    def block(self, line: Line) -> QTextBlockFormat:
        if (key := (line.kind, line.indent, line.gap, line.framed)) not in self._blocks:
            self._blocks[key] = self._block_format(line)
        return self._blocks[key]

    @staticmethod
    def _block_format(line: Line) -> QTextBlockFormat:
        top, left = GAP if line.gap else 0, INDENT * line.indent
        if line.kind == "quote":
            left = max(left, INDENT)
        if line.kind in ("code", "fence"):
            left += FRAME_PADDING
        if line.kind == "fence":
            top += FRAME_PADDING
        block = QTextBlockFormat()
        block.setTopMargin(top)
        block.setLeftMargin(left)
        if line.framed:
            block.setProperty(FRAME, line.kind)
            block.setRightMargin(FRAME_PADDING)
            block.setBottomMargin(6 if line.kind == "fence" else 0)
        kind = QTextBlockFormat.LineHeightTypes.ProportionalHeight.value
        block.setLineHeight(LINE_HEIGHT_PERCENT, kind)
        return block


class Writer:
    def __init__(
        self,
        document: QTextDocument,
        styles: Styles,
        source_for: Callable[[Run], LineSource],
        *,
        prompts: bool,
        footers: bool,
    ) -> None:
        """Each reply may have its prompt above it, and a footer with its figures."""
        document.clear()
        self.spans = Spans()
        self._cursor, self._styles, self._source_for = QTextCursor(document), styles, source_for
        self._prompts, self._footers = prompts, footers
        self._finished_runs = 0
        self._source: LineSource | None = None
        # The lines that may still change, each with the position and the count of spans before it.
        self._tentative: list[tuple[Line, int, int]] = []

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
            if self._prompts:
                self._write_prompt(run)
        final, tentative, has_more = self._source.take()
        self._replace_tentative(run, [*final, *tentative])
        del self._tentative[: len(final)]
        if has_more or not (run.finished or run is not runs[-1]):
            return has_more
        if self._footers:
            footer = run_footer(run).replace(" ", UNMARKED_SPACE)
            self._write_line(run, Line("text", [Piece(footer, style="quiet")], gap=True))
        self._finished_runs, self._source, self._tentative = self._finished_runs + 1, None, []
        return run is not runs[-1]

    def _replace_tentative(self, run: Run, lines: list[Line]) -> None:
        pairs = zip(self._tentative, lines, strict=False)
        same = next((n for n, (old, new) in enumerate(pairs) if old[0] != new), len(lines))
        if same < len(self._tentative):
            _, position, span_count = self._tentative[same]
            self._cursor.setPosition(position, QTextCursor.MoveMode.KeepAnchor)
            self._cursor.removeSelectedText()
            del self.spans[span_count:], self._tentative[same:]
        for line in lines[len(self._tentative) :]:
            self._tentative.append((line, self._cursor.position(), len(self.spans)))
            self._write_line(run, line)

    def _write_prompt(self, run: Run) -> None:
        writing, bubble = ComposedMessage.of(run.started.request), QTextFrameFormat()
        bubble.setBackground(QColor(self._styles.colours.window))
        bubble.setPadding(9)
        bubble.setBottomMargin(8)
        bubble.setTopMargin(12 if self._finished_runs else -10)
        self._cursor.insertFrame(bubble)
        notes = request_notes(run.started.request)
        lines = [Line("text", [Piece(note, style="label")]) for note in notes]
        prompt, whole = writing.text, run.request.prompt
        if prompt or not lines:
            lines += verbatim(prompt[:LONGEST_PROMPT], len(whole) - len(prompt), "text")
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
            start, shown = cursor.position(), text.replace("\r", " ").translate(PLACEHOLDERS)
            cursor.insertText(shown, self._styles.characters(f"{line.kind} {style}"))
            if source != NOWHERE:
                for part in SAME_WIDTH.findall(text):
                    is_surrogate_pair = part >= "\U00010000"
                    end = start + (2 if is_surrogate_pair else len(part))
                    kind = "prompt" if in_prompt else "reply"
                    self.spans.append(Span(start, end, run, kind, source, len(part)))  # type: ignore[arg-type]
                    start, source = end, source + len(part)
            elif token is not None:
                role: Literal["fence", "guess"] = "fence" if line.kind == "fence" else "guess"
                self.spans.append(Span(start, cursor.position(), run, role, token, 0))
            elif line.kind == "toggle":
                self.spans.append(Span(start, cursor.position(), run, "toggle", 0, 0))
