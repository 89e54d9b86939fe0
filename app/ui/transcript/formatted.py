"""The formatted view of a reply: its reasoning, then its Markdown, a chunk at a time."""

import re
from functools import cache
from itertools import accumulate

from markdown_it import MarkdownIt
from markdown_it.token import Token

from ...runs.run import Run
from .highlighting import highlighted
from .lines import CHUNK_CHARACTERS, NOWHERE, Batch, Line, LineKind, Piece, break_point, verbatim

LONG_CODE, LONGEST_LANGUAGE = 400, 24
LITERAL_RULES = ["autolink", "entity", "escape", "html_block", "html_inline", "image", "link"]
# Masked before parsing, so that snake_case and a*b are not read as emphasis.
NOT_EMPHASIS = re.compile(r"_|(?<=\w)\*(?=\w)|(?<=\w)\*(?=\*\w)|(?<=\w\*)\*(?=\w)|\x00")
EMPHASIS = {"strong": "bold", "em": "italic"}


@cache
def _parser() -> MarkdownIt:
    return MarkdownIt().enable("table").disable([*LITERAL_RULES, "lheading", "reference"])


class Markdown:
    """Parses a chunk of a reply into lines. `origin` is the offset of `text` in the reply.

    If the last chunk ended inside a code block, `text` begins with a copy of that block's fence,
    and `reopened` is true, so that the block gets no second heading.
    """

    def __init__(self, text: str, origin: int, *, reopened: bool) -> None:
        self._text, self._origin, self._reopened = text, origin, reopened
        self._masked = NOT_EMPHASIS.sub("x", text).replace("\r", " ")
        self._starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
        self.lines: list[Line] = []
        self.last_block = (0, 0)  # where it starts in `lines`, and in the text
        self.open_fence = ""  # its first line, if the text ends inside one
        self._depth = self._quotes = self._at = 0
        self._marker, self._gap = "", True
        self._kind: LineKind = "text"
        self._table: list[list[list[Piece]]] | None = None
        for token in _parser().parse(self._masked):
            self._read(token)

    def _read(self, token: Token) -> None:
        name = token.type.removesuffix("_open").removesuffix("_close")
        if token.map and (token.level == 0 or (token.level == 1 and name == "list_item")):
            self.last_block = len(self.lines), self._starts[token.map[0]]
        if token.map and name != "inline":
            self._at = self._starts[token.map[0]]
        match name:
            case "bullet_list" | "ordered_list":
                self._depth += token.nesting
            case "list_item" if token.nesting > 0:
                self._marker = f"{token.info}{token.markup} " if token.info else "• "
                self._gap = False
            case "blockquote":
                self._quotes += token.nesting
                self._kind = "quote" if self._quotes else "text"
            case "heading":
                self._kind = "heading" if token.nesting > 0 else "text"
            case "inline" if self._table is not None:
                self._table[-1].append(self._inline(token)[0])
            case "inline":
                first = token.content.partition("\n")[0]
                end = self._masked.find("\n", self._at)
                if end < 0:
                    end = len(self._masked)
                self._at = max(self._at, self._masked.rfind(first, self._at, end))
                self._add([Line(self._kind, pieces) for pieces in self._inline(token)])
            case "fence" | "code_block":
                self._add_code(token)
            case "hr":
                self._add([Line("text", [Piece("―" * 12, style="faint")])])
            case "table":
                self._add(_aligned(self._table or []))
                self._table = [] if token.nesting > 0 else None
            case "tr" if token.nesting > 0 and self._table is not None:
                self._table.append([])

    def _add(self, lines: list[Line]) -> None:
        for line in lines:
            line.indent, line.gap, self._gap = self._depth + self._quotes, self._gap, False
            if self._marker:
                line.pieces.insert(0, Piece(self._marker))
            self._marker = ""
        self.lines += lines
        self._gap = True

    def _add_code(self, token: Token) -> None:
        first, last = token.map or (0, 0)
        fenced = token.type == "fence"
        count = len(token.content.removesuffix("\n").split("\n")) if token.content else 0
        first_code = first + 1 if fenced else first
        start, end = self._starts[first_code], self._starts[first_code + count] - 1
        if fenced and first + 1 + count == last and last >= len(self._starts) - 2:
            self.open_fence = f"{token.markup}{token.info[:40]}\n"
        if count:
            language = token.info.strip().partition(" ")[0].lower()
            lines = highlighted(self._text[start:end], self._origin + start, language)
            if fenced and (first or not self._reopened):
                name = self._text[self._starts[first] : start].partition(token.markup)[2].strip()
                heading = Piece(
                    name[:LONGEST_LANGUAGE] or "text", NOWHERE, "quiet", self._origin + start
                )
                lines.insert(0, Line("fence", [heading]))
            for line in lines:
                line.framed = fenced
            self._add(lines)

    def _inline(self, token: Token) -> list[list[Piece]]:
        rows: list[list[Piece]] = [[]]
        styles: list[str] = []
        for child in token.children or ():
            if child.type.endswith("break"):
                self._at = self._masked.find("\n", self._at) + 1
                indent = re.match(" *", self._masked[self._at :])
                keeps_indent = indent and not self._depth and not self._quotes
                rows.append([self._piece(indent[0], "")] if indent and keeps_indent else [])
            elif child.type == "code_inline":
                self._piece(child.markup, "")
                end = self._masked.find(child.markup, self._at)
                code = self._masked[self._at : end]
                rows[-1].append(self._piece(code, " ".join([*styles, "code"])))
                self._piece(child.markup, "")
            elif child.nesting:
                self._piece(child.markup, "")
                style = EMPHASIS.get(child.type.rpartition("_")[0], "")
                styles = [*styles, style] if child.nesting > 0 else styles[:-1]
            elif child.content:
                rows[-1].append(self._piece(child.content, " ".join(styles)))
        return rows

    def _piece(self, content: str, style: str) -> Piece:
        start = self._masked.find(content, self._at)
        if start < 0:
            return Piece(content, NOWHERE, style)
        self._at = start + len(content)
        return Piece(self._text[start : self._at].replace("\n", " "), self._origin + start, style)


