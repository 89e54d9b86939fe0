"""GLM, whose syntax Laguna, Ling and Spark share. K2-Horizon and Hy3 rename its tags.

<tool_call>f
<arg_key>x</arg_key>
<arg_value>1</arg_value>
</tool_call>
"""

from dataclasses import replace

from ..arguments.tagged_format import TaggedFormat
from ..family import CallSyntax, Family
from ..phrase import Phrase


def _calls(name: str, tag: str) -> CallSyntax:
    """`tag` makes a family's name for a tag out of GLM's, which stands in for {}."""
    call, key, value = map(tag.format, ("tool_call", "arg_key", "arg_value"))
    return CallSyntax(
        name=name,
        opening=Phrase(f"<{call}>"),
        before_name="~",
        arguments=TaggedFormat(
            before_key=f"<{key}>",
            after_key=f"</{key}>",
            before_value=Phrase(f"~<{value}>"),
            after_value=f"</{value}>",
            close=f"</{call}>",
        ),
        next_call=Phrase(f"~<{call}>"),
        result=Phrase(f"~<{tag.format('tool_response')}>"),
    )


def _calls_in_a_section(name: str, tag: str) -> CallSyntax:
    calls, section = _calls(name, tag), tag.format("tool_calls")
    opening = Phrase(f"<{section}>~", "") + calls.opening
    return replace(calls, opening=opening, end=Phrase(f"~</{section}>"))


CALLS = _calls("GLM", "{}")
HORIZON_CALLS = _calls_in_a_section("K2-Horizon", "ifm|{}")
HY3_CALLS = replace(
    _calls_in_a_section("Hy3", "{}:opensource"), after_name=Phrase("~<tool_sep:opensource>")
)
FAMILY = Family(call_syntaxes=(CALLS, HORIZON_CALLS, HY3_CALLS))
