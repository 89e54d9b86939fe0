"""Hermes, Qwen2.5 and Qwen3. DeepSeek, GLM and most others share the markers.

<think>REASONING</think>ANSWER
<tool_call>
{"name": "f", "arguments": {"x": 1}}
</tool_call>
"""

from ...protocol.markers import Markers
from ..family import CallSyntax, Family

CALLS = CallSyntax(
    name="Hermes",
    triggers={"<tool_call>": ('\n{"name": "',)},
    after_name=('", "arguments": ',),
    close="}\n</tool_call>",
    next_call='\n<tool_call>\n{"name": "',
)
FAMILY = Family(
    markers=Markers(open="<think>", close="</think>"),
    markers_are_common=True,
    call_syntaxes=(CALLS,),
)
