"""Lays out a growing part of a reply a chunk at a time, so that an update costs the same anywhere.

A chunk starts at a block. Where it ends depends on the text alone, and not on how the text
arrived, so a reply that was streamed looks the same as one that is opened later.
"""

import re
from collections.abc import Sequence

from ...runs.markdown.blocks import References, parse
from ...runs.markdown.tree import (
    BlockQuote,
    CodeListing,
    Formula,
    ItemList,
    MarkdownBlock,
    Paragraph,
    PipeTable,
    TextPiece,
)
from ...runs.run import Run
from .flattening import LineMaker, Nesting
from .highlighting import highlighted
from .lines import CHUNK_CHARACTERS, ITEM_GAP, Batch, Line, LineKind, break_point, verbatim

CHUNK_LINES = 60  # short lines, such as a table's rows, cost more than their characters
WHOLE_LINES = re.compile(rf"(?:.*\n){{{CHUNK_LINES}}}")
ITEM_MARKS = re.compile(r"[\s>]*(?:(?:[-+*]|\d+[.)])\s+[\s>]*)*", re.ASCII)
CODE_INDENT = re.compile(r" {5,}\Z")  # after an item's mark
AFTER_BLANK_LINE = re.compile(r"\n[ \t\r]*\n[ \t]*\Z")
LONGEST_CONTEXT_LINE = 200
NARROWEST_COLUMN, WIDEST_COLUMN = 8, 50  # in characters, when a long table's width is shared out


def _window(run: Run, start: int, end: int) -> tuple[str, bool]:
    """The text of the next chunk at most, and whether it is that long."""
    text = run.text_between(start, min(start + CHUNK_CHARACTERS, end))
    if lines := WHOLE_LINES.match(text):
        return lines[0], True
    return text, len(text) == CHUNK_CHARACTERS


class PlainChunks:
    """Text that is not Markdown. Code is highlighted a line at a time, which is enough for JSON."""

    def __init__(self, run: Run, start: int, kind: LineKind, language: str = "") -> None:
        self._run, self._start, self._kind, self._language = run, start, kind, language

    def take(self, end: int, *, has_ended: bool) -> Batch:
        text, is_full = _window(self._run, self._start, end)
        cut = break_point(text) if is_full else text.rfind("\n") + 1
        final = self._lines(text[:cut], self._start)
        tentative = [] if is_full else self._lines(text[cut:], self._start + cut)
        self._start += cut
        return Batch(final, tentative, is_full)

    def _lines(self, text: str, start: int) -> list[Line]:
        lines = verbatim(text.removesuffix("\n"), start, self._kind) if text else []
        if not self._language:
            return lines
        pieces = (line.pieces[0] for line in lines)
        code = (TextPiece(p.text, p.source, p.source + len(p.text)) for p in pieces)
        return [highlighted([line], self._language)[0] for line in code]


