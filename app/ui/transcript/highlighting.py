"""Splits code into pieces with Pygments' styles."""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache

from pygments.lexer import Lexer
from pygments.lexers import get_all_lexers, get_lexer_by_name
from pygments.token import Token

from .lines import Line, Piece, verbatim

STYLES = {
    Token.Keyword: "keyword",
    Token.Operator.Word: "keyword",
    Token.Name.Tag: "keyword",
    Token.Name.Function: "definition",
    Token.Name.Class: "definition",
    Token.Literal: "literal",
    Token.Comment: "comment",
}


class LexerNotReadyError(Exception):
    """Compiling a lexer takes longer than a frame, so it happens in the background."""


def highlighted(code: str, start: int, language: str) -> list[Line]:
    if language not in _languages():
        return verbatim(code, start, "code")
    loading = _lexer(language)
    if not loading.done():
        raise LexerNotReadyError
    lines, done = [Line("code")], 0
    for offset, kind, text in loading.result().get_tokens_unprocessed(code + "\n"):
        if offset != done or not (code + "\n").startswith(text, offset):
            return verbatim(code, start, "code")  # a few lexers report wrong offsets
        style, done = _style(kind), offset + len(text)
        for index, part in enumerate(text.split("\n")):
            if index:
                lines.append(Line("code"))
            _append(lines[-1].pieces, Piece(part, start + offset, style))
            offset += len(part) + 1
    return lines[:-1] if done > len(code) else verbatim(code, start, "code")


def _append(pieces: list[Piece], piece: Piece) -> None:
    if pieces and (pieces[-1].style == piece.style or not piece.text.strip()):
        pieces[-1] = pieces[-1]._replace(text=pieces[-1].text + piece.text)
    else:
        pieces.append(piece)


@cache
def _style(kind: object) -> str:
    return next((style for family, style in STYLES.items() if kind in family), "")  # type: ignore[operator]


@cache
def _languages() -> frozenset[str]:
    return frozenset(alias for _, aliases, *_ in get_all_lexers(plugins=False) for alias in aliases)


@cache
def _lexer(language: str) -> Future[Lexer]:
    pool = ThreadPoolExecutor(1)
    loading = pool.submit(get_lexer_by_name, language)
    pool.shutdown(wait=False)
    return loading
