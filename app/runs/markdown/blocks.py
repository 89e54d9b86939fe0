"""Parses a reply, or a stretch of one, into blocks."""

import re
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import cast

from markdown_it.common.utils import normalizeReference
from markdown_it.token import Token

from .inlines import InlineReader
from .pipes import HIDDEN_PIPE, hide_pipes
from .syntax import parser
from .tree import (
    Alignment,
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
    TextPiece,
    ThematicBreak,
)

References = Mapping[str, Mapping[str, str]]

DEFINITION = re.compile(r"^ {0,3}\[([^\[\]\n]{1,200})\]: *<?((?:https?://|mailto:)[^\s>]+)", re.M)
TASK = re.compile(r"\[([ xX])\](?:[ \t]+|\Z)")
# A last line that does not yet show what it will be: marks alone, or a fence with its language.
UNDECIDED_LINE = re.compile(
    r"[-|:>\s]*|[-+*_=#>|`~\s\d.)]{0,16}(?:\[[ xX]?\]? ?)?|[\s>]*(?:```|~~~)[^`]{0,80}"
)
UNDECIDED_HEADER = re.compile(r"[ >]*\|.*\n?")


def parse(
    text: str, origin: int = 0, *, unfinished: bool = False, references: References | None = None
) -> list[MarkdownBlock]:
    """`origin` is the offset of `text` in its reply.

    If the text is `unfinished`, its end is shown as it will probably turn out, and what cannot be
    told yet is left out. A stretch of a reply needs the whole reply's `references`.
    """
    if references is None:
        references = references_in(text)
    if unfinished:
        text = _without_undecided_end(text)
    return BlockReader(text, origin, references, unfinished=unfinished).blocks()


def references_in(text: str) -> References:
    """The links that lines such as `[1]: https://…` define. The first of a name counts."""
    return {
        normalizeReference(label): {"href": parser().normalizeLink(address), "title": ""}
        for label, address in reversed(DEFINITION.findall(text))
    }


def _without_undecided_end(text: str) -> str:
    last_line = text.rfind("\n") + 1
    if UNDECIDED_LINE.fullmatch(text, last_line):
        return text[:last_line]
    return text.rstrip("*_~`$\\")


