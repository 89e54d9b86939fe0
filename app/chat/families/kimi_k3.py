"""Kimi K3, whose markers and tags are several tokens each. A reply has no line breaks between them.

<|open|>think<|sep|>REASONING<|close|>think<|sep|>
<|open|>response<|sep|>ANSWER<|close|>response<|sep|>
<|open|>tools<|sep|><|open|>call tool="f" index="1"<|sep|>
<|open|>argument key="x" type="number"<|sep|>1<|close|>argument<|sep|>
<|close|>call<|sep|><|close|>tools<|sep|><|close|>message<|sep|>
"""

from ...protocol.markers import Markers
from ..arguments.tagged_format import TaggedFormat
from ..family import CallSyntax, Family
from ..phrase import Phrase

RESPONSE, RESPONSE_END = "<|open|>response<|sep|>", "<|close|>response<|sep|>"
TOOLS, CALL, MESSAGE_END = "<|open|>tools<|sep|>", '<|open|>call tool="', "<|close|>message<|sep|>"
OTHER_TYPES = ("number", "integer", "boolean", "null", "array", "object")

CALLS = CallSyntax(
    name="Kimi K3",
    opening=Phrase(f"{RESPONSE_END}{TOOLS}~{CALL}", f"{TOOLS}~{CALL}", CALL),
    after_name=Phrase('" index="$index"<|sep|>', '"<|sep|>'),
    arguments=TaggedFormat(
        before_key='<|open|>argument key="',
        after_key='" type="',
        before_value=Phrase('string"<|sep|>'),
        before_json=Phrase(*OTHER_TYPES) + Phrase('"<|sep|>'),
        after_value="<|close|>argument<|sep|>",
        close="<|close|>call<|sep|>",
        escapes_keys=True,
    ),
    next_call=Phrase(f"~{CALL}"),
    end=Phrase(f"~<|close|>tools<|sep|>{MESSAGE_END}"),
    before_forced=Phrase(RESPONSE, ""),
)
FAMILY = Family(
    markers=Markers(
        open="<|open|>think<|sep|>",
        close="<|close|>think<|sep|>",
        answer=RESPONSE,
        end=RESPONSE_END + MESSAGE_END,
    ),
    call_syntaxes=(CALLS,),
)
