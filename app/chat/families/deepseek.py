"""DeepSeek, which changed its syntax with R1, V3.1 and V3.2. V4 renames V3.2's outer tag.

<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>f
```json
{"x": 1}
```<｜tool▁call▁end｜><｜tool▁calls▁end｜>

<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>{"x": 1}<｜tool▁call▁end｜>…

<｜DSML｜function_calls>
<｜DSML｜invoke name="f">
<｜DSML｜parameter name="x" string="false">1</｜DSML｜parameter>
</｜DSML｜invoke>
</｜DSML｜function_calls>
"""  # noqa: RUF002 (its tags have the full-width bar)

import re

from ..arguments.json_format import Function
from ..arguments.tagged_format import TaggedFormat
from ..family import CallSyntax, Family, Turn
from ..phrase import Phrase
from ..streamed_text import json_text

CALLS_BEGIN, CALLS_END = "<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"
CALL_BEGIN, SEPARATOR, CALL_END = "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>", "<｜tool▁call▁end｜>"
FENCE = "```json"
LISTS_TOOLS = re.compile(r"{%-?\s*(?:if|for \w+ in) tools\b")
TOOLS_PREFACE = """\
## Tools
You can call these functions:
{functions}

To call one, write:
{example}
Put the arguments in JSON. If you need no function, just answer."""

R1_CALLS = CallSyntax(
    name="DeepSeek R1",
    opening=Phrase(f"{CALLS_BEGIN}~", "") + Phrase(f"{CALL_BEGIN}function{SEPARATOR}"),
    after_name=Phrase(f"~{FENCE}"),
    close=Phrase(f"~```~{CALL_END}"),
    next_call=Phrase(f"~{CALL_BEGIN}function{SEPARATOR}"),
    end=Phrase(f"~{CALLS_END}"),
)
V3_1_CALLS = CallSyntax(
    name="DeepSeek V3.1",
    opening=Phrase(f"{CALLS_BEGIN}~{CALL_BEGIN}", CALL_BEGIN),
    after_name=Phrase(SEPARATOR),
    close=Phrase(f"~{CALL_END}"),
    next_call=Phrase(f"~{CALL_BEGIN}"),
    end=Phrase(f"~{CALLS_END}"),
)


def _dsml_calls(name: str, section: str) -> CallSyntax:
    invoke = '<｜DSML｜invoke name="'
    return CallSyntax(
        name=name,
        opening=Phrase(f"<｜DSML｜{section}>~{invoke}", invoke),
        after_name=Phrase('">'),
        arguments=TaggedFormat(
            before_key='<｜DSML｜parameter name="',
            after_key='" string="',
            before_value=Phrase('true">'),
            before_json=Phrase('false">'),
            after_value="</｜DSML｜parameter>",
            close="</｜DSML｜invoke>",
        ),
        next_call=Phrase(f"~{invoke}"),
        end=Phrase(f"~</｜DSML｜{section}>"),
    )


def _write_tools_and_calls(source: str, turns: list[Turn], functions: list[Function]) -> None:
    """R1's and V3.1's templates list no tools, and R1's lose calls or repeat their turn."""
    if CALLS_BEGIN not in source:
        return
    is_r1 = FENCE in source
    for turn in turns:
        if is_r1 and (calls := turn.pop("tool_calls", None)):
            turn["content"] += _written([call["function"] for call in calls], is_r1=True)
    if functions and not LISTS_TOOLS.search(source):
        example = _written([{"name": "its_name", "arguments": {"key": "value"}}], is_r1=is_r1)
        preface = TOOLS_PREFACE.format(
            functions="\n".join(map(json_text, functions)), example=example
        )
        systems = [turn for turn in turns if turn["role"] == "system"]
        if systems:  # R1's templates keep only the last
            systems[-1]["content"] += f"\n\n{preface}"
        else:
            turns.insert(0, {"role": "system", "content": preface})


def _written(calls: list[Function], *, is_r1: bool) -> str:
    texts = []
    for call in calls:
        name, arguments = call["name"], json_text(call["arguments"])
        if is_r1:
            texts.append(
                f"{CALL_BEGIN}function{SEPARATOR}{name}\n{FENCE}\n{arguments}\n```{CALL_END}"
            )
        else:
            texts.append(f"{CALL_BEGIN}{name}{SEPARATOR}{arguments}{CALL_END}")
    return CALLS_BEGIN + "\n".join(texts) + CALLS_END


FAMILY = Family(
    call_syntaxes=(
        R1_CALLS,
        V3_1_CALLS,
        _dsml_calls("DeepSeek V3.2", "function_calls"),
        _dsml_calls("DeepSeek V4", "tool_calls"),
    ),
    adapt_turns=_write_tools_and_calls,
)
