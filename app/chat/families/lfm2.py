"""LFM2 and LFM2.5, whose calls are a list in Python. JSON's constants may stand for Python's.

<|tool_call_start|>[f(text='Hi', x=1), g(options={"safe": True})]<|tool_call_end|>
"""

import re
import sys
from collections.abc import Sequence

from ..arguments.json_format import Function, decoded
from ..arguments.literal_format import CONSTANTS_WITH_PYTHONS, LiteralFormat
from ..family import CallSyntax, Family, Turn
from ..phrase import Phrase
from ..schema.lark import LarkRules, either, literal, regex
from ..schema.quoting import LETTER_ESCAPES, UNQUOTED, Quoting, ranges_of
from ..schema.types import ObjectType, SchemaNode, StringType
from ..schema.value_grammar import UnnamedKeys, ValueGrammar
from ..streamed_text import Output, StreamedText, Waiting, collected, json_text

START, END = "<|tool_call_start|>", "<|tool_call_end|>"
LISTS_TOOLS = re.compile(r"List of tools: (?:<\|tool_list_start\|>)?\[")
UNESCAPED_STRING = re.compile(r"""(['"])(?P<quote>['"])\1 *[+~] *arg_value *[+~]""")

SHORT_ESCAPES = LETTER_ESCAPES | {"'": "'", "\a": "a", "\v": "v"}
CHARACTER_OF = {letter: character for character, letter in SHORT_ESCAPES.items()} | {"\n": ""}
OTHER_ESCAPE = r"\\[^uUx]"  # Python keeps one that it does not know, such as \d
APOSTROPHE = "'[A-Za-z]"  # as in 'it's', which a template that escapes nothing has taught
QUOTINGS = {
    quote: Quoting(ranges_of(quote + "\\"), SHORT_ESCAPES, has_python_escapes=True, also_free=free)
    for quote, free in (('"', OTHER_ESCAPE), ("'", f"{OTHER_ESCAPE}|{APOSTROPHE}"))
}
HEX = "[0-9a-fA-F]"
UNFINISHED_ESCAPE = re.compile(rf"\\(?:[uUx]{HEX}*|[0-7]*)\Z")
ESCAPE = re.compile(rf"\\(u{HEX}{{4}}|x{HEX}{{2}}|U{HEX}{{8}}|[0-7]{{1,3}}|.)", re.DOTALL)
PLAIN_TEXT = re.compile(r"""[^\\'"]+|['"]""")
BARE_KEY = r"""[^\s=(),\[\]{}'"](?:[^\n=]*[^\s=])?"""
UNNAMED_BARE_KEY = r"""[^\s=(),\[\]{}'"]+"""


class PythonFormat(LiteralFormat):
    opening = "("
    quotes = "'\""

    def grammar(self, rules: LarkRules, *, checks_strings: bool) -> ValueGrammar:
        return PythonGrammar(rules, checks_strings=checks_strings)

    def read_key(self, text: StreamedText, *, is_outermost: bool) -> Waiting[str]:
        sign = Phrase("=" if is_outermost else ":")
        if (yield from text.peek()) not in self.quotes:
            return (yield from text.take_until(sign)).rstrip()
        key: str = decoded((yield from collected(self.read_string(text))))
        yield from text.take_until(sign)
        return key

    def read_string(self, text: StreamedText) -> Output:
        quote = yield from text.peek()
        if (yield from text.take_phrase([Phrase(quote * 3)]))[0]:
            quote *= 3
        else:
            text.take(1)
        closing = Phrase(quote)
        yield '"'
        while True:
            if (yield from text.peek()) == "\\":
                while UNFINISHED_ESCAPE.match(text.unread):
                    yield None
                yield _json_of_escape((yield from text.take_match(ESCAPE.match))[1])
            elif not (yield from text.take_phrase([closing]))[0]:
                yield json_text((yield from text.take_match(PLAIN_TEXT.match))[0])[1:-1]
            elif quote == "'" and re.match(APOSTROPHE, quote + (yield from text.peek())):
                yield quote
            else:
                break
        yield '"'


