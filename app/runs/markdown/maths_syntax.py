"""Finds maths as models write it, and tells it from prices and shell variables."""

import re

from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline

LONGEST = 4000  # characters searched for a closing delimiter
CLOSERS = {"$$": "$$", "$": "$", r"\(": r"\)", r"\[": r"\]"}
ENVIRONMENT = r"\\begin\{(?:equation|align(?:ed)?|gather|cases|[pbBvV]?matrix)\*?\}"
OPENER = re.compile(rf"\$\$?|\\[(\[]|{ENVIRONMENT}")
DISPLAY_OPENER = re.compile(rf"\$\$|\\\[|{ENVIRONMENT}")
TO_NEXT_DOLLAR = re.compile(r"(?:\\.|[^\\$\n`])*")
NOTATION = re.compile(r"[\\^_=]")
WORD = re.compile(r"[^\W\d]{3}")
AMOUNT_AND_WORDS = re.compile(r"\d[\d.,]*(?: [^\W\d]{2,}){2}")


def closer_of(opener: str) -> str:
    return CLOSERS.get(opener) or opener.replace("begin", "end")


def formula_end(text: str, start: int, limit: int) -> int | None:
    """The end of the formula that opens at `start`, if one does."""
    if not (opener := OPENER.match(text, start, limit)):
        return None
    limit = min(limit, start + LONGEST)
    if opener[0] == "$":
        return _dollar_end(text, start, limit)
    closer = closer_of(opener[0])
    close = text.find(closer, opener.end(), limit)
    if close < 0 or not (latex := text[opener.end() : close]).strip():
        return None
    end = close + len(closer)
    if opener[0] == "$$" and "$" in (text[start - 1 : start], latex[0], text[end : end + 1]):
        return None  # a price range, $$ to $$$
    stands_alone = text[start - 1 : start] in ("", "\n") and text[end : end + 1] in ("", "\n")
    if opener[0] == r"\[" and not (stands_alone or latex[0].isspace() or NOTATION.search(latex)):
        return None  # escaped brackets, as in \[1\]
    return end


def _dollar_end(text: str, start: int, limit: int) -> int | None:
    inside = TO_NEXT_DOLLAR.match(text, start + 1, limit)
    if not inside or not inside[0].strip() or not text.startswith("$", inside.end(), limit):
        return None
    latex, following = inside[0], text[inside.end() + 1 : inside.end() + 2]
    if following.isdigit() or latex[0].isspace() != latex[-1].isspace():
        return None  # $5 and $10
    if latex[0] in ")\"',":
        return None  # Price ($) and tax ($)
    if latex[-1] in "/:;,.-_=([" and (following.isalpha() or following == "{"):
        return None  # $HOME/$USER, $rows[$i]
    has_notation = NOTATION.search(latex)
    if AMOUNT_AND_WORDS.match(latex) and not has_notation:
        return None  # $5, or US$ 6
    if latex[0].isspace():
        is_prose = WORD.search(latex) and not has_notation
        if is_prose or text[:start].rstrip()[-1:].isdigit():
            return None  # 5 $ or 10 $
        if "$" in (text[start - 1 : start], following):
            return None  # $ to $$$
    return inside.end() + 1


def inline_formula(state: StateInline, silent: bool) -> bool:
    start = state.pos
    if not (opener := OPENER.match(state.src, start, state.posMax)):
        return False
    if end := formula_end(state.src, start, state.posMax):
        if not silent:
            token, is_environment = state.push("formula", "", 0), opener[0] not in CLOSERS
            delimiter = 0 if is_environment else len(opener[0])
            token.content = state.src[start + delimiter : end - delimiter].strip()
            token.meta["is_displayed"] = opener[0] not in ("$", r"\(")
        state.pos = end
        return True
    if state.env.get("unfinished") and not silent and _may_yet_close(state.src, opener):
        state.push("pending", "", 0)
        state.pos = state.posMax
        return True
    return False


def _may_yet_close(text: str, opener: re.Match[str]) -> bool:
    rest = text[opener.end() :]
    if len(rest) > LONGEST or closer_of(opener[0]) in rest:
        return False
    if opener[0] != "$":
        return True
    is_price_or_variable = rest[:1].isdigit() or WORD.search(rest)
    return "\n" not in rest and bool(NOTATION.search(rest) or not is_price_or_variable)


def displayed_lines(state: StateBlock, first: int, end_line: int, silent: bool) -> bool:
    """Makes one paragraph of a formula's lines, which might otherwise start lists or headings."""
    start = state.bMarks[first] + state.tShift[first]
    opener = DISPLAY_OPENER.match(state.src, start, state.eMarks[first])
    if not opener or state.is_code_block(first):
        return False
    closer = closer_of(opener[0])
    if closer in state.src[opener.end() : state.eMarks[first]]:
        return False
    # When this is tried in the middle of a paragraph, `state.line` is that paragraph's first.
    if closer == "$$" and state.src.count("$$", state.bMarks[state.line], start) % 2:
        return False  # it closes a formula that began within a line
    if (line := _line_after(closer, state, first, end_line)) is None:
        return False
    if silent:
        return True
    state.line = line
    state.push("paragraph_open", "p", 1).map = [first, line]
    inline = state.push("inline", "", 0)
    inline.content = state.getLines(first, line, state.blkIndent, False).strip(" \t")
    inline.map = [first, line]
    state.push("paragraph_close", "p", -1)
    return True


def _line_after(closer: str, state: StateBlock, first: int, end_line: int) -> int | None:
    """None if the formula does not close before a blank line, and can no longer do so."""
    is_unfinished, start = state.env.get("unfinished"), state.eMarks[first]
    if not is_unfinished and closer not in state.src[start : start + LONGEST]:
        return None
    for line in range(first + 1, end_line):
        if state.isEmpty(line):
            return None
        if closer in state.src[state.bMarks[line] : state.eMarks[line]]:
            return line + 1
    is_at_the_end = state.bMarks[end_line] >= len(state.src)
    return end_line if is_at_the_end and is_unfinished else None