def _aligned(table: list[list[list[Piece]]]) -> list[Line]:
    lengths = [[sum(len(piece.text) for piece in cell) for cell in row] for row in table]
    widths = [max(column) for column in zip(*lengths, strict=False)]
    lines: list[Line] = []
    for row, used in zip(table, lengths, strict=True):
        pieces = []
        for cell, length, width in zip(row, used, widths, strict=False):
            pieces += [piece if lines else piece._replace(style="bold") for piece in cell]
            pieces.append(Piece(" " * (width - length) + " │ ", style="faint"))
        lines.append(Line("code", pieces[:-1]))
    return lines


class FormattedSource:
    def __init__(self, run: Run, *, show_reasoning: bool) -> None:
        self._run, self._show_reasoning = run, show_reasoning
        self._index, self._start = 0, NOWHERE  # the part that is being laid out, and where in it
        self._fence = ""  # reopens a code block that was cut
        self._continues = False

    def take(self) -> Batch:
        if not (spans := self._run.parts.spans[self._index :]):
            return Batch([], [], False)
        span = spans[0]
        if self._start < span.start:
            self._start, self._fence, self._continues = span.start, "", False
            if span.part != "reasoning":
                return Batch([], [], True)
            heading = Piece(f"{'▾' if self._show_reasoning else '▸'} Reasoning", style="label")
            return Batch([Line("toggle", [heading])], [], True)
        text = self._run.text_between(self._start, min(self._start + CHUNK_CHARACTERS, span.end))
        if span.part == "reasoning":
            batch = self._plain(text, "quote") if self._show_reasoning else Batch([], [], False)
        elif self._run.request.options.raw:
            batch = self._plain(text, "tokens")
        else:
            batch = self._markdown(text)
        if batch.has_more or len(spans) == 1:
            return batch
        self._index += 1
        return Batch([*batch.final, *batch.tentative], [], True)

    def _plain(self, text: str, kind: LineKind) -> Batch:
        start, full = self._start, len(text) == CHUNK_CHARACTERS
        cut = break_point(text) if full else text.rfind("\n") + 1
        self._start += cut

        def lines(part: str, at: int) -> list[Line]:
            all_lines = verbatim(part.removesuffix("\n"), at, kind) if part else []
            return [line for line in all_lines if kind != "quote" or line.pieces[0].text]

        return Batch(lines(text[:cut], start), lines("" if full else text[cut:], start + cut), full)

    def _markdown(self, text: str) -> Batch:
        full, fence = len(text) == CHUNK_CHARACTERS, self._fence
        parsed = self._parse(text)
        count, offset = parsed.last_block
        if offset > len(fence):
            self._start, self._fence = self._start + offset - len(fence), ""
            self._continues = False
            return Batch(parsed.lines[:count], [] if full else parsed.lines[count:], full)
        if full:
            cut = break_point(text)
        elif parsed.open_fence:
            cut = _code_break(text)
        else:
            cut = 0
        if not cut:
            return Batch([], parsed.lines, False)
        parsed = self._parse(text[:cut])
        self._start, self._fence, self._continues = self._start + cut, parsed.open_fence, True
        return Batch(parsed.lines, [], True)

    def _parse(self, text: str) -> Markdown:
        fence = self._fence
        parsed = Markdown(fence + text, self._start - len(fence), reopened=bool(fence))
        if self._continues and parsed.lines:
            parsed.lines[0].gap = False
        return parsed


def _code_break(code: str) -> int:
    """Where long code may be cut and lexed afresh: after a blank line, outside any multi-line
    string or comment. Returns 0 if there is no such place.
    """
    cut = code.rfind("\n\n") + 2
    before = code[:cut]
    inside = before.count('"""') % 2 or before.count("/*") > before.count("*/")
    return cut if cut > LONG_CODE and not inside else 0
