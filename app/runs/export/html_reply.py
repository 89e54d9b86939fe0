"""A reply as HTML, rendered as the window renders it, with a span for each token.

`data-t` on an element is the index of the token at which it appears. The page's script goes by it.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from lucide.jinja import lucide
from markupsafe import Markup, escape
from pygments.lexers import get_lexer_by_name

from ...chat.parts import PartSpan
from ..code_styles import known_languages, style_of
from ..markdown import tree
from ..markdown.blocks import parse, references_in
from ..markdown.typesetting import Typeset, typeset
from ..run import Run
from ..wording import PART_NAMES, VISIBLE, reasoning_title

STYLE_TAGS = {"bold": "strong", "italic": "em", "struck": "s", "code": "code", "image": "i"}


def icon(name: str) -> Markup:
    return Markup(lucide(name, size=16, stroke_width=1.75, aria_hidden="true"))


class FormulaSheet:
    """Each formula of a page is typeset and stored once, however often it is used."""

    def __init__(self) -> None:
        self._drawn: dict[tuple[str, bool], tuple[str, Typeset | None]] = {}

    def drawing(self, formula: tree.Formula) -> tuple[str, Typeset | None]:
        """With the id under which `definitions` holds it."""
        if (key := (formula.latex, formula.is_displayed)) not in self._drawn:
            drawn = typeset(formula.latex, is_displayed=formula.is_displayed)
            self._drawn[key] = f"formula-{len(self._drawn)}", drawn
        return self._drawn[key]

    @property
    def definitions(self) -> Markup:
        drawings = ((name, drawn.svg) for name, drawn in self._drawn.values() if drawn)
        return Markup("".join(f'<g id="{name}">{svg}</g>' for name, svg in drawings))


class ReplyRenderer:
    """Its private methods return HTML, in which all that a model or a user wrote is escaped."""

    def __init__(self, run: Run, formulas: FormulaSheet) -> None:
        self._run, self._formulas, self._text = run, formulas, run.text
        self._references = references_in(self._text)
        self._last_token = -1

    def render(self) -> Markup:
        spans = self._run.parts.finished().spans
        return Markup("".join(self._part(span, is_last=span is spans[-1]) for span in spans))

    def _part(self, span: PartSpan, *, is_last: bool) -> str:
        request, text = self._run.request, self._text[span.start : span.end]
        whole = tree.TextPiece(text, span.start, span.end)
        if span.part != "reasoning" and request.options.raw:
            return self._element("pre", span.start, self._piece(whole), 'class="raw"')
        if span.part == "tool_calls":
            return self._listing(span.start, PART_NAMES[span.part], [whole])
        if span.part == "answer" and request.json_schema:
            return self._listing(span.start, "json", [whole])
        content = self._blocks(parse(text, span.start, references=self._references))
        if span.part == "answer":
            return content
        title = f"<summary>{icon('chevron-right')}{reasoning_title(self._run, span)}</summary>"
        folded = f"{title}<blockquote>{content}</blockquote>"
        return self._element("details", span.start, folded, "open" if is_last else "")

    def _element(self, tag: str, offset: int, content: str, attributes: str = "") -> str:
        opening = f'{tag} data-t="{self._run.token_at(offset)}" {attributes}'.rstrip()
        return f"<{opening}>{content}</{tag}>"

    def _blocks(self, blocks: Iterable[tree.MarkdownBlock]) -> str:
        return "".join(map(self._block, blocks))

    def _block(self, block: tree.MarkdownBlock) -> str:
        match block:
            case tree.Paragraph():
                return self._element("p", block.start, self._inlines(block.pieces))
            case tree.Heading():
                return self._element(f"h{block.level}", block.start, self._inlines(block.pieces))
            case tree.BlockQuote():
                return self._element("blockquote", block.start, self._blocks(block.blocks))
            case tree.ItemList():
                items = "".join(map(self._item, block.items))
                return self._element("ol" if block.is_ordered else "ul", block.start, items)
            case tree.PipeTable():
                return self._table(block)
            case tree.CodeListing():
                return self._listing(block.start, block.language, block.lines)
            case tree.Formula():
                return self._element("div", block.start, self._formula(block), 'class="displayed"')
            case tree.ThematicBreak():
                return f'<hr data-t="{self._run.token_at(block.start)}">'

    def _item(self, item: tree.ListItem) -> str:
        content, attributes = self._blocks(item.blocks), ""
        if item.is_ticked is not None:
            state, name = ("done", "square-check") if item.is_ticked else ("to do", "square")
            content = (
                f'<span class="box" role="img" aria-label="{state}">{icon(name)}</span>{content}'
            )
            attributes = 'class="task"'
        elif item.number:
            attributes = f'data-number="{escape(item.number)}"'
        return self._element("li", item.start, content, attributes)

    def _table(self, table: tree.PipeTable) -> str:
        rows: list[str] = []
        start = table.start
        for row in table.rows:
            tag = "td" if rows else "th"
            cells = (
                f'<{tag} class="{side}">{self._inlines(cell)}</{tag}>'
                for cell, side in zip(row, table.alignments, strict=True)
            )
            start = next((cell[0].start for cell in row if cell), start)
            rows.append(self._element("tr", start, "".join(cells)))
        return self._element("div", table.start, f"<table>{''.join(rows)}</table>", 'class="wide"')

    def _listing(self, start: int, language: str, lines: Sequence[tree.TextPiece]) -> str:
        ended = [tree.TextPiece(f"{line.text}\n", line.start, line.end + 1) for line in lines[:-1]]
        code = []
        for piece, style in _highlighted([*ended, *lines[-1:]], language.lower()):
            tokens = self._piece(piece)
            code.append(f'<span class="{style}">{tokens}</span>' if style else tokens)
        # A browser drops a line break right after <pre>, but not within <code>.
        content = f"<figcaption>{escape(language)}</figcaption>" if language else ""
        return self._element("figure", start, f"{content}<pre><code>{''.join(code)}</code></pre>")

    def _inlines(self, pieces: Iterable[tree.Inline]) -> str:
        parts = []
        for link, group in groupby(pieces, key=lambda piece: getattr(piece, "link", "")):
            content = "".join(map(self._inline, group))
            if address := escape(link):
                opens = 'target="_blank" rel="noreferrer"'
                content = f'<a href="{address}" title="{address}" {opens}>{content}</a>'
            parts.append(content)
        return "".join(parts)

    def _inline(self, piece: tree.Inline) -> str:
        if isinstance(piece, tree.LineBreak):
            return f'<br data-t="{self._run.token_at(piece.start)}">'
        if isinstance(piece, tree.Formula):
            return self._formula(piece)
        content = self._piece(piece)
        for tag in filter(None, map(STYLE_TAGS.get, piece.styles)):
            content = self._element(tag, piece.start, content)
        return content

    def _formula(self, formula: tree.Formula) -> str:
        """Its tokens are a strip under the picture, and show as text until it is complete."""
        name, drawn = self._formulas.drawing(formula)
        if not drawn:
            source = tree.TextPiece(formula.source, formula.start, formula.end)
            return self._element("code", formula.start, self._piece(source))
        written = tree.TextPiece(
            self._text[formula.start : formula.end], formula.start, formula.end
        )
        picture = self._element(
            "svg",
            formula.end - 1,
            f'<use href="#{name}"/>',
            f'aria-hidden="true" style="width:{drawn.width:.3f}em;height:{drawn.height:.3f}em;'
            f'vertical-align:{-drawn.depth:.3f}em"',
        )
        source_html = f'<span class="source">{self._piece(written)}</span>'
        return self._element("span", formula.start, picture + source_html, 'class="maths"')

    def _piece(self, piece: tree.TextPiece) -> str:
        run = self._run
        if not piece.is_verbatim:
            return self._token(run.token_at(piece.start), piece.text)
        parts, start = [], piece.start
        while start < piece.end:
            index = run.token_at(start)
            end = min(piece.end, run.offsets[index + 1])
            parts.append(self._token(index, piece.text[start - piece.start : end - piece.start]))
            start = end
        return "".join(parts)

    def _token(self, index: int, text: str) -> str:
        if index < 0:
            return f'<span class="edited">{escape(text)}</span>'
        origin, is_its_start = self._run.tokens[index].origin, index != self._last_token
        self._last_token, rejected = index, ""
        if is_its_start and origin == "corrected" and (guess := self._run.guess_for(index)):
            label = escape(guess.label.translate(VISIBLE))
            rejected = f'<del data-t="{index}" data-guess="{label}"></del>'
        return f'{rejected}<span data-t="{index}" class="{origin}">{escape(text)}</span>'


def _highlighted(
    lines: Sequence[tree.TextPiece], language: str
) -> Iterator[tuple[tree.TextPiece, str]]:
    """Cuts the lines wherever the style changes."""
    code = "".join(line.text for line in lines)
    styles = [""] * len(code)
    if language in known_languages():
        for offset, kind, text in get_lexer_by_name(language).get_tokens_unprocessed(f"{code}\n"):
            if code.startswith(text.rstrip("\n"), offset):  # a few lexers report wrong offsets
                styles[offset : offset + len(text)] = [style_of(kind)] * len(text)
    done = 0
    for line in lines:
        start = 0
        for style, characters in groupby(styles[done : done + len(line.text)]):
            end = start + len(list(characters))
            yield tree.TextPiece(line.text[start:end], line.start + start, line.start + end), style
            start = end
        done += len(line.text)
