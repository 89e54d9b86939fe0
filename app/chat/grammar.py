"""Writes the Lark grammar that constrains a reply to a JSON schema, or to calls of its tools.

Markers and triggers are plain text here, since `Dialect` gives their control tokens a spelling.
"""

from typing import Any

from ..protocol.markers import Markers
from ..protocol.requests import Tools
from .families import answer_channel, candidate_markers
from .family import CallSyntax
from .json_schema import Schema
from .lark import LarkRules, either, literal
from .parts import opened_by, prompt_ending


def reply_grammar(
    schema: Schema | None,
    tools: Tools | None,
    syntax: CallSyntax,
    markers: Markers | None,
    prompt: str,
) -> str:
    """Free reasoning, then an answer or tool calls. `prompt` is the rendered text."""
    rules = LarkRules()
    answer = "TEXT" if schema is None else _json_answer(rules, schema, markers)
    if tools:
        may_answer = tools.choice == "auto"
        calls = _calls(rules, tools, syntax, after_text=may_answer and schema is None)
        answer = either([calls, answer]) if may_answer else calls
    return rules.source(f"{_reasoning(rules, markers, prompt)} {answer}")


def _reasoning(rules: LarkRules, markers: Markers | None, prompt: str) -> str:
    """Any text up to the closing marker. It is optional, unless the prompt has opened it."""
    ending = prompt_ending(prompt)
    markers = opened_by(prompt, candidate_markers(markers)) or markers
    if not markers or ending.endswith(markers.close):
        return ""
    opening = markers.open + markers.body
    after_opening = f"{rules.text_until(markers.close)} SPACE? {literal(markers.lead)}"
    if ending.endswith(opening):
        return after_opening
    return f"({rules.lazy(f'SPACE? {literal(opening)}')} {after_opening})?"


def _json_answer(rules: LarkRules, schema: Schema, markers: Markers | None) -> str:
    if markers and markers.body:
        header = markers.answer + answer_channel(markers) + markers.body
        return f"SPACE? {literal(header)} {rules.json(schema)}"
    header = f"({literal(markers.answer)} SPACE?)?" if markers and markers.answer else ""
    return f"{header} {rules.json(schema)}"


def _calls(rules: LarkRules, tools: Tools, syntax: CallSyntax, *, after_text: bool) -> str:
    """With `after_text`, the model may write some of an answer before its first call."""
    functions = [function for function in tools.functions if tools.only in ("", function["name"])]
    call = rules.rule(either(_call(rules, function, syntax) for function in functions))
    before = literal(syntax.before_forced)
    if after_text:
        before = "SPACE?" if syntax.only_at_start else "TEXT"
    opening = either(
        f"{rules.lazy(f'{before} {literal(trigger)}')} {either(map(literal, before_name))}"
        for trigger, before_name in syntax.triggers.items()
    )
    allows_several = syntax.next_call and tools.parallel and not tools.only
    further_calls = f"({literal(syntax.next_call)} {call})*" if allows_several else ""
    return f"{opening} {call} {further_calls} {literal(syntax.end)}"


def _call(rules: LarkRules, function: dict[str, Any], syntax: CallSyntax) -> str:
    """One call, from the function's name on."""
    schema = (function.get("parameters") or {"properties": {}}) | {"type": "object"}
    arguments = syntax.arguments.grammar(rules, schema)
    name = either(literal(function["name"] + after_name) for after_name in syntax.after_name)
    return f"{name} {arguments} {literal(syntax.close)}"
