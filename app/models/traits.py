"""What a model can do, in a word each, as its header and its chat template tell it."""

from typing import NamedTuple

from ..gguf.profile import Profile
from ..protocol.drafters import DRAFTERS
from ..system.units import format_bytes, format_parameters


class Trait(NamedTuple):
    name: str
    meaning: str


VISION = Trait("Vision", "It can see images, through its projector (mmproj).")
NO_PROJECTOR = Trait(
    "No projector", "Its family can see images, but that needs an mmproj file, which it lacks."
)
REASONING = Trait("Reasoning", "It can think before it answers, going by its chat template.")
TOOLS = Trait("Tools", "Its chat template has tool calls, which agents and other programs use.")
EXPERTS = Trait("Experts", "A mixture of experts, and so quick for its size.")
HEAD = Trait(
    "Head",
    "Its file includes a head: a small extra part that guesses the next tokens, so it speeds "
    "itself up without a draft model.",
)
BASE = Trait(
    "No chat template", "It is probably a base model, which continues a text and chats badly."
)


def traits_of(model: Profile) -> list[Trait]:
    if model.head_of:
        kind = DRAFTERS[model.drafter].file_kind
        return [HEAD._replace(meaning=f"{kind}: it guesses for one model, and cannot chat alone.")]
    traits = []
    if model.can_see:
        weights, memory = map(format_bytes, (model.projector_bytes, model.vision_bytes))
        traits.append(_adding(VISION, f"That is {weights}, and takes up to {memory} of memory."))
    if model.has_reasoning_switch:
        traits.append(_adding(REASONING, "You can switch that off."))
    elif model.reasons:
        traits.append(REASONING)
    if model.calls_tools:
        traits.append(TOOLS)
    if model.is_mixture:
        used, whole = map(format_parameters, (model.active_parameters, model.parameters))
        experts = f"{model.experts_used} of its {model.experts} experts"
        traits.append(_adding(EXPERTS, f"A token uses {experts}, or {used} of {whole} parameters."))
    if model.has_head:
        traits.append(HEAD)
    if not model.has_chat_template:
        traits.append(BASE)
    return traits


def _adding(trait: Trait, sentence: str) -> Trait:
    return Trait(trait.name, f"{trait.meaning} {sentence}")