def _json_of_escape(escape: str) -> str:
    """`escape` is what follows the backslash."""
    if len(escape) > 1 and escape[0] == "u":  # it may be half of a pair, which JSON can join
        return f"\\{escape}"
    character = CHARACTER_OF.get(escape, f"\\{escape}")
    if escape[0] in "01234567":
        character = chr(int(escape, 8))
    elif len(escape) > 1 and int(escape[1:], 16) <= sys.maxunicode:
        character = chr(int(escape[1:], 16))
    return json_text(character)[1:-1]


class PythonGrammar(ValueGrammar):
    constants = CONSTANTS_WITH_PYTHONS

    def arguments(self, shapes: Sequence[ObjectType]) -> str:
        separator, close = self.separator(), self.closing(")")
        return f"GAP? {either(self.members(s, self._keyword, separator, close) for s in shapes)}"

    def closing(self, bracket: str) -> str:
        return self.rules.terminal(f'(GAP? ",")? GAP? {literal(bracket)}')

    def string(self, kind: StringType) -> str:
        spellings = [self.quoted(q, self.string_body(kind, QUOTINGS[q])) for q in QUOTINGS]
        if kind == StringType():
            for quote in QUOTINGS:
                body = regex(rf"(?:{quote}{{0,2}}(?:[^{quote}\\]|\\(?s:.)))*")
                spellings.append(self.quoted(quote * 3, body))
        return self.rules.terminal(either(spellings))

    def key(self, key: str | UnnamedKeys) -> str:
        spellings = (self.quoted(quote, self.key_body(key, QUOTINGS[quote])) for quote in QUOTINGS)
        return self.rules.terminal(either(spellings))

    def _keyword(self, key: str | UnnamedKeys, node: SchemaNode) -> str:
        if isinstance(key, UnnamedKeys):
            bare = f"({self.key_body(key, UNQUOTED)} & {regex(UNNAMED_BARE_KEY)})"
            name = either([bare, self.key(key)])
        else:
            name = literal(key) if re.fullmatch(BARE_KEY, key) else self.key(key)
        keyword = self.rules.terminal(f'{name} GAP? "="')
        return f"{keyword} GAP? {self.value(node.types)}"


def _write_calls(source: str, turns: list[Turn], functions: list[Function]) -> None:
    """The older templates leave out calls, and the newer ones do not escape their strings."""
    writes_calls, unescaped = START in source, UNESCAPED_STRING.search(source)
    for turn in turns:
        calls = [call["function"] for call in turn.get("tool_calls", ())]
        if calls and not writes_calls and LISTS_TOOLS.search(source):
            turn["content"] += f"{START}[{', '.join(map(_written, calls))}]{END}"
            del turn["tool_calls"]
        elif writes_calls and unescaped:
            for arguments in (call["arguments"] for call in calls):
                for key, value in arguments.items():
                    if isinstance(value, str):
                        arguments[key] = _escaped(value, unescaped["quote"])


def _written(call: Function) -> str:
    keywords = (
        f"{key}={json_text(value) if isinstance(value, str | dict) else repr(value)}"
        for key, value in call["arguments"].items()
    )
    return f"{call['name']}({', '.join(keywords)})"


def _escaped(text: str, quote: str) -> str:
    for character in ("\\", quote, "\n", "\r"):
        text = text.replace(character, f"\\{SHORT_ESCAPES[character]}")
    return text


CALLS = CallSyntax(
    name="LFM2",
    opening=Phrase(f"{START}~["),
    before_name="~",
    arguments=PythonFormat(),
    next_call=Phrase("~,"),
    end=Phrase(f"~]~{END}"),
)
FAMILY = Family(call_syntaxes=(CALLS,), adapt_turns=_write_calls)
