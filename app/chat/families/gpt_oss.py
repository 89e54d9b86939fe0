"""gpt-oss, whose Harmony format makes the reasoning, the answer and a call separate messages.

<|channel|>analysis<|message|>REASONING<|end|>
<|start|>assistant<|channel|>final<|message|>ANSWER
<|start|>assistant<|channel|>commentary to=functions.f json<|message|>{"x": 1}
"""

from ...protocol.markers import Markers
from ..family import CallSyntax, Family

CALLS = CallSyntax(
    name="gpt-oss",
    triggers={"to=functions.": ("",)},
    # The channel may come before the recipient or after it, and the content type is optional.
    after_name=tuple(
        f"{channel}{content_type}<|message|>"
        for channel in ("<|channel|>commentary", "")
        for content_type in (" json", " <|constrain|>json", "<|constrain|>json", "")
    ),
    before_forced="<|channel|>commentary ",
)
FAMILY = Family(
    markers=Markers(
        open="<|channel|>analysis",
        close="<|end|>",
        answer="<|channel|>",
        lead="<|start|>assistant",
        body="<|message|>",
        end="<|end|>",
    ),
    markers_are_common=True,
    answer_channel="final",
    call_syntaxes=(CALLS,),
)
