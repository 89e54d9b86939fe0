"""MiniMax M1 and M2.

<tool_calls>
{"name": "f", "arguments": {"x": 1}}
</tool_calls>

<minimax:tool_call>
<invoke name="f">
<parameter name="x">1</parameter>
</invoke>
</minimax:tool_call>
"""

from ..arguments.tagged_format import TaggedFormat
from ..family import CallSyntax, Family, json_object_calls
from ..phrase import Phrase

INVOKE = '<invoke name="'

M1_CALLS = json_object_calls(
    "MiniMax M1", before=Phrase("<tool_calls>"), between=Phrase(""), end=Phrase("~</tool_calls>")
)
M2_CALLS = CallSyntax(
    name="MiniMax M2",
    opening=Phrase(f"<minimax:tool_call>~{INVOKE}"),
    after_name=Phrase('">'),
    arguments=TaggedFormat(
        before_key='<parameter name="',
        after_key='">',
        after_value="</parameter>",
        close="</invoke>",
    ),
    next_call=Phrase(f"~{INVOKE}"),
    end=Phrase("~</minimax:tool_call>"),
)
FAMILY = Family(call_syntaxes=(M1_CALLS, M2_CALLS))
