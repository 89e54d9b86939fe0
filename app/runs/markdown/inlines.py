"""Turns the text of a paragraph, a heading or a cell into pieces that know their offsets."""

from collections.abc import Sequence
from typing import Any

from markdown_it.token import Token

from .syntax import live_address, parser
from .tree import Formula, Inline, LineBreak, Style, TextPiece

EMPHASIS: dict[str, Style] = {"strong": "bold", "em": "italic", "s": "struck"}
PENDING = "…"  # stands for a formula that is still being written


class InlineReader:
    """`offsets` has the reply's offset for each character of `content`."""

    def __init__(self, content: str, offsets: Sequence[int], *, keeps_indents: bool) -> None:
        self._content, self._offsets, self._keeps_indents = content, offsets, keeps_indents
        self._pieces: list[Inline] = []
        self._depths = dict.fromkeys(EMPHASIS.values(), 0)
        self._link = ""

    def read(self, settings: dict[str, Any]) -> list[Inline]:
        position = 0
        for token in parser().inline.parse(self._content, parser(), settings, []):
            length = len(token.markup if token.nesting else token.content)
            if token.type == "link_open":
                length = 1
            end = token.meta.get("end", position + length)
            self._read_token(token, position, end)
            position = end
        return self._pieces

    def _read_token(self, token: Token, start: int, end: int) -> None:
        address = live_address(str(token.attrs.get("href") or token.attrs.get("src") or ""))
        match token.type:
            case "text":
                self._add_verbatim(start, min(end, len(self._content)))
            case "text_special" if token.info == "entity":
                self._add(TextPiece(token.content, *self._range(start, end), *self._look()))
            case "text_special":
                self._add_verbatim(end - len(token.content), end)
            case "code_inline":
                inside = start + len(token.markup)
                inside = self._content[inside:end].replace("\n", " ").find(token.content) + inside
                self._add_verbatim(inside, inside + len(token.content), "code")
            case "softbreak" | "hardbreak":
                self._add_break(start, end)
            case "formula":
                source, is_displayed = self._source(start, end), token.meta["is_displayed"]
                self._add(Formula(token.content, source, *self._range(start, end), is_displayed))
            case "pending":
                self._add(TextPiece(PENDING, *self._range(start, end), ("pending",)))
            case "unfinished_link":
                self._add_verbatim(*token.meta["label"])
            case "link_open" | "link_close":
                self._link = address
            case "bare_address":
                self._add_verbatim(start, end, link=address)
            case "image" if token.content:
                self._add_verbatim(start + 2, start + 2 + len(token.content), "image", link=address)
            case "image":
                self._add(TextPiece("image", *self._range(start, end), ("image",), address))
            case _:
                self._depths[EMPHASIS[token.type.rpartition("_")[0]]] += token.nesting

    def _look(self, *extra: Style, link: str = "") -> tuple[tuple[Style, ...], str]:
        emphasis = (style for style, depth in self._depths.items() if depth)
        return (*emphasis, *extra), self._link or link

    def _range(self, start: int, end: int) -> tuple[int, int]:
        return self._offsets[start], self._offsets[end - 1] + 1

    def _source(self, start: int, end: int) -> str:
        """As long as its range in the reply: spaces stand for a list's indent or a quote's mark."""
        written = dict(zip(self._offsets[start:end], self._content[start:end], strict=True))
        return "".join(written.get(offset, " ") for offset in range(*self._range(start, end)))

    def _add_break(self, start: int, end: int) -> None:
        self._add(LineBreak(*self._range(start, end)))
        indent = self._content.find("\n", start, end) + 1
        if indent and self._keeps_indents:  # as code and JSON outside a fence have them
            self._add_verbatim(indent, end)

    def _add_verbatim(self, start: int, end: int, *extra: Style, link: str = "") -> None:
        """Makes several pieces where the reply has characters between these, such as "> "."""
        offsets, look = self._offsets, self._look(*extra, link=link)
        while start < end:
            stop = end
            if offsets[end - 1] - offsets[start] != end - 1 - start:
                gaps = (at for at in range(start + 1, end) if offsets[at] != offsets[at - 1] + 1)
                stop = next(gaps)
            text = self._content[start:stop].replace("\n", " ")
            self._add(TextPiece(text, *self._range(start, stop), *look))
            start = stop

    def _add(self, piece: Inline) -> None:
        last = self._pieces[-1] if self._pieces else None
        if (
            isinstance(last, TextPiece)
            and isinstance(piece, TextPiece)
            and (last.end, last.styles, last.link) == (piece.start, piece.styles, piece.link)
            and last.is_verbatim
            and piece.is_verbatim
        ):
            piece = TextPiece(last.text + piece.text, last.start, piece.end, last.styles, last.link)
            self._pieces.pop()
        self._pieces.append(piece)
