"""Arguments that are written as JSON. Every other format overrides this one."""

import json
import re
from typing import Any, NoReturn

from ..schema.lark import LarkRules
from ..schema.value_grammar import ValueGrammar
from ..streamed_text import Output, StreamedText

Function = dict[str, Any]  # a tool as a request gives it: name, description and parameters

JSON_LEXEME = re.compile(r'\\.|[^\\"{}]+|["{}]', re.DOTALL)  # an escape, other text, or one of "{}


class ArgumentFormat:
    opening = ""  # a `Phrase`'s spelling, which ends the call's header
    delimiters: tuple[str, ...] = ()  # those that may hold control tokens

    def grammar(self, rules: LarkRules, *, checks_strings: bool) -> ValueGrammar:
        return ValueGrammar(rules, checks_strings=checks_strings)

    def to_json(self, text: StreamedText, function: Function) -> Output:
        """Consumes one call's arguments, and yields them as pieces of JSON."""
        yield from text.skip_space()
        depth, in_string = 0, False
        while True:
            lexeme = (yield from text.take_match(JSON_LEXEME.match))[0]
            yield lexeme
            if lexeme == '"':
                in_string = not in_string
            elif lexeme in ("{", "}") and not in_string:
                depth += 1 if lexeme == "{" else -1
                if depth == 0:
                    return


def decoded(text: str) -> Any:
    """As `json.loads`, but it raises ValueError for whatever is not JSON, such as NaN."""
    try:
        return json.loads(text, parse_constant=_refuse)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"JSON has no {constant}")
