"""Hides from the parser the pipes of a table that must not end a cell.

GitHub's tables end a cell at a pipe even within code or a formula, and drop the cells that a row
has too many. Models write both, and their text must not be lost.
"""

import re

from .maths_syntax import formula_end

HIDDEN_PIPE = "\0"
ROW = r"[^|\n]*\|.*"
DELIMITER_ROW = r"(?=.*\|)(?=.*-)[-|:> \t]+$"
TABLE = re.compile(rf"^({ROW})\n({DELIMITER_ROW})((?:\n{ROW}$(?!\n{DELIMITER_ROW}))*)", re.M)
PIPE = re.compile(r"(?<!\\)\|")
BEFORE_FIRST_CELL = re.compile(r"[\s>]*\|?")
FORMULA_OR_CODE = re.compile(r"`[^`]*`|\\\(|(?<!\\)\$")


def hide_pipes(text: str) -> str:
    """The text keeps its length."""
    return TABLE.sub(_hide_in_table, text)


def _hide_in_table(table: re.Match[str]) -> str:
    header, delimiter_row, body = table.groups()
    columns = len(re.findall("-+", delimiter_row))
    rows = (_join_extra_cells(_hide_inner(row, columns), columns) for row in body.split("\n")[1:])
    return "\n".join([_hide_inner(header, columns), delimiter_row, *rows])


def _separators(row: str) -> list[int]:
    """The offsets of the pipes between cells."""
    margin = BEFORE_FIRST_CELL.match(row)
    assert margin
    end = len(row.rstrip().removesuffix("|"))
    return [pipe.start() for pipe in PIPE.finditer(row, margin.end(), end)]


def _hide_inner(row: str, columns: int) -> str:
    """A row that has no cell too many is left alone: its "$" in two cells are no formula."""
    if len(_separators(row)) == columns - 1:
        return row
    position = 0
    while found := FORMULA_OR_CODE.search(row, position):
        start = found.start()
        end = found.end() if found[0][0] == "`" else formula_end(row, start, len(row))
        if end:
            row = row[:start] + PIPE.sub(HIDDEN_PIPE, row[start:end]) + row[end:]
        position = end or found.end()
    return row


def _join_extra_cells(row: str, columns: int) -> str:
    if not (extra := _separators(row)[columns - 1 :]):
        return row
    start, end = extra[0], max(extra[0], len(row.rstrip("| \t")))
    return row[:start] + PIPE.sub(HIDDEN_PIPE, row[start:end]) + row[end:]
