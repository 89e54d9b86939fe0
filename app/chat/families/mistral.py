"""Mistral, whose templates have three syntaxes for a call.

[THINK]REASONING[/THINK]ANSWER
[TOOL_CALLS]f[ARGS]{"x": 1}
[TOOL_CALLS]f[CALL_ID]a1b2c3d4e[ARGS]{"x": 1}
[TOOL_CALLS][{"name": "f", "arguments": {"x": 1}, "id": "a1b2c3d4e"}]
"""

import hashlib
import re

from ...protocol.markers import Markers
from ..family import CALL_ID, CallSyntax, Family

TRIGGER = "[TOOL_CALLS]"
MARKERS = Markers(open="[THINK]", close="[/THINK]")

CALLS = CallSyntax(
    name="Mistral", triggers={TRIGGER: ("",)}, after_name=("[ARGS]",), next_call=TRIGGER
)
CALLS_WITH_IDS = CALLS._replace(name="Mistral with ids", after_name=(f"[CALL_ID]{CALL_ID}[ARGS]",))
NEMO_CALLS = CallSyntax(
    name="Mistral Nemo",
    triggers={TRIGGER: ('[{"name": "',)},
    after_name=('", "arguments": ',),
    close=f', "id": "{CALL_ID}"}}',
    next_call=', {"name": "',
    end="]",
)
FAMILY = Family(
    markers=MARKERS, markers_are_common=True, call_syntaxes=(CALLS, CALLS_WITH_IDS, NEMO_CALLS)
)


def wants_thinking_blocks(template_source: str) -> bool:
    """Whether the template takes reasoning as a block of the content, and not as a field."""
    return MARKERS.open in template_source and bool(
        re.search("['\"]thinking['\"]", template_source)
    )


def acceptable_call_id(template_source: str, call_id: str) -> str:
    """Mistral's templates refuse any id but nine letters and digits. Others take any."""
    if TRIGGER not in template_source or re.fullmatch("[A-Za-z0-9]{9}", call_id):
        return call_id
    return hashlib.sha256(call_id.encode()).hexdigest()[:9]
