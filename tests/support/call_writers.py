"""Writes tool calls as each family's models do. It shares no code with grammar or parser."""

import json
from collections.abc import Callable
from typing import NamedTuple


class Style(NamedTuple):
    """The ways in which models differ when they write the same value."""

    indent: int | None = None
    separators: tuple[str, str] | None = None
    ensure_ascii: bool = False
    is_alternative: bool = False  # the syntax's other spelling: a quote, an id, a line break

    def json(self, value):
        options = {"indent": self.indent, "separators": self.separators}
        return json.dumps(value, ensure_ascii=self.ensure_ascii, **options)

    def bare(self, value):
        return value if isinstance(value, str) else self.json(value)


STYLES = [
    Style(),
    Style(separators=(",", ":"), is_alternative=True),
    Style(indent=2, ensure_ascii=True),
    Style(ensure_ascii=True, is_alternative=True),
]


def _each(calls, write, between=""):
    return between.join(write(name, arguments) for name, arguments in calls)


def _members(arguments, write):
    return "".join(write(key, value) for key, value in arguments.items())


def _object(style, name, arguments, key="arguments", **more):
    return style.json({"name": name, key: arguments, **more})


def hermes(calls, style):
    return _each(calls, lambda *call: f"<tool_call>\n{_object(style, *call)}\n</tool_call>", "\n")


def llama3(calls, style):
    [call] = calls
    return "<|python_tag|>" * style.is_alternative + _object(style, *call, key="parameters")


def mistral(calls, style, call_id=""):
    return _each(calls, lambda name, given: f"[TOOL_CALLS]{name}{call_id}[ARGS]{style.json(given)}")


def mistral_with_ids(calls, style):
    return mistral(calls, style, "[CALL_ID]Xy12Zw34q")


def nemo(calls, style):
    more = {} if style.is_alternative else {"id": "Xy12Zw34q"}
    return f"[TOOL_CALLS][{_each(calls, lambda *call: _object(style, *call, **more), ', ')}]"


def gpt_oss(calls, style):
    [(name, arguments)] = calls
    if style.is_alternative:
        return f" to=functions.{name}<|channel|>commentary json<|message|>{style.json(arguments)}"
    header = f"<|channel|>commentary to=functions.{name} <|constrain|>json"
    return f"{header}<|message|>{style.json(arguments)}"


def qwen3_coder(calls, style):
    def parameter(key, value):
        is_python = style.is_alternative and (value is None or isinstance(value, bool))
        return f"<parameter={key}>\n{value if is_python else style.bare(value)}\n</parameter>\n"

    def call(name, given):
        return (
            f"<tool_call>\n<function={name}>\n{_members(given, parameter)}</function>\n</tool_call>"
        )

    return _each(calls, call, "\n")


def gemma4(calls, style):
    def written(value):
        if isinstance(value, str):
            return f'<|"|>{value}<|"|>'
        if isinstance(value, list):
            return f"[{','.join(map(written, value))}]"
        if isinstance(value, dict):
            comma = ", " if style.indent else ","
            return f"{{{comma.join(f'{key}:{written(item)}' for key, item in value.items())}}}"
        return "None" if value is None and style.is_alternative else json.dumps(value)

    return _each(calls, lambda name, given: f"<|tool_call>call:{name}{written(given)}<tool_call|>")


def glm(calls, style, tag="{}", after_name=""):
    call, key, value = map(tag.format, ("tool_call", "arg_key", "arg_value"))
    line = "" if style.is_alternative else "\n"

    def argument(name, item):
        return f"<{key}>{name}</{key}>{line}<{value}>{style.bare(item)}</{value}>{line}"

    def one(name, given):
        return f"<{call}>{name}{after_name}{line}{_members(given, argument)}</{call}>"

    return _each(calls, one, line)


def horizon(calls, style):
    return f"<ifm|tool_calls>\n{glm(calls, style, 'ifm|{}')}\n</ifm|tool_calls>"


def hy3(calls, style):
    inner = glm(calls, style, "{}:opensource", "<tool_sep:opensource>")
    return f"<tool_calls:opensource>\n{inner}\n</tool_calls:opensource>"


def _deepseek(calls, write, between):
    def call(name, given):
        return f"<｜tool▁call▁begin｜>{write(name, given)}<｜tool▁call▁end｜>"

    return f"<｜tool▁calls▁begin｜>{_each(calls, call, between)}<｜tool▁calls▁end｜>"


def deepseek_r1(calls, style):
    def call(name, given):
        return f"function<｜tool▁sep｜>{name}\n```json\n{style.json(given)}\n```"

    return _deepseek(calls, call, "\n")


def deepseek_v3_1(calls, style):
    return _deepseek(calls, lambda name, given: f"{name}<｜tool▁sep｜>{style.json(given)}", "")


def deepseek_v3_2(calls, style, section="function_calls"):
    def parameter(key, value):
        attributes = f'name="{key}" string="{json.dumps(isinstance(value, str))}"'
        return f"<｜DSML｜parameter {attributes}>{style.bare(value)}</｜DSML｜parameter>\n"

    def call(name, given):
        return f'<｜DSML｜invoke name="{name}">\n{_members(given, parameter)}</｜DSML｜invoke>\n'

    return f"<｜DSML｜{section}>\n{_each(calls, call)}</｜DSML｜{section}>"


