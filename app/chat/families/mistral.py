"""Mistral, whose templates have three syntaxes for a call.

[THINK]REASONING[/THINK]ANSWER
[TOOL_CALLS]f[ARGS]{"x": 1}
[TOOL_CALLS]f[CALL_ID]a1b2c3d4e[ARGS]{"x": 1}
[TOOL_CALLS][{"name": "f", "arguments": {"x": 1}, "id": "a1b2c3d4e"}]
"""

import hashlib
import re
from dataclasses import replace

from ...protocol.markers import Markers
from ..arguments.json_format import Function
from ..family import CallSyntax, Family, Turn, json_object_calls
from ..phrase import Phrase

TRIGGER = "[TOOL_CALLS]"
MARKERS = Markers(open="[THINK]", close="[/THINK]")

CALLS = CallSyntax(
    name="Mistral",
    opening=Phrase(TRIGGER),
    before_name="~",
    after_name=Phrase("[ARGS]"),
    next_call=Phrase(f"~{TRIGGER}"),
)
CALLS_WITH_IDS = replace(
    CALLS, name="Mistral with ids", after_name=Phrase("[CALL_ID]$id[ARGS]", "[ARGS]")
)
NEMO_CALLS = json_object_calls(
    "Mistral Nemo",
    before=Phrase(f"{TRIGGER}~["),
    between=Phrase("~,"),
    close=Phrase('~,~"id"~:~"$id"~}', "~}"),
    end=Phrase("~]"),
)


def wants_thinking_blocks(template_source: str) -> bool:
    """Whether the template takes reasoning as a block of the content, and not as a field."""
    return MARKERS.open in template_source and bool(
        re.search("['\"]thinking['\"]", template_source)
    )


def _shorten_ids(template_source: str, turns: list[Turn], functions: list[Function]) -> None:
    """Mistral's templates refuse any id but nine letters and digits."""
    if TRIGGER not in template_source:
        return
    for turn in turns:
        if "tool_call_id" in turn:
            turn["tool_call_id"] = _short_id(turn["tool_call_id"])
        for call in turn.get("tool_calls", ()):
            call["id"] = _short_id(call["id"])


def _short_id(call_id: str) -> str:
    if re.fullmatch("[A-Za-z0-9]{9}", call_id):
        return call_id
    return hashlib.sha256(call_id.encode()).hexdigest()[:9]


FAMILY = Family(
    markers=MARKERS,
    markers_are_common=True,
    call_syntaxes=(CALLS, CALLS_WITH_IDS, NEMO_CALLS),
    adapt_turns=_shorten_ids,
)
