"""markdown-it, set up for replies: CommonMark with tables, strikethrough, maths and bare links."""

import re
from collections.abc import Callable
from functools import cache

from markdown_it import MarkdownIt, rules_block, rules_inline
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline

from .emphasis import cjk_friendly_emphasis, not_emphasis, unclosed_emphasis
from .maths_syntax import displayed_lines, inline_formula

InlineRule = Callable[[StateInline, bool], bool]

DEEPEST, MOST_COLUMNS = 16, 24  # beyond either, the markup stays text
ADDRESS_START = r"(?<![A-Za-z0-9/@.])(?:https?://|www\.)(?=\w)"
ADDRESS = re.compile(ADDRESS_START + r"[^\s<>\"`\u3000-\u303f\uff00-\uffef]{1,2000}")
# [](int x), handlers[0](), ![]()
EMPTY_LINK = re.compile(r"\[(?=\]\()|!?\[(?=[^\[\]\n]{0,200}\]\(\s*\))")
CELL_BREAK = re.compile(r"<br ?/?>", re.IGNORECASE)
UNFINISHED_CODE = re.compile(r"(`+)([^`\n]*)\Z")
UNFINISHED_LINK = re.compile(
    r"!?\[(?P<label>[^\[\]\n]{0,200})\]\([^)\n]*\Z"
    r"|(?<!\S)!?\[[^\[\]\n]{0,60}\]?\Z"
    r"|<(?:https?:[^\s>]*|br? ?/?)?\Z|&#?\w{0,8}\Z"
)


@cache
def parser() -> MarkdownIt:
    markdown = MarkdownIt("commonmark", {"html": False, "maxNesting": DEEPEST + 4})
    # A link's definition stays in view, since it is often a reply's list of sources.
    markdown.enable(["table", "strikethrough"]).disable(["reference", "fragments_join"])
    markdown.validateLink = _is_link  # type: ignore[method-assign, assignment]

    blocks = markdown.block.ruler
    blocks.at("table", _table, {"alt": ["paragraph"]})
    blocks.before("table", "too_deep", _too_deep)
    interrupts = ["paragraph", "blockquote", "list"]
    blocks.before("table", "displayed_lines", displayed_lines, {"alt": interrupts})

    inline = markdown.inline
    inline.terminator_re = re.compile(f"{inline.terminator_re.pattern}|{ADDRESS_START}")
    for name, rule, starts in (
        ("newline", rules_inline.newline, "\n"),
        ("escape", rules_inline.escape, "\\"),
        ("backticks", rules_inline.backtick, "`"),
        ("link", rules_inline.link, "["),
        ("image", rules_inline.image, "!"),
        ("autolink", rules_inline.autolink, "<"),
        ("entity", rules_inline.entity, "&"),
    ):
        inline.ruler.at(name, _noting_its_end(rule, starts))
    for own_rule, starts in (
        (inline_formula, "$\\"),
        (_bare_address, "hw"),
        (not_emphasis, "*_"),
        (_not_a_link, "!["),
        (_cell_break, "<"),
        (_unfinished, "`![<&"),
    ):
        inline.ruler.before("escape", own_rule.__name__, _noting_its_end(own_rule, starts))
    inline.ruler.at("emphasis", cjk_friendly_emphasis)
    inline.ruler2.push("unclosed_emphasis", unclosed_emphasis)
    return markdown


def live_address(address: str) -> str:
    """Empty for an address that a click must not open."""
    return address if re.match(r"https?://[^/]|mailto:.", address, re.IGNORECASE) else ""


def _is_link(address: str) -> bool:
    """Any other stays as written. Its address would be lost, and it may be code: <std::string>."""
    return bool(live_address(address)) or address.startswith("#")


def _noting_its_end(rule: InlineRule, starts: str) -> InlineRule:
    """markdown-it keeps no inline positions. A rule's last token gets the end of what it read.

    The rule is only tried at one of the characters in `starts`.
    """

    def noting(state: StateInline, silent: bool) -> bool:
        if state.src[state.pos] not in starts:
            return False
        count = len(state.tokens)
        if not rule(state, silent):
            return False
        if len(state.tokens) > count:
            state.tokens[-1].meta["end"] = state.pos
        return True

    return noting


def _too_deep(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    """markdown-it would drop whatever lies beyond its own limit."""
    return state.level >= DEEPEST and rules_block.paragraph(state, first, end, silent)


def _table(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    pipes = state.src.count("|", state.bMarks[first], state.eMarks[first])
    if not 0 < pipes <= MOST_COLUMNS + 1:
        return False
    # A table under a list item ends the list, where CommonMark would take it for the item's text.
    indent, state.blkIndent = state.blkIndent, min(state.blkIndent, state.sCount[first])
    is_table = rules_block.table(state, first, end, silent)
    state.blkIndent = indent
    return is_table


def _bare_address(state: StateInline, silent: bool) -> bool:
    if silent or state.linkLevel or not (found := ADDRESS.match(state.src, state.pos)):
        return False
    address, unopened = found[0], found[0].count(")") - found[0].count("(")
    while address[-1] in ".,:;!?'*_~]" or (address[-1] == ")" and unopened > 0):
        if address[-1] == ")":
            unopened -= 1
        address = address[:-1]
    token = state.push("bare_address", "", 0)
    whole = f"https://{address}" if address.startswith("www.") else address
    token.attrs["href"] = state.md.normalizeLink(whole)
    state.pos += len(address)
    return True


def _not_a_link(state: StateInline, silent: bool) -> bool:
    """CommonMark allows a link without a label or an address, and so would hide its brackets."""
    if not (found := EMPTY_LINK.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.pending += found[0]
    state.pos = found.end()
    return True


def _cell_break(state: StateInline, silent: bool) -> bool:
    if not state.env.get("in_cell") or not (found := CELL_BREAK.match(state.src, state.pos)):
        return False
    if not silent:
        state.push("hardbreak", "br", 0)
    state.pos = found.end()
    return True


def _unfinished(state: StateInline, silent: bool) -> bool:
    """At the end of a growing reply, shows open code as code, and of an open link its label."""
    if silent or state.level or not state.env.get("unfinished"):
        return False
    if code := UNFINISHED_CODE.match(state.src, state.pos):
        token = state.push("code_inline", "", 0)
        token.markup, token.content = code[1], code[2]
    elif link := UNFINISHED_LINK.match(state.src, state.pos):
        state.push("unfinished_link", "", 0).meta["label"] = link.span("label")
    else:
        return False
    state.pos = state.posMax
    return True
