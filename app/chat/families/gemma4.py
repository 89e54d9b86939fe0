"""Gemma 4. Its arguments are like JSON, but with bare keys and a token of its own for quotes.

<|channel>thought REASONING<channel|>ANSWER
<|tool_call>call:f{text:<|"|>Hi<|"|>,x:1}<tool_call|>
"""

import re
from collections.abc import Sequence

from ...protocol.markers import Markers
from ..arguments.literal_format import CONSTANTS_WITH_PYTHONS, LiteralFormat
from ..family import CallSyntax, Family
from ..phrase import Phrase
from ..schema.lark import LarkRules, either, literal, regex
from ..schema.quoting import UNQUOTED
from ..schema.types import ObjectType, SchemaNode, StringType
from ..schema.value_grammar import UnnamedKeys, ValueGrammar
from ..streamed_text import Output, StreamedText, Waiting, as_json_string

QUOTE, TRIGGER = '<|"|>', "<|tool_call>"
KEY_QUOTES = (QUOTE, '"', "'")  # models use any of these for an unusual key
TURN_END, MODEL_TURN = "<turn|>\n", "<|turn>model\n"
# A bare key may have colons, so it ends at the first one that a value follows.
SCALAR = r"-?[0-9][0-9.eE+-]*|true|false|null|True|False|None"
BARE_KEY = re.compile(
    rf"(?![\s<\"',)\]}}])(?P<key>.+?):\s*(?={re.escape(QUOTE)}|[\[{{]|(?:{SCALAR})\s*[,}}])",
    re.DOTALL,
)
FIRST_SEGMENT = regex(r"""[^\s<"',)\]{}:][^\n<{}:]*""")
FURTHER_SEGMENT = regex(r"[^\s<,\[\]{}:]*:")


class GemmaFormat(LiteralFormat):
    opening = "{"
    delimiters = (QUOTE,)
    quotes = QUOTE[0]

    def grammar(self, rules: LarkRules, *, checks_strings: bool) -> ValueGrammar:
        return GemmaGrammar(rules, checks_strings=checks_strings)

    def read_key(self, text: StreamedText, *, is_outermost: bool) -> Waiting[str]:
        quote, _ = yield from text.take_phrase([Phrase(quote) for quote in KEY_QUOTES])
        if not quote:
            return (yield from text.take_match(BARE_KEY.match))["key"]
        key = yield from text.take_until(quote)
        yield from text.take_until(Phrase(":"))
        return key

    def read_string(self, text: StreamedText) -> Output:
        quote = Phrase(QUOTE)
        yield from text.take_until(quote)
        yield from as_json_string(text.read_until(quote))


class GemmaGrammar(ValueGrammar):
    constants = CONSTANTS_WITH_PYTHONS  # the template writes None

    def arguments(self, shapes: Sequence[ObjectType]) -> str:
        bodies = (self.members(s, self.member, self.separator(), self.closing("}")) for s in shapes)
        return f"GAP? {either(bodies)}"

    def string(self, kind: StringType) -> str:
        quote = literal(QUOTE)
        return f"{quote} {self.rules.lazy(f'{self.unquoted_body(kind)} {quote}')}"

    def member(self, key: str | UnnamedKeys, node: SchemaNode) -> str:
        spellings = self._named(key) if isinstance(key, str) else self._unnamed(key)
        return f"{self.rules.rule(either(spellings))} GAP? {self.value(node.types)}"

    def _named(self, key: str) -> list[str]:
        """A bare key is a lexeme for each segment, so that none runs on into a value."""
        quoted = [literal(quote + key + quote + ":") for quote in KEY_QUOTES if quote not in key]
        spellings = [self.rules.terminal(either(quoted))] if quoted else []
        found = BARE_KEY.match(f"{key}:0}}")
        if not quoted or (found and found["key"] == key):
            spellings.append(" ".join(literal(f"{segment}:") for segment in key.split(":")))
        return spellings

    def _unnamed(self, keys: UnnamedKeys) -> list[str]:
        body = self.key_body(keys, UNQUOTED)
        quoted = either(
            f"{literal(quote)} ({body} & /[^{quote[0]}]*/) {literal(quote + ':')}"
            for quote in KEY_QUOTES
        )
        if any(":" in key for key in keys.named):
            first_segments = [key.partition(":")[0] for key in keys.named]
            body = self.key_body(keys._replace(named=first_segments), UNQUOTED)
        bare = self.rules.terminal(f'({body} & {FIRST_SEGMENT}) ":"')
        is_limited = keys.text.patterns or keys.text.choices
        return [self.rules.terminal(quoted), bare if is_limited else f"{bare} {FURTHER_SEGMENT}*"]


def _open_model_turn(template_source: str, prompt: str) -> str:
    """After a turn with text and a call, the template closes the turn and opens no other."""
    if TRIGGER in template_source and prompt.endswith(TURN_END):
        return prompt + MODEL_TURN
    return prompt


CALLS = CallSyntax(
    name="Gemma 4",
    opening=Phrase(f"{TRIGGER}~call:"),
    before_name="~",
    arguments=GemmaFormat(),
    close=Phrase("~<tool_call|>"),
    next_call=Phrase(f"~{TRIGGER}~call:"),
)
FAMILY = Family(
    markers=Markers(open="<|channel>thought", close="<channel|>"),
    markers_are_common=True,
    call_syntaxes=(CALLS,),
    adapt_prompt=_open_model_turn,
)