def deepseek_v4(calls, style):
    return deepseek_v3_2(calls, style, "tool_calls")


def minimax_m1(calls, style):
    lines = _each(calls, lambda *call: _object(style, *call), "\n")
    return f"<tool_calls>\n{lines}\n</tool_calls>"


def minimax_m2(calls, style):
    def parameter(key, value):
        return f'<parameter name="{key}">{style.bare(value)}</parameter>\n'

    def call(name, given):
        return f'<invoke name="{name}">\n{_members(given, parameter)}</invoke>\n'

    return f"<minimax:tool_call>\n{_each(calls, call)}</minimax:tool_call>"


def minimax_m3(calls, style):
    mark = "]<]minimax[>["

    def element(key, value):
        if isinstance(value, list):
            content = "".join(element("item", item) for item in value)
        else:
            content = _members(value, element) if isinstance(value, dict) else style.bare(value)
        return f"{mark}<{key}>{content}{mark}</{key}>"

    def call(name, given):
        return f'{mark}<invoke name="{name}">{_members(given, element)}{mark}</invoke>\n'

    return f"{mark}<tool_call>\n{_each(calls, call)}{mark}</tool_call>"


def kimi_k2(calls, style):
    written = "".join(
        f"<|tool_call_begin|>functions.{name}:{index}<|tool_call_argument_begin|>"
        f"{style.json(arguments)}<|tool_call_end|>"
        for index, (name, arguments) in enumerate(calls, 12 * style.is_alternative)
    )
    return f"<|tool_calls_section_begin|>{written}<|tool_calls_section_end|>"


def kimi_k3(calls, style):
    types = {str: "string", bool: "boolean", type(None): "null", list: "array", dict: "object"}

    def argument(key, value):
        attributes = f'key="{key}" type="{types.get(type(value), "number")}"'
        return f"<|open|>argument {attributes}<|sep|>{style.bare(value)}<|close|>argument<|sep|>"

    written = "".join(
        f'<|open|>call tool="{name}" index="{index}"<|sep|>{_members(arguments, argument)}'
        "<|close|>call<|sep|>"
        for index, (name, arguments) in enumerate(calls, 1)
    )
    return (
        f"<|close|>response<|sep|><|open|>tools<|sep|>{written}"
        "<|close|>tools<|sep|><|close|>message<|sep|>"
    )


def lfm2(calls, style):
    python = ascii if style.ensure_ascii else repr
    written = python if style.is_alternative else style.json

    def call(name, given):
        return f"{name}({', '.join(f'{key}={written(value)}' for key, value in given.items())})"

    return f"<|tool_call_start|>[{_each(calls, call, ', ')}]<|tool_call_end|>"


class Writer(NamedTuple):
    template: str  # one that llama.cpp ships
    write: Callable
    has_bare_values: bool = False  # no value shows whether it is a string
    after_reasoning: str = ""  # what opens the answer


WRITERS = {
    "Hermes": Writer("Qwen-Qwen3-0.6B", hermes),
    "Llama 3": Writer("meta-llama-Llama-3.1-8B-Instruct", llama3),
    "Mistral": Writer("mistralai-Ministral-3-14B-Reasoning-2512", mistral),
    "Mistral with ids": Writer("Mistral-Small-3.2-24B-Instruct-2506", mistral_with_ids),
    "Mistral Nemo": Writer("mistralai-Mistral-Nemo-Instruct-2407", nemo),
    "gpt-oss": Writer("openai-gpt-oss-120b", gpt_oss, after_reasoning="<|start|>assistant"),
    "Qwen3-Coder": Writer("Qwen3.5-4B", qwen3_coder, has_bare_values=True),
    "Gemma 4": Writer("google-gemma-4-31B-it", gemma4),
    "GLM": Writer("GLM-4.7-Flash", glm, has_bare_values=True),
    "K2-Horizon": Writer("IFM-K2-Horizon", horizon, has_bare_values=True),
    "Hy3": Writer("tencent-Hy3", hy3, has_bare_values=True),
    "DeepSeek R1": Writer("deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", deepseek_r1),
    "DeepSeek V3.1": Writer("deepseek-ai-DeepSeek-V3.1", deepseek_v3_1),
    "DeepSeek V3.2": Writer("deepseek-ai-DeepSeek-V3.2", deepseek_v3_2),
    "DeepSeek V4": Writer("deepseek-ai-DeepSeek-V4", deepseek_v4),
    "MiniMax M1": Writer("MiniMax-M1", minimax_m1),
    "MiniMax M2": Writer("MiniMax-M2", minimax_m2, has_bare_values=True),
    "MiniMax M3": Writer("MiniMax-M3", minimax_m3, has_bare_values=True),
    "Kimi K2": Writer("Kimi-K2-Thinking", kimi_k2),
    "Kimi K3": Writer("Kimi-K3", kimi_k3, after_reasoning="<|open|>response<|sep|>"),
    "LFM2": Writer("LFM2.5-8B-A1B", lfm2),
}
