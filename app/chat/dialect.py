"""Infers a model's reply format from its template and vocabulary: markers, calls and the end.

The template is rendered with sample conversations, whose placeholders are then looked for in the
result.
"""

import re
from collections.abc import Iterable
from functools import cached_property
from itertools import takewhile

from msgspec import UNSET, UnsetType

from ..protocol.errors import PromptError
from ..protocol.markers import Markers
from ..protocol.requests import Message, ToolCall
from .families import (
    CALL_SYNTAXES,
    COMMON_MARKERS,
    FALLBACK_CALL_SYNTAX,
    RARE_MARKERS,
    candidate_markers,
)
from .family import CallSyntax
from .phrase import Phrase, PhraseMatch
from .streamed_text import StreamedText
from .template import ChatTemplate
from .tokenizer import ChatTokenizer
from .tool_calls import CallReader

TAG = re.compile(r"<[^<>\s]{1,60}>|\[[^\[\]\n]{1,60}\]")  # such as <|im_end|> or [INST]
MAX_MARKER_LENGTH = 100

# Placeholders, which no template contains by itself.
THOUGHT, ANSWER, QUESTION = "7thought7", "7answer7", "7question7"
FUNCTION_NAME, FUNCTION_DESCRIPTION = "f7function7", "7purpose7"
CALL_ID, SAMPLE_ARGUMENTS = "a1b2c3d4e", '{"x": 1}'
SAMPLE_EXCHANGE = (Message("user", "Hi"), Message("assistant", ANSWER, THOUGHT))
SAMPLE_FUNCTION = {
    "name": FUNCTION_NAME,
    "description": FUNCTION_DESCRIPTION,
    "parameters": {"type": "object", "properties": {"x": {"type": "integer", "description": "X"}}},
}
SAMPLE_CALL = (
    Message("user", "Hi"),
    Message("assistant", "", tool_calls=(ToolCall(CALL_ID, FUNCTION_NAME, SAMPLE_ARGUMENTS),)),
    Message("tool", ANSWER, tool_call_id=CALL_ID),
)


class Dialect:
    """One model's reply format, and the `Detokenizer` for its replies.

    A control token normally adds no text. Those in markers and calls are spelt out, so that
    parsers and grammars can work on text alone.
    """

    def __init__(self, tokenizer: ChatTokenizer, template: ChatTemplate | None) -> None:
        """Raw completion has no template, so there only the vocabulary is consulted."""
        self._tokenizer, self.label, self.spelling = tokenizer, tokenizer.label, tokenizer.spelling
        source = template.source if template else ""
        controls = tokenizer.controls
        special = controls.keys() | tokenizer.user_defined

        self.markers = _find_markers(source, _render_sample(template, *SAMPLE_EXCHANGE))
        marker_tags = _tags(self.markers.texts) if self.markers else set()
        for markers in COMMON_MARKERS:
            if _tags(markers.texts) <= special:
                marker_tags |= _tags(markers.texts)

        own_syntax, after_call = _find_call_syntax(template) if template else (None, "")
        self.template_has_tools = own_syntax is not None
        self.calls = own_syntax or FALLBACK_CALL_SYNTAX
        # Not all of a call's special tokens look like tags: MiniMax has ]<]minimax[>[.
        call_texts = " ".join(self.calls.texts) if template else ""
        call_tags = {text for text in special if len(text.strip()) > 2 and text in call_texts}

        spelt_out = (marker_tags | call_tags) & controls.keys()
        self._spelt_out = {controls[tag] for tag in spelt_out} - {tokenizer.eos}
        self._silent_controls = controls.keys() - spelt_out

        two_turns = _render_sample(template, *SAMPLE_EXCHANGE, Message("user", QUESTION))
        turn_end = _find_turn_end(two_turns, controls)
        if turn_end in marker_tags:  # it ends the reasoning too, so it cannot end the reply
            turn_end = ""
        self.turn_end = "" if turn_end in controls else turn_end  # acts as a stop string
        # A turn with calls may have its own end, such as GLM's <|observation|>.
        calls_end = _leading_control(after_call, controls)
        self._end_tokens = {controls[end] for end in (turn_end, calls_end) if end in controls}

        # Within a message these must stay text, or the message could forge turns and reasoning.
        self.escaped_in_replies = (marker_tags & special) | controls.keys()
        for markers in candidate_markers(self.markers):
            self.escaped_in_replies |= {markers.open, markers.close}
        self.escaped_in_input = self.escaped_in_replies | (_tags([source]) & special)
        if own_syntax:
            self.escaped_in_input |= call_tags

    @property
    def recorded_markers(self) -> Markers | UnsetType:
        """For `RunStarted.markers`. A parser looks for the common ones without being told."""
        if self.markers is None or self.markers in COMMON_MARKERS:
            return UNSET
        return self.markers

    @property
    def call_syntax(self) -> str:
        """For `RunStarted.call_syntax`."""
        return self.calls.name

    def piece(self, token: int) -> bytes:
        if token in self._spelt_out:
            return self.label(token).encode()
        return self._tokenizer.piece(token)

    def is_end(self, token: int) -> bool:
        if token in self._spelt_out:
            return False
        return token in self._end_tokens or self._tokenizer.is_end(token)

    @cached_property
    def ends(self) -> list[int]:
        """Every token that ends a reply."""
        return list(filter(self.is_end, range(self._tokenizer.size)))

    def encode(self, text: str) -> list[int]:
        """The inverse of `piece`, for a part of a reply."""
        return self._tokenizer.encode_continuation(text, self._silent_controls)


