"""Splits code into pieces with Pygments' styles."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name

from ...runs.code_styles import known_languages, style_of
from ...runs.markdown.tree import TextPiece
from .lines import Line, Piece


class LexerNotReadyError(Exception):
    """Compiling a lexer takes longer than a frame, so it happens in the background."""


def highlighted(code: Sequence[TextPiece], language: str) -> list[Line]:
    """`code` has a piece for each line."""
    plain = [Line("code", [Piece(line.text, line.start)]) for line in code]
    if not code or language not in known_languages():
        return plain
    loading = _lexer(language)
    if not loading.done():
        raise LexerNotReadyError
    whole = "".join(f"{line.text}\n" for line in code)
    lines, done, row, column = [Line("code") for _ in code], 0, 0, 0
    for offset, kind, text in loading.result().get_tokens_unprocessed(whole):
        if offset != done or not whole.startswith(text, offset):
            return plain  # a few lexers report wrong offsets
        done = offset + len(text)
        for index, part in enumerate(text.split("\n")):
            if index:
                row, column = row + 1, 0
            if part:
                _append(lines[row].pieces, Piece(part, code[row].start + column, style_of(kind)))
                column += len(part)
    if done < len(whole):
        return plain
    return [line if line.pieces else blank for line, blank in zip(lines, plain, strict=True)]


def _append(pieces: list[Piece], piece: Piece) -> None:
    if pieces and (pieces[-1].style == piece.style or not piece.text.strip()):
        pieces[-1] = pieces[-1]._replace(text=pieces[-1].text + piece.text)
    else:
        pieces.append(piece)


@cache
def _lexer(language: str) -> Future[Lexer]:
    pool = ThreadPoolExecutor(1)
    loading = pool.submit(get_lexer_by_name, language)
    pool.shutdown(wait=False)
    return loading
