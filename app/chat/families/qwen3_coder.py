"""Qwen3-Coder, which writes each argument in a tag of its own.

<tool_call>
<function=f>
<parameter=x>
1
</parameter>
</function>
</tool_call>

Strings are not quoted, so only the schema tells "1" from 1.
"""

import json
import re
from functools import partial

from ..family import ArgumentFormat, CallSyntax, Family
from ..json_schema import Schema, listed_values, resolved, takes_string, with_definitions
from ..lark import LarkRules, either, literal, object_members
from ..streamed_text import Output, StreamedText

BEFORE_KEY, AFTER_KEY, AFTER_VALUE = "<parameter=", ">\n", "\n</parameter>\n"
KEY_OR_END = re.compile(f"{BEFORE_KEY}(?P<key>.*?){AFTER_KEY}|(?=</function>)")


class TaggedArguments(ArgumentFormat):
    sample = "<parameter=x>"

    def grammar(self, rules: LarkRules, schema: Schema) -> str:
        return object_members(resolved(schema, schema), partial(_parameter, rules, schema))

    def to_json(self, text: StreamedText, schema: Schema) -> Output:
        properties = resolved(resolved(schema, schema).get("properties"), {})
        separator = ""
        yield "{"
        while (key := (yield from text.take_match(KEY_OR_END.match))["key"]) is not None:
            yield f"{separator}{json.dumps(key, ensure_ascii=False)}: "
            separator = ", "
            if takes_string(properties.get(key), schema):
                yield from text.read_as_json_string(AFTER_VALUE)
            else:
                yield from text.read_until(AFTER_VALUE)
        yield "}"


def _parameter(rules: LarkRules, root: Schema, key: str, schema: object) -> str:
    found = resolved(schema, root)
    if not takes_string(schema, root):
        value = f"{rules.json(with_definitions(found, root), lenient=True)} {literal(AFTER_VALUE)}"
    elif choices := listed_values(found):
        value = either(literal(choice + AFTER_VALUE) for choice in choices)
    else:
        value = rules.text_until(AFTER_VALUE)
    return rules.rule(f"{literal(BEFORE_KEY + key + AFTER_KEY)} {value}")


CALLS = CallSyntax(
    name="Qwen3-Coder",
    triggers={"<tool_call>": ("\n<function=",), "<function=": ("",)},
    after_name=(">\n",),
    close="</function>\n</tool_call>",
    next_call="\n<tool_call>\n<function=",
    arguments=TaggedArguments(),
)
FAMILY = Family(call_syntaxes=(CALLS,))