class MarkdownChunks:
    def __init__(self, run: Run, start: int, nesting: Nesting, references: References) -> None:
        self._run, self._start, self._nesting, self._references = run, start, nesting, references
        # After a cut within a block: lines that reopen it, and the widths of its table's columns.
        self._context, self._continues = "", False
        self._shares: tuple[float, ...] = ()

    def take(self, end: int, *, has_ended: bool) -> Batch:
        text, is_full = _window(self._run, self._start, end)
        blocks = _single_items(self._parse(text, unfinished=is_full or not has_ended))
        if has_ended and not is_full:
            return Batch([], self._lines(blocks), False)
        for index in range(len(blocks) - 1, 0, -1):
            if start := self._boundary(blocks[index], text):
                final = self._lines(blocks[:index])
                rest = [] if is_full else LineMaker(start).lines(blocks[index:], self._nesting)
                self._start, self._context, self._continues, self._shares = start, "", False, ()
                return Batch(final, rest, is_full)
        return self._cut(text, blocks) if is_full else Batch([], self._lines(blocks), False)

    def _parse(self, text: str, *, unfinished: bool) -> list[MarkdownBlock]:
        text, origin = self._context + text, self._start - len(self._context)
        return parse(text, origin, unfinished=unfinished, references=self._references)

    def _lines(self, blocks: Sequence[MarkdownBlock]) -> list[Line]:
        lines = LineMaker(self._start).lines(blocks, self._nesting)
        if self._continues and lines:
            first = lines[0]
            if first.kind == "text":
                first.gap = min(first.gap, ITEM_GAP)
            if first.columns and not first.columns.has_header:
                first.columns = first.columns._replace(shares=self._shares)
        return lines

    def _boundary(self, block: MarkdownBlock, text: str) -> int:
        """The start of the block's line, if nothing that follows can change the blocks before it.

        Otherwise 0.
        """
        at = block.start - self._start
        line_start = text.rfind("\n", 0, max(0, at)) + 1
        if not line_start or "\n" not in text[at:] or text[line_start:at].strip():
            return 0
        # A displayed formula may be a part of the paragraph around it.
        may_continue = isinstance(block, Paragraph | Formula)
        if may_continue and not AFTER_BLANK_LINE.search(text, 0, at):
            return 0
        return self._start + line_start

    def _cut(self, text: str, blocks: Sequence[MarkdownBlock]) -> Batch:
        """Ends a chunk within a block that is too long for one."""
        cut = break_point(text)
        if isinstance(_last_path(blocks)[-1], CodeListing):
            cut = _code_break(text) or cut
        blocks = self._parse(text[:cut], unfinished=False)
        lines, path = self._lines(blocks), _last_path(blocks)
        is_closed = bool(AFTER_BLANK_LINE.search(text, 0, cut))
        self._shares = _fix_columns(lines) if isinstance(path[-1], PipeTable) else ()
        self._context = self._reopening(path, self._context + text[:cut], is_closed=is_closed)
        self._start, self._continues = self._start + cut, not is_closed
        return Batch(lines, [], True)

    def _reopening(self, path: list[object], text: str, *, is_closed: bool) -> str:
        """Lines after which the next chunk lies in the same list items, code block or table."""
        origin, context = self._start - len(self._context), {}
        margin = _marks(text.rpartition("\n")[2]) if len(path) > 1 else ""
        for block in path:
            if not isinstance(block, ItemList | CodeListing | PipeTable):
                continue
            start = block.items[-1].start if isinstance(block, ItemList) else block.start
            line, following, *_ = f"{text[start - origin :]}\n".split("\n", 2)
            if isinstance(block, ItemList):
                marks = CODE_INDENT.sub(" ", _marks(line).expandtabs(4))
                context[start] = f"{marks}#\n"  # an empty heading
            elif isinstance(block, CodeListing) and block.is_open:
                context[start], margin = f"{line[:LONGEST_CONTEXT_LINE]}\n", _marks(line)
            elif isinstance(block, PipeTable) and not is_closed:
                context[start] = f"{line}\n{following}\n"
        # The rest of a line that was cut must be indented and quoted as its start was.
        indent = "" if text.endswith("\n") else re.sub(r"[^>\s]", " ", margin)
        return "".join(context.values()) + indent


def _marks(line: str) -> str:
    """The indent, and the marks of quotes and list items, with which a line begins."""
    marks = ITEM_MARKS.match(line, 0, LONGEST_CONTEXT_LINE)
    return marks[0] if marks else ""


def _single_items(blocks: list[MarkdownBlock]) -> list[MarkdownBlock]:
    """Makes each item a list of its own, so that a chunk may start at it."""
    singles: list[MarkdownBlock] = []
    for block in blocks:
        if isinstance(block, ItemList):
            singles += (ItemList(item.start, [item]) for item in block.items)
        else:
            singles.append(block)
    return singles


def _last_path(blocks: Sequence[MarkdownBlock]) -> list[object]:
    """The last block, the last within that, and so on. None stands for no block."""
    match last := blocks[-1] if blocks else None:
        case ItemList():
            return [last, *_last_path(last.items[-1].blocks)]
        case BlockQuote():
            return [last, *_last_path(last.blocks)]
    return [last]


def _fix_columns(lines: list[Line]) -> tuple[float, ...]:
    """Shares the last table's width out by the length of its cells, unless that has been done."""
    for index in range(len(lines) - 1, -1, -1):
        if columns := lines[index].columns:
            lengths = [
                max(sum(len(piece.text) for piece in cell) for cell in column)
                for column in zip(*(line.cells for line in lines[index:]), strict=True)
            ]
            widths = [NARROWEST_COLUMN + min(length, WIDEST_COLUMN) for length in lengths]
            shares = columns.shares or tuple(width / sum(widths) for width in widths)
            lines[index].columns = columns._replace(shares=shares)
            return shares
    return ()


def _code_break(code: str) -> int:
    """Where long code is best cut and lexed afresh: after a blank line, outside any multi-line
    string or comment. Returns 0 if there is no such place.
    """
    cut = len(code)
    while (cut := code.rfind("\n\n", 0, cut)) > 0:
        before = code[:cut]
        if before.count('"""') % 2 == 0 and before.count("/*") <= before.count("*/"):
            return cut + 2
    return 0
