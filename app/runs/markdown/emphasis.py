"""Where our emphasis differs from CommonMark's: around operators, in CJK, and while it streams."""

import re

from markdown_it.rules_inline import StateInline, emphasis

# CommonMark would read these as emphasis, and so change their meaning.
OPERATOR = re.compile(r"(?:(?<=\d)|(?<=\b[A-Za-z]))\*\*?(?=\d|[A-Za-z]\b)")  # 2*3*4, x**2
DUNDER = re.compile(
    r"__(?:init|main|name)__|(?<=\w\.)__[a-z][a-z_]{0,30}__|__[a-z][a-z_]{0,30}__(?=\(|\.py)"
)
OPENED_WORD = re.compile(r"(?<![\w*)\]])(\*\*?)[\w.,]+\Z")
LONGEST_WORD = 20
CJK = re.compile(r"[\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff]")


def not_emphasis(state: StateInline, silent: bool) -> bool:
    text, start = state.src, state.pos
    found = OPERATOR.match(text, start, state.posMax) or DUNDER.match(text, start, state.posMax)
    if not found or _closes_within_a_word(text, found):
        return False
    if not silent:
        state.pending += found[0]
    state.pos = found.end()
    return True


def _closes_within_a_word(text: str, marks: re.Match[str]) -> bool:
    """As in "**3**x faster", where the word began with the same marks."""
    opened = OPENED_WORD.search(text, max(0, marks.start() - LONGEST_WORD), marks.start())
    return bool(opened and opened[1] == marks[0] and text[marks.end()].isalpha())


def cjk_friendly_emphasis(state: StateInline, silent: bool) -> bool:
    """CommonMark wants a space outside a mark that has punctuation inside it. CJK has no spaces."""
    start, count = state.pos, len(state.delimiters)
    if not emphasis.tokenize(state, silent):
        return False
    before, after = state.src[start - 1 : start], state.src[state.pos : state.pos + 1]
    if state.src[start] == "*" and CJK.search(before + after):
        for delimiter in state.delimiters[count:]:
            delimiter.open, delimiter.close = bool(after.strip()), bool(before.strip())
    return True


def unclosed_emphasis(state: StateInline) -> None:
    """At the end of a growing reply, emphasis counts from its opening mark."""
    if not state.env.get("unfinished"):
        return
    for delimiter in state.delimiters:
        token, is_single = state.tokens[delimiter.token], delimiter.length == 1
        may_be_a_product = is_single and delimiter.close  # width*height
        if delimiter.open and not may_be_a_product and token.type == "text" and token.content:
            kind = "s" if token.content == "~~" else "em" if is_single else "strong"
            token.type, token.nesting, token.markup = f"{kind}_open", 1, token.content
