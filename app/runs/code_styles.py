"""The few styles in which code is highlighted, by Pygments' kinds of token."""

from functools import cache

from pygments.lexers import get_all_lexers
from pygments.token import Token

STYLES = {
    Token.Keyword: "keyword",
    Token.Operator.Word: "keyword",
    Token.Name.Tag: "keyword",
    Token.Name.Function: "definition",
    Token.Name.Class: "definition",
    Token.Literal: "literal",
    Token.Comment: "comment",
}


@cache
def style_of(kind: object) -> str:
    return next((style for family, style in STYLES.items() if kind in family), "")  # type: ignore[operator]


@cache
def known_languages() -> frozenset[str]:
    return frozenset(alias for _, aliases, *_ in get_all_lexers(plugins=False) for alias in aliases)
