"""Writes a conversation in the chat format of a draft that is of another family than its target."""

from itertools import takewhile

from msgspec import UNSET
from msgspec.structs import replace

from ..protocol.drafters import DraftPrompt
from ..protocol.markers import Markers
from ..protocol.requests import Message, Request
from ..protocol.settings import MAX_CONTEXT
from .prompt import PromptBuilder, RenderedPrompt
from .tokenizer import ChatTokenizer

# A draft that never learnt to reason gets these as plain text, and one example of the style.
# Measured: SmolLM2-135M then guesses 53% of SmolLM3-3B's reasoning, in place of 51%.
PLAIN_MARKERS = Markers("<think>", "</think>")
EXAMPLE_OF_REASONING = (
    Message("user", "Think aloud before each answer. How many days are there in three weeks?"),
    Message(
        "assistant",
        "<think>\nOkay, the user is asking how many days there are in three weeks. Let me think. "
        "First, I need to recall how long a week is. I know that it has seven days, so that would "
        "be 21. Wait, let me check that again. Yes, that's right. But maybe they mean working "
        "days? Hmm, they didn't say so. I should make sure to keep the answer simple.\n</think>\n"
        "Three weeks have 21 days.",
        reasoning_content="",
    ),
)


class DraftPromptBuilder:
    """A template without tools gets them as text, as a target's does."""

    def __init__(self, target: ChatTokenizer, draft: ChatTokenizer, template_source: str) -> None:
        self._target, self._draft = target, draft
        # No text is too long for it: a draft leaves out the middle of what it cannot hold.
        self._prompts = PromptBuilder(draft, template_source, MAX_CONTEXT)

    def build(self, request: Request, target_prompt: RenderedPrompt) -> DraftPrompt:
        target_markers, draft_markers = target_prompt.dialect.markers, self._prompts.markers
        will_reason = self._will_reason(request, target_prompt)
        messages = tuple(replace(message, images=UNSET) for message in request.messages)
        if will_reason and not draft_markers:
            system = tuple(takewhile(lambda message: message.role == "system", messages))
            messages = (*system, *EXAMPLE_OF_REASONING, *messages[len(system) :])
        options = replace(request.options, reasoning="on" if will_reason else "off")
        own = replace(request, messages=messages, options=options)
        prompt = self._prompts.build(replace(own, template_values=UNSET, built_prompt=UNSET))
        respellings = self._respellings(target_markers, draft_markers or PLAIN_MARKERS)
        if not will_reason:
            return DraftPrompt(prompt.tokens, len(target_prompt.tokens), respellings)
        # Either template may open the reasoning, so both prompts are cut before that.
        tokens = prompt.tokens[: _before_reasoning(prompt, self._draft)]
        return DraftPrompt(tokens, _before_reasoning(target_prompt, self._target), respellings)

    def _will_reason(self, request: Request, prompt: RenderedPrompt) -> bool:
        """Templates switch reasoning off by closing it in the generation prompt."""
        markers = prompt.dialect.markers
        if not markers or request.has_assistant_prefill:
            return False
        ending = b"".join(map(self._target.spelling, prompt.tokens[prompt.turn_start :]))
        return markers.close.encode() not in ending

    def _respellings(self, target: Markers | None, draft: Markers) -> dict[int, bytes]:
        """Any other control token of the target's becomes a line break."""
        respellings = dict.fromkeys(self._target.controls.values(), b"\n")
        pairs = {target.open: draft.open, target.close: draft.close} if target else {}
        for marker, draft_marker in pairs.items():
            if len(tokens := self._target.encode_continuation(marker)) == 1:
                respellings[tokens[0]] = draft_marker.encode()
        return respellings


def _before_reasoning(prompt: RenderedPrompt, tokenizer: ChatTokenizer) -> int:
    """How many tokens come before a marker in the generation prompt; all, if it has none."""
    markers = prompt.dialect.markers
    if markers and (opening := tokenizer.encode_continuation(markers.open)):
        for at in range(prompt.turn_start, len(prompt.tokens)):
            if prompt.tokens[at : at + len(opening)] == opening:
                return at
    return len(prompt.tokens)