def _tags(texts: Iterable[str]) -> set[str]:
    return set(TAG.findall(" ".join(texts)))


def _render_sample(template: ChatTemplate | None, *messages: Message) -> str:
    if not template:
        return ""
    try:
        return template.render(messages, "on", add_generation_prompt=False)
    except PromptError:  # rendering the real prompt will report what is wrong
        return ""


def _find_markers(template_source: str, sample: str) -> Markers | None:
    """What the template writes around a sample's reasoning counts before what it only mentions."""
    return (
        _first_present(RARE_MARKERS, template_source + sample)
        or _first_present(COMMON_MARKERS, sample)
        or _markers_around_reasoning(sample)
        or _first_present(COMMON_MARKERS, template_source)
    )


def _first_present(candidates: Iterable[Markers], text: str) -> Markers | None:
    for markers in candidates:
        if markers.open in text and markers.close in text and markers.answer in text:
            return markers
    return None


def _markers_around_reasoning(sample: str) -> Markers | None:
    """For an unknown family. Matches: open THOUGHT close [lead answer] ANSWER [end]."""
    tag = f"({TAG.pattern})"
    pattern = (
        rf"{tag}\s*{THOUGHT}\s*{tag}\s*(?:(.{{0,{MAX_MARKER_LENGTH}}}?){tag})?\s*{ANSWER}\s*{tag}?"
    )
    if not (found := re.search(pattern, sample, re.DOTALL)):
        return None
    opening, closing, lead, answer, end = found.groups("")
    # Any other tag after the answer is the end of the turn, and no marker.
    return Markers(opening, closing, answer, lead.strip(), end=end if end == closing else "")


def _find_call_syntax(template: ChatTemplate) -> tuple[CallSyntax | None, str]:
    """The syntax that the template writes a call in, if it also renders tools and their results.

    Also returns what it writes after the call.
    """
    try:
        sample = template.render(SAMPLE_CALL, functions=[SAMPLE_FUNCTION])
    except PromptError:
        return None, ""
    if FUNCTION_DESCRIPTION in sample and ANSWER in sample:
        for syntax in CALL_SYNTAXES.values():
            if (rest := _after_sample_call(sample, syntax)) is not None:
                return syntax, rest
    return None, ""


def _after_sample_call(sample: str, syntax: CallSyntax) -> str | None:
    """None unless the call is there in the syntax's first spelling, and parses back."""
    own_header = Phrase(syntax.header.spellings[0])
    for trigger in re.finditer(re.escape(syntax.triggers[0]), sample):
        if isinstance(own_header.match(sample, trigger.start(), [FUNCTION_NAME]), PhraseMatch):
            text = StreamedText()
            text.unread = sample[trigger.start() :]
            reader = CallReader(syntax, {FUNCTION_NAME: SAMPLE_FUNCTION}, text)
            deltas = filter(None, takewhile(bool, reader.deltas()))
            arguments = "".join(delta.arguments for delta in deltas)
            if "".join(arguments.split()) == "".join(SAMPLE_ARGUMENTS.split()):
                return text.unread
    return None


def _leading_control(text: str, controls: Iterable[str]) -> str:
    return max(filter(text.lstrip().startswith, controls), key=len, default="")


def _find_turn_end(sample: str, controls: Iterable[str]) -> str:
    """What the template puts after an answer. GGUF files often fail to mark it as an end token."""
    if not (found := re.search(f"{ANSWER}(.*){QUESTION}", sample, re.DOTALL)):
        return ""
    text = found[1].strip()
    if control := _leading_control(text, controls):
        return control
    if tag := TAG.match(text):
        return tag[0]
    # Plain text will do if it has a word, as "User:" has. Bare punctuation would cut replies short.
    is_distinctive = re.search(r"\w\w", text) and len(text) < MAX_MARKER_LENGTH
    return found[1].rstrip() if is_distinctive else ""
