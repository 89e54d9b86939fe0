"""How each family of models writes a tool call. The grammar and the parser both follow this."""

from typing import Any, Literal, NamedTuple

Schema = dict[str, Any]

CALL_ID = "a1b2c3d4e"  # where the model writes one. Clients get ids of the server's own.
GEMMA_QUOTE = '<|"|>'
XML_KEY, XML_VALUE, XML_END = "<parameter=", ">\n", "\n</parameter>\n"


class CallSyntax(NamedTuple):
    """Calls read: trigger lead NAME named ARGUMENTS close [again NAME named ARGUMENTS close]… end.

    From the trigger on, a grammar holds the model to this very text.
    """

    triggers: dict[str, tuple[str, ...]]  # with the leads that may follow each
    named: tuple[str, ...]
    close: str = ""
    again: str = ""  # none where a turn holds one call
    end: str = ""
    arguments: Literal["json", "xml", "gemma"] = "json"
    only_at_start: bool = False  # the trigger is ordinary text anywhere else in an answer
    before_forced: str = ""  # what precedes the trigger where the reply must be a call

    @property
    def openings(self) -> list[str]:
        return [trigger + lead for trigger, leads in self.triggers.items() for lead in leads]

    @property
    def texts(self) -> list[str]:
        quote = GEMMA_QUOTE * (self.arguments == "gemma")
        return [*self.openings, *self.named, self.close, self.again, self.end, quote]


_NAME, _TYPED_NAME, _ARGUMENTS = '{"name": "', '{"type": "function", "name": "', '", "arguments": '
_MISTRAL = "[TOOL_CALLS]"
_HARMONY_ENDS = tuple(
    f"{channel}{kind}<|message|>"
    for channel in ("<|channel|>commentary", "")
    for kind in (" json", " <|constrain|>json", "<|constrain|>json", "")
)

STAND_IN = "Hermes"  # for a template with any other syntax, or with none
CALL_SYNTAXES = {
    "Hermes": CallSyntax(
        {"<tool_call>": (f"\n{_NAME}",)}, (_ARGUMENTS,), "}\n</tool_call>",
        f"\n<tool_call>\n{_NAME}",
    ),
    "Qwen3-Coder": CallSyntax(
        {"<tool_call>": ("\n<function=",), "<function=": ("",)}, (">\n",),
        "</function>\n</tool_call>", "\n<tool_call>\n<function=", arguments="xml",
    ),
    "Mistral": CallSyntax({_MISTRAL: ("",)}, ("[ARGS]",), again=_MISTRAL),
    "Mistral with ids": CallSyntax(
        {_MISTRAL: ("",)}, (f"[CALL_ID]{CALL_ID}[ARGS]",), again=_MISTRAL
    ),
    "Mistral Nemo": CallSyntax(
        {_MISTRAL: (f"[{_NAME}",)}, (_ARGUMENTS,), f', "id": "{CALL_ID}"}}', f", {_NAME}", "]"
    ),
    "Gemma 4": CallSyntax(
        {"<|tool_call>": ("call:",)}, ("{",), "<tool_call|>", "<|tool_call>call:",
        arguments="gemma",
    ),
    "gpt-oss": CallSyntax(
        {"to=functions.": ("",)}, _HARMONY_ENDS, before_forced="<|channel|>commentary "
    ),
    "Llama 3": CallSyntax(
        {_NAME: ("",), _TYPED_NAME: ("",), "<|python_tag|>": (_NAME, _TYPED_NAME)},
        ('", "parameters": ',), "}", only_at_start=True,
    ),
}  # fmt: skip


def resolved(schema: object, root: Schema) -> Schema:
    """What a local `$ref` points to. Anything but an object allows any value."""
    if isinstance(schema, dict) and isinstance(reference := schema.get("$ref"), str):
        schema = root
        for step in reference.split("/")[1:]:
            schema = schema.get(step) if isinstance(schema, dict) else None
    return schema if isinstance(schema, dict) else {}


def takes_text(schema: object, root: Schema, depth: int = 4) -> bool:
    """Qwen3-Coder writes a string bare, so only the schema tells "1" from 1."""
    found = resolved(schema, root)
    if isinstance(values := found.get("enum", [found["const"]] if "const" in found else 0), list):
        return all(isinstance(value, str) for value in values)
    choices = found.get("anyOf") or found.get("oneOf") or found.get("allOf")
    if "type" not in found and isinstance(choices, list) and depth:
        return any(takes_text(choice, root, depth - 1) for choice in choices)
    return "string" in str(found.get("type", "object" if "properties" in found else "string"))
