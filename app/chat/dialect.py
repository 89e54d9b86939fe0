"""What a model's template and vocabulary reveal about its replies: markers, calls and the end."""

import re
from contextlib import suppress
from functools import cached_property

from msgspec import UNSET, UnsetType

from ..protocol.errors import PromptError
from ..protocol.markers import Markers
from ..protocol.requests import Message, ToolCall
from .call_syntaxes import CALL_ID, CALL_SYNTAXES, STAND_IN
from .markers import COMMON_FAMILIES, RARER_FAMILIES
from .parts import families_for
from .template import ChatTemplate
from .tokenizer import ChatTokenizer

TAG = re.compile(r"<[^<>\s]{1,60}>|\[[^\[\]\n]{1,60}\]")
THOUGHT, ANSWER, QUESTION = "7thought7", "7answer7", "7question7"  # found again in a rendering
EXCHANGE = (Message("user", "Hi"), Message("assistant", ANSWER, THOUGHT))
FUNCTION, PURPOSE = "f7function7", "7purpose7"
PARAMETERS = {"type": "object", "properties": {"x": {"type": "integer", "description": "X"}}}
CALLING = (
    Message("user", "Hi"),
    Message("assistant", "", tool_calls=(ToolCall(CALL_ID, FUNCTION, '{"x": 1}'),)),
    Message("tool", ANSWER, tool_call_id=CALL_ID),
)
LONGEST_MARKER = 100


class Dialect:
    """A Detokenizer that also spells the control tokens in markers, which would vanish."""

    def __init__(self, tokenizer: ChatTokenizer, template: ChatTemplate | None) -> None:
        """With no template, as in raw completion, only the vocabulary speaks."""
        self._tokenizer, self.label, self.spelling = tokenizer, tokenizer.label, tokenizer.spelling
        source = template.source if template else ""
        reply = _sample(template, *EXCHANGE)
        between = _sample(template, *EXCHANGE, Message("user", QUESTION))
        self.markers = (
            _listed(RARER_FAMILIES, source + reply)
            or _listed(COMMON_FAMILIES, reply)
            or _read_off(reply)
            or _listed(COMMON_FAMILIES, source)
        )
        special = tokenizer.controls.keys() | tokenizer.user_defined
        families = [*filter(None, [self.markers])]
        families += [one for one in COMMON_FAMILIES.values() if _tags(one) <= special]
        marking = {tag for one in families for tag in _tags(one)}
        own_syntax = _call_syntax(template) if template else None
        self.has_tools, self.call_syntax = bool(own_syntax), own_syntax or STAND_IN
        calling = set(TAG.findall(" ".join(CALL_SYNTAXES[self.call_syntax].texts)))
        spelt = (marking | calling if template else marking) & tokenizer.controls.keys()
        self._spelt = {tokenizer.controls[tag] for tag in spelt}
        self._unspelt = tokenizer.controls.keys() - spelt
        self._spelt.discard(tokenizer.eos)

        ending = self._ending(between)
        ending = "" if ending in marking else ending
        self._end_token = tokenizer.controls.get(ending)
        self.turn_end = ending if self._end_token is None else ""

        # What must stay text: in an earlier reply, and in what the user typed.
        self.kept_in_replies = marking & special | tokenizer.controls.keys()
        for one in families_for(self.markers):
            self.kept_in_replies |= {one.open, one.close}
        self.kept_in_typing = self.kept_in_replies | set(TAG.findall(source)) & special

    @property
    def recorded_markers(self) -> Markers | UnsetType:
        """For `RunStarted.markers`. A parser looks for the common ones without being told."""
        if self.markers is None or self.markers in COMMON_FAMILIES.values():
            return UNSET
        return self.markers

    def piece(self, token: int) -> bytes:
        return self.label(token).encode() if token in self._spelt else self._tokenizer.piece(token)

    def is_end(self, token: int) -> bool:
        ends = token == self._end_token or self._tokenizer.is_end(token)
        return ends and token not in self._spelt

    @cached_property
    def ends(self) -> list[int]:
        return list(filter(self.is_end, range(self._tokenizer.size)))

    def encode(self, text: str) -> list[int]:
        """The reverse of `piece`, for a part of a reply."""
        return self._tokenizer.encode_continuation(text, self._unspelt)

    def _ending(self, sample: str) -> str:
        """What the template puts after an answer. GGUF files often fail to mark it as an end."""
        if not (found := re.search(f"{ANSWER}(.*){QUESTION}", sample, re.DOTALL)):
            return ""
        text = found[1].strip()
        if control := max(filter(text.startswith, self._tokenizer.controls), key=len, default=""):
            return control
        if tag := TAG.match(text):
            return tag[0]
        is_telling = re.search(r"\w\w", text) and len(text) < LONGEST_MARKER  # such as "User:"
        return found[1].rstrip() if is_telling else ""


def _sample(template: ChatTemplate | None, *messages: Message) -> str:
    with suppress(PromptError):  # a real prompt will say what is wrong
        return template.render(messages, "on", asks=False) if template else ""
    return ""


def _call_syntax(template: ChatTemplate) -> str | None:
    """The one that it writes a call in, provided that it shows the tools and their results too."""
    functions = [{"name": FUNCTION, "description": PURPOSE, "parameters": PARAMETERS}]
    with suppress(PromptError):
        sample = template.render(CALLING, functions=functions)
        for name, syntax in CALL_SYNTAXES.items() if PURPOSE in sample and ANSWER in sample else ():
            first = {"json": '{"x": 1}', "xml": "<parameter=x>", "gemma": "x:1"}[syntax.arguments]
            if syntax.openings[0] + FUNCTION + syntax.named[0] + first in sample:
                return name
    return None


def _tags(markers: Markers) -> set[str]:
    return set(TAG.findall(" ".join(markers.texts)))


def _listed(families: dict[str, Markers], text: str) -> Markers | None:
    for one in families.values():
        if all(marker in text for marker in (one.open, one.close, one.answer)):
            return one
    return None


def _read_off(reply: str) -> Markers | None:
    """From the tags around the reasoning, in a reply as the template writes it."""
    tag = f"({TAG.pattern})"
    pattern = (
        rf"{tag}\s*{THOUGHT}\s*{tag}\s*(?:(.{{0,{LONGEST_MARKER}}}?){tag})?\s*{ANSWER}\s*{tag}?"
    )
    if not (found := re.search(pattern, reply, re.DOTALL)):
        return None
    opening, closing, lead, answer, end = found.groups("")
    return Markers(opening, closing, answer, lead.strip(), end=end if end == closing else "")
