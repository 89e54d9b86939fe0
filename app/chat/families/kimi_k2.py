"""Kimi K2, where a call's id has the function's name and a count.

<|tool_calls_section_begin|>
<|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{"x": 1}<|tool_call_end|>
<|tool_calls_section_end|>
"""

from ..arguments.json_format import Function
from ..family import CallSyntax, Family, Turn
from ..phrase import Phrase

SECTION_BEGIN, CALL_BEGIN = "<|tool_calls_section_begin|>", "<|tool_call_begin|>~functions."

CALLS = CallSyntax(
    name="Kimi K2",
    opening=Phrase(f"{SECTION_BEGIN}~{CALL_BEGIN}", CALL_BEGIN),
    after_name=Phrase(":$index~<|tool_call_argument_begin|>"),
    close=Phrase("~<|tool_call_end|>"),
    next_call=Phrase(f"~{CALL_BEGIN}"),
    end=Phrase("~<|tool_calls_section_end|>"),
)


def _restore_ids(source: str, turns: list[Turn], functions: list[Function]) -> None:
    """The model copies the form of the ids that it sees, and pairs results with calls by them."""
    if SECTION_BEGIN not in source:
        return
    counts_by_turn = "loop.index0" in source  # such a template writes the calls' ids itself
    own_ids: dict[str, str] = {}
    count = 0
    for turn in turns:
        if "tool_call_id" in turn:
            turn["tool_call_id"] = own_ids.get(turn["tool_call_id"], turn["tool_call_id"])
        for index, call in enumerate(turn.get("tool_calls", ())):
            own_id = f"functions.{call['function']['name']}:{index if counts_by_turn else count}"
            own_ids[call["id"]], call["id"] = own_id, own_id
            count += 1


FAMILY = Family(call_syntaxes=(CALLS,), adapt_turns=_restore_ids)
