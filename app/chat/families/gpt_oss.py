"""gpt-oss, whose Harmony format makes the reasoning, the answer and a call separate messages.

<|channel|>analysis<|message|>REASONING<|end|>
<|start|>assistant<|channel|>final<|message|>ANSWER
<|start|>assistant<|channel|>commentary to=functions.f json<|message|>{"x": 1}
"""

from ...protocol.markers import Markers
from ..family import CallSyntax, Family
from ..phrase import Phrase

CALLS = CallSyntax(
    name="gpt-oss",
    opening=Phrase("to=functions."),
    # The channel may come before the recipient or after it, and the content type is optional.
    after_name=Phrase("~<|channel|>~commentary", "~<|channel|>~analysis", "")
    + Phrase(" json", "~<|constrain|>~json", " code", "")
    + Phrase("~<|message|>"),
    before_forced=Phrase("<|channel|>commentary ", "<|channel|>analysis ", ""),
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
