"""From a conversation to the target's prompt tokens."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Any

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from ..protocol.errors import InputError, PromptError, PromptTooLongError
from ..protocol.images import Image
from ..protocol.markers import Markers
from ..protocol.requests import MAX_PROMPT_BYTES, Message, Request, ToolCall, images_in, well_formed
from ..protocol.settings import Reasoning
from ..system.sequences import common_prefix
from ..system.units import format_bytes
from .dialect import FUNCTION_DESCRIPTION, SAMPLE_FUNCTION, Dialect
from .families import candidate_markers
from .images import CANNOT_SEE, ImageSigns, with_notes_for_images
from .infill import infill_tokens
from .parts import ReplyParser
from .template import CHATML, GREETING, TRANSCRIPT, ChatTemplate
from .tokenizer import ChatTokenizer
from .turns import (
    arguments_of,
    one_call_per_turn,
    text_before_calls,
    with_system_joined,
    with_tools_as_text,
)

# Unicode's planes for private use, and then those with no characters.
MARKS = (range(0xF0000, 0x10FFFE), range(0x40000, 0xE0000))
SAMPLE_CHARACTERS = 200_000
ASIDE = "7aside7"  # a placeholder, which no template contains by itself
CALL_WITH_TEXT = (
    *GREETING,
    Message("assistant", ASIDE, tool_calls=(ToolCall("1", "f", "{}"),)),
    Message("tool", "1", tool_call_id="1"),
)
NO_SWITCH = "This model's chat template has no switch for reasoning, so that setting does nothing."


@dataclass(frozen=True)
class RenderedPrompt:
    text: str
    tokens: list[int]  # of the text alone
    notices: list[str]
    dialect: Dialect
    turn_start: int  # the tokens before the generation prompt, which the next turn will keep
    # For each image: the index of the token that follows it, and its number in the request.
    image_places: Sequence[tuple[int, int]] = ()
    image_tokens: int = 0  # what the images add to `tokens`


class PromptBuilder:
    def __init__(
        self,
        tokenizer: ChatTokenizer,
        template_source: str,
        context: int,
        count_image: Callable[[Image], int] | None = None,
    ) -> None:
        """`count_image` gives an image's tokens, for a model that can see."""
        self._tokenizer = tokenizer
        self.context, self.count_image = context, count_image
        self._notices: list[str] = []
        if not template_source:
            chatml = "<|im_start|>" in tokenizer.controls
            template_source = CHATML if chatml else TRANSCRIPT
            stand_in = "ChatML" if chatml else "a plain transcript"
            self._notices.append(
                f"This model has no chat template, so {stand_in} stands in. For a base model, use "
                "raw completion (--raw)."
            )
        bos_text, eos_text = tokenizer.label(tokenizer.bos), tokenizer.label(tokenizer.eos)
        self._template = ChatTemplate(template_source, bos_text, eos_text)

    @property
    def markers(self) -> Markers | None:
        """Those of the model's reasoning, if it has any."""
        return self._dialect.markers

    def build(self, request: Request) -> RenderedPrompt:
        if built := request.built_prompt:
            dialect = self._raw_dialect if request.options.raw else self._dialect
            tokens = self.fitting(built.tokens, built.image_tokens)
            images = built.image_places, built.image_tokens
            return RenderedPrompt(
                built.text, tokens, built.notices, dialect, built.turn_start, *images
            )
        build = self._raw if request.options.raw else self._chat
        if self.count_image or not images_in(request.messages):
            return build(request)
        prompt = build(replace(request, messages=with_notes_for_images(request.messages)))
        prompt.notices.append(CANNOT_SEE)
        return prompt

    def _chat(self, request: Request) -> RenderedPrompt:
        input_text = _input_text(request)
        self._refuse_huge(input_text)
        # A control token or marker inside a message must stay text. So it is broken up with `mark`,
        # a character that the input does not contain, which tokenising removes again.
        mark, reasoning = _unused_character(input_text), request.options.reasoning
        extra = self._marked_values(request.template_values or {}, mark)
        generation_prompt = self._generation_prompt(reasoning, extra)
        signs = _signs_for(request, input_text + mark)
        text = self._render(replace(request, messages=signs.messages), mark, extra)
        self._refuse_huge(text)
        tokens, places, image_tokens = self._with_images_apart(
            signs, signs.encode(text, partial(self._tokenizer.encode_marked, mark=mark))
        )
        ending = self._tokenizer.encode_marked(generation_prompt, mark)
        common_suffix = common_prefix(tokens[::-1], ending[::-1])
        turn_start = len(tokens) - max(1, common_suffix)
        notices = list(self._notices)
        is_unmet = reasoning == "on" or (reasoning == "off" and self.markers)
        if is_unmet and not self._has_reasoning_switch:
            notices.append(NO_SWITCH)
        text = signs.labelled(text.replace(mark, ""))
        return RenderedPrompt(
            text, tokens, notices, self._dialect, turn_start, places, image_tokens
        )

    def _with_images_apart(
        self, signs: ImageSigns, encoded: list[int]
    ) -> tuple[list[int], list[tuple[int, int]], int]:
        """The checked tokens of the text, the images' places, and how many tokens those add."""
        tokens, places = signs.take_out(self._checked(encoded))
        if not (places and self.count_image):
            return tokens, [], 0
        if places[-1][0] == len(tokens):  # the first pass of a reply reads the last token again
            raise PromptError("The prompt ends with an image. Add some text after it.")
        image_tokens = sum(self.count_image(signs.images[number]) for _, number in places)
        return self.fitting(tokens, image_tokens), places, image_tokens

    def _generation_prompt(self, reasoning: Reasoning, extra: dict[str, Any]) -> str:
        """What `add_generation_prompt` appends, such as the header of the assistant's turn."""
        render = partial(self._template.render, GREETING, reasoning, extra=extra)
        without, whole = render(add_generation_prompt=False), render()
        return whole[common_prefix(without, whole) :]

    def _render(self, request: Request, mark: str, extra: dict[str, Any]) -> str:
        messages = with_system_joined(request.messages)
        turns = [self._marked(self._with_reasoning_apart(turn), mark) for turn in messages]
        functions = self._marked_values(
            list(request.tools.functions if request.tools else ()), mark
        )
        if not self._dialect.template_has_tools:
            if self._describes_tools:
                turns = with_tools_as_text(turns, [])
            else:
                turns, functions = with_tools_as_text(turns, functions), []
        else:
            if not self._shows_text_beside_calls:
                turns = list(text_before_calls(turns))
            if not self._dialect.calls.next_call:
                turns = list(one_call_per_turn(turns))
        reasoning = request.options.reasoning
        render = partial(self._template.render, functions=functions, extra=extra)
        if not request.has_assistant_prefill:
            return render(turns, reasoning)
        # The model continues the prefill, so all that the template writes after it is cut off.
        cut = f"{mark}end{mark}"
        turns[-1] = replace(turns[-1], content=turns[-1].content + cut)
        return render(turns, reasoning, add_generation_prompt=False).partition(cut)[0]

    def _raw(self, request: Request) -> RenderedPrompt:
        tokenizer, notices = self._tokenizer, list[str]()
        signs = _signs_for(request, _input_text(request))
        places, image_tokens = list[tuple[int, int]](), 0
        text = "".join(
            f"{message.content}\n\n" if message.role == "system" else message.content
            for message in signs.messages
        )
        if request.prompt_tokens:
            self._refuse_huge("".join(part for part in request.prompt_tokens if type(part) is str))
            tokens = encode_mixed(tokenizer, request.prompt_tokens, parse_special=True)
            if isinstance(request.prompt_tokens[0], str):  # as llama-server, it then adds a BOS
                tokens = self._checked(tokens)
        elif infill := request.infill:
            if not infill.trims:
                self._refuse_huge(text + infill.suffix)
            reply_room = min(request.options.max_tokens or self.context, self.context // 4)
            prompt_room = self.context - reply_room - 1  # one token is for a BOS
            tokens, notices = infill_tokens(tokenizer, text, infill, prompt_room)
            tokens = self._checked(tokens)
        else:
            self._refuse_huge(text)
            encode = tokenizer.encode_special if request.parse_special else tokenizer.encode
            tokens, places, image_tokens = self._with_images_apart(
                signs, signs.encode(text, encode)
            )
            text = signs.labelled(text)
        if request.prompt_tokens or request.infill:
            text = b"".join(map(tokenizer.spelling, self.fitting(tokens))).decode(errors="replace")
        dialect, last = self._raw_dialect, len(tokens) - 1
        return RenderedPrompt(text, tokens, notices, dialect, last, places, image_tokens)

    def first_turn(self, request: Request, prompt: RenderedPrompt) -> RenderedPrompt:
        """The prompt as it was when the conversation began."""
        roles = [message.role for message in request.messages]
        if "assistant" not in roles[1:] or "user" not in roles[: roles.index("assistant")]:
            return prompt
        opening = request.messages[: roles.index("assistant")]
        return self.build(replace(request, messages=opening, built_prompt=UNSET))

    def fitting(self, tokens: list[int], image_tokens: int = 0) -> list[int]:
        """Refuses tokens that leave no room for a reply."""
        if len(tokens) + image_tokens >= self.context:
            raise self._too_long(len(tokens) + image_tokens)
        return tokens

    @cached_property
    def _dialect(self) -> Dialect:
        return Dialect(self._tokenizer, self._template)

    @cached_property
    def _raw_dialect(self) -> Dialect:
        return Dialect(self._tokenizer, None)

    @cached_property
    def _has_reasoning_switch(self) -> bool:
        return self._template.render(GREETING, "on") != self._template.render(GREETING, "off")

    @cached_property
    def _describes_tools(self) -> bool:
        """SmolLM3's template asks for Hermes's syntax in the words that the model was trained on,
        although it cannot write an earlier call."""
        try:
            text = self._template.render(GREETING, functions=[SAMPLE_FUNCTION])
        except PromptError:
            return False
        return FUNCTION_DESCRIPTION in text and self._dialect.calls.triggers[0] in text

    @cached_property
    def _shows_text_beside_calls(self) -> bool:
        try:
            return ASIDE in self._template.render(CALL_WITH_TEXT)
        except PromptError:  # rendering the real prompt will report what is wrong
            return True

    def _with_reasoning_apart(self, message: Message) -> Message:
        """Moves reasoning out of the content, where older sessions and other programs leave it."""
        if message.role != "assistant" or message.reasoning_content is not UNSET:
            return message
        own, text = self._dialect.markers, message.content
        present = [
            markers
            for markers in candidate_markers(own)
            if markers.close in text or markers.open in text
        ]
        if not present:
            return message
        # The opening marker is missing if it was the end of that turn's prompt.
        opened_in_prompt = present[0] == own and not own.body and own.open not in text
        parser = ReplyParser(own, present[0].open if opened_in_prompt else "")
        parser.feed(text, is_last=True)
        answer, reasoning = parser.text_of("answer", text), parser.text_of("reasoning", text)
        return replace(message, content=answer, reasoning_content=reasoning)

    def _marked(self, message: Message, mark: str) -> Message:
        """The message with its control tokens and markers broken up by `mark`."""
        is_reply = message.role == "assistant"
        escaped = self._dialect.escaped_in_replies if is_reply else self._dialect.escaped_in_input
        content = self._tokenizer.marked(message.content, escaped, mark)
        reasoning = self._tokenizer.marked(message.reasoning_content or "", escaped, mark)
        calls = []
        for call in message.tool_calls or ():
            call_id, name, arguments = self._marked_values(
                [call.id, call.name, arguments_of(call)], mark
            )
            calls.append(ToolCall(call_id, name, json.dumps(arguments)))
        tool_call_id = self._marked_values(message.tool_call_id, mark)
        return Message(message.role, content, reasoning, tuple(calls) or UNSET, tool_call_id)

    def _marked_values(self, value: Any, mark: str) -> Any:
        """As `_marked`, for every key and string in a JSON value."""
        if isinstance(value, str):
            return self._tokenizer.marked(well_formed(value), self._dialect.escaped_in_input, mark)
        if isinstance(value, dict):
            return dict(self._marked_values([list(item) for item in value.items()], mark))
        if isinstance(value, list):
            return [self._marked_values(item, mark) for item in value]
        return value

    def _checked(self, tokens: list[int]) -> list[int]:
        """With one BOS where the model wants it. Refuses a prompt that is empty or too long."""
        bos = self._tokenizer.bos
        if self._tokenizer.wants_bos and tokens[:1] != [bos]:
            tokens.insert(0, bos)
        while tokens[:2] == [bos, bos]:
            del tokens[0]
        if not tokens:
            raise PromptError("The prompt is empty, and this model needs some text to continue.")
        return self.fitting(tokens)

    def _refuse_huge(self, text: str) -> None:
        """Tokenising megabytes is slow, so a text is refused if a sample shows it cannot fit."""
        if len(text) > 2 * SAMPLE_CHARACTERS:
            sampled = len(self._tokenizer.encode(text[:SAMPLE_CHARACTERS]))
            estimate = sampled * len(text) // SAMPLE_CHARACTERS
            if sampled > self.context or estimate > 8 * self.context:
                raise self._too_long(estimate, "about ")
        if len(text) > MAX_PROMPT_BYTES:
            raise PromptError(f"The prompt is over {format_bytes(MAX_PROMPT_BYTES)}. Shorten it.")

    def _too_long(self, tokens: int, about: str = "") -> InputError:
        return PromptTooLongError(
            f"The prompt has {about}{tokens} tokens, and the context holds {self.context}, reply "
            "included. Shorten the prompt, start a new chat or raise the context (--context).",
            tokens=tokens,
            context=self.context,
        )


def encode_mixed(
    tokenizer: ChatTokenizer, parts: Sequence[int | str], *, parse_special: bool
) -> list[int]:
    """Token ids and texts in any order, as llama-server takes them."""
    encode, tokens = tokenizer.encode_special if parse_special else tokenizer.encode, []
    for part in parts:
        if isinstance(part, str):
            tokens += encode(part)
        elif 0 <= part < tokenizer.size:
            tokens.append(part)
        else:
            raise PromptError(f"A prompt's token ids must be from 0 to {tokenizer.size - 1}.")
    return tokens


def _signs_for(request: Request, used: str) -> ImageSigns:
    has_images = any(message.images for message in request.messages)
    return ImageSigns(request.messages, _unused_character(used) if has_images else "")


def _unused_character(text: str) -> str:
    used = set(text)
    for code in chain(*MARKS):
        if chr(code) not in used:
            return chr(code)
    raise PromptError(
        "The prompt has every private and unassigned character of Unicode. Leave some out."
    )


def _input_text(request: Request) -> str:
    """All the text that goes into the template."""
    texts = [message.content + (message.reasoning_content or "") for message in request.messages]
    for message in request.messages:
        texts += [call.name + call.arguments for call in message.tool_calls or ()]
    values = filter(None, (request.tools, request.template_values))
    return "".join([*texts, *(msgspec.json.encode(value).decode() for value in values)])