class BlockReader:
    def __init__(self, text: str, origin: int, references: References, *, unfinished: bool) -> None:
        self._text, self._origin, self._references = text, origin, references
        # Each replacement keeps the text's length, and so its offsets.
        masked = hide_pipes(text.replace("\r", " ").replace("\0", "\ufffd"))
        self._lines = masked.split("\n")
        self._starts = [origin, *(origin + n for n in accumulate(len(x) + 1 for x in self._lines))]
        tokens: list[Token] = []
        parser().block.parse(masked, parser(), {"unfinished": unfinished}, tokens)
        self._tokens = iter(tokens)
        self._growing_line = len(self._lines) - (1 if self._lines[-1] else 2) if unfinished else -1

    def blocks(self) -> list[MarkdownBlock]:
        """Reads up to the token that closes the present container."""
        blocks: list[MarkdownBlock] = []
        for token in self._children():
            blocks += self._blocks_of(token)
        return blocks

    def _children(self) -> Iterator[Token]:
        for token in self._tokens:
            if token.nesting < 0:
                return
            yield token

    def _blocks_of(self, token: Token) -> list[MarkdownBlock]:
        start = self._starts[_line_range(token)[0]]
        match token.type:
            case "paragraph_open":
                [inline] = self._children()
                return _split_at_displays(start, self._paragraph(inline))
            case "heading_open":
                [inline] = self._children()
                return [Heading(start, int(token.tag[1]), self._paragraph(inline))]
            case "blockquote_open":
                return [BlockQuote(start, self.blocks())]
            case "bullet_list_open" | "ordered_list_open":
                return [ItemList(start, [self._item(item) for item in self._children()])]
            case "table_open":
                return [self._table(start)]
            case "hr":
                return [ThematicBreak(start)]
            case _:
                return [self._code(start, token)]

    def _item(self, token: Token) -> ListItem:
        start, blocks = self._starts[_line_range(token)[0]], self.blocks()
        number = f"{token.info}{token.markup}" if token.info else ""
        match blocks:
            case [Paragraph(pieces=[TextPiece(styles=()) as first, *rest]) as paragraph, *_]:
                if task := TASK.match(first.text):
                    words = TextPiece(first.text[task.end() :], first.start + task.end(), first.end)
                    paragraph.pieces = [words, *rest] if words.text else rest
                    return ListItem(start, number, task[1] != " ", blocks)
        return ListItem(start, number, None, blocks)

    def _paragraph(self, inline: Token) -> list[Inline]:
        first, end = _line_range(inline)
        lines, is_growing = inline.content.split("\n"), end - 1 == self._growing_line
        if is_growing and UNDECIDED_HEADER.fullmatch(lines[-1]):
            lines.pop()  # a table's header, until the next line confirms it
        offsets: list[int] = []
        for number, line in enumerate(lines, first):
            # Each ends its line in the reply. Its indent may have been a tab there.
            words = line.lstrip(" ")
            start = self._starts[number] + self._lines[number].rfind(words) - len(line) + len(words)
            offsets += (max(self._starts[number], at) for at in range(start, start + len(line)))
            offsets.append(self._starts[number + 1] - 1)
        content = "\n".join(lines).replace(HIDDEN_PIPE, "|")
        reader = InlineReader(content, offsets, keeps_indents=inline.level == 1)
        return reader.read({"references": self._references, "unfinished": is_growing})

    def _table(self, start: int) -> PipeTable:
        table = PipeTable(start, [], [])
        line = position = 0
        for token in self._tokens:
            match token.type:
                case "table_close":
                    break
                case "tr_open":
                    line, position = _line_range(token)[0], 0
                    table.rows.append([])
                case "th_open":
                    side = str(token.attrs.get("style", "left")).removeprefix("text-align:")
                    table.alignments.append(cast(Alignment, side))
                case "inline":
                    written = token.content.replace("|", r"\|")
                    found = max(position, self._lines[line].find(written, position))
                    position = found + len(written)
                    table.rows[-1].append(self._cell(token.content, line, found, position))
        return table

    def _cell(self, content: str, line: int, start: int, end: int) -> list[Inline]:
        row = self._lines[line]
        kept = (at for at in range(start, end) if not row.startswith(r"\|", at, end))
        offsets = [self._starts[line] + at for at in kept]
        is_growing = line == self._growing_line and not row[end:].strip()
        settings = {"references": self._references, "unfinished": is_growing, "in_cell": True}
        content = content.replace(HIDDEN_PIPE, "|")
        return InlineReader(content, offsets, keeps_indents=False).read(settings)

    def _code(self, start: int, token: Token) -> CodeListing:
        (first, end), is_fenced = _line_range(token), token.type == "fence"
        written = token.content.removesuffix("\n").split("\n") if token.content else []
        lines = []
        for number, line in enumerate(written, first + 1 if is_fenced else first):
            source = self._lines[number]
            length = len(line) if source.endswith(line) else len(line.lstrip(" "))
            stop = self._starts[number + 1] - 1
            text = self._text[stop - length - self._origin : stop - self._origin]
            lines.append(TextPiece(text, stop - length, stop))
        is_open = is_fenced and first + 1 + len(lines) == end and end >= len(self._lines) - 1
        language = token.info.strip().partition(" ")[0]
        return CodeListing(start, language, lines, is_fenced, is_open)


def _line_range(token: Token) -> tuple[int, int]:
    first, end = token.map or (0, 0)
    return first, end


def _split_at_displays(start: int, pieces: list[Inline]) -> list[MarkdownBlock]:
    """A displayed formula is a block of its own, between the parts of its paragraph."""
    blocks: list[MarkdownBlock] = []
    words: list[Inline] = []

    def end_paragraph() -> None:
        shown = [index for index, piece in enumerate(words) if not _is_blank(piece)]
        if shown:
            first = words[shown[0]].start if blocks else start
            blocks.append(Paragraph(first, words[shown[0] : shown[-1] + 1]))
        words.clear()

    for piece in pieces:
        if isinstance(piece, Formula) and piece.is_displayed:
            end_paragraph()
            blocks.append(piece)
        else:
            words.append(piece)
    end_paragraph()
    return blocks


def _is_blank(piece: Inline) -> bool:
    return isinstance(piece, LineBreak) or (isinstance(piece, TextPiece) and piece.text.isspace())
