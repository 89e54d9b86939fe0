"""Hermes, Qwen2.5 and Qwen3. DeepSeek, GLM and most others share the markers.

<think>REASONING</think>ANSWER
<tool_call>
{"name": "f", "arguments": {"x": 1}}
</tool_call>
"""

from ...protocol.markers import Markers
from ..family import Family, json_object_calls
from ..phrase import Phrase

MARKERS = Markers(open="<think>", close="</think>")
RESULT = Phrase("~<tool_response>")
# Models of no known family are offered this syntax, and some of them put a list between the tags.
CALLS = json_object_calls(
    "Hermes",
    before=Phrase("<tool_call>", "<tool_call>~["),
    between=Phrase("~,", ""),
    end=Phrase("~</tool_call>", "~]~</tool_call>"),
    result=RESULT,
)
FAMILY = Family(markers=MARKERS, markers_are_common=True, call_syntaxes=(CALLS,))
