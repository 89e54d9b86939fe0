"""The few facts about a model that listing, sizing and ranking need."""

import hashlib
import re

from gguf.constants import LlamaFileType
from msgspec import Struct

from ..chat.families import COMMON_MARKERS, RARE_MARKERS
from ..protocol.settings import SETTINGS
from .cache_size import cache_size, state_bytes
from .header import Header
from .kinds import (
    EXPOSES_LAYER_INPUTS,
    feature_layers,
    has_head,
    head_drafter,
    is_head,
    target_signature,
)

FILE_TYPES = {int(kind): kind.name.partition("_")[2] for kind in LlamaFileType}
FILE_TYPES |= {39: "NVFP4", 40: "Q1_0", 41: "Q2_0", 42: "F8_E4M3"}  # newer than the gguf package
REASONING_SWITCH = re.compile(r"enable_thinking|\b(if|and|not) thinking\b")
# Such as <think>, <seed:think> or [THINK]. Jinja's own message["thinking"] has quotes.
THINKING_TAG = re.compile(r"[<\[][\w|:]{0,20}think[\w|:{}]{0,20}[>\]]", re.IGNORECASE)
USES_TOOLS = re.compile(r"\b(if|for \w+ in) \w{0,20}tools\b|\btools is\b|tool_calls")
TILE_TOKEN = b"<fake_token_around_image>"  # SmolVLM has it, and SmolLM2, its base, does not
SEEING_ARCHITECTURES = {
    "gemma3n", "gemma4", "llama4", "qwen2vl", "qwen3vl", "qwen3vlmoe", "qwen35", "qwen35moe",
}  # fmt: skip
GEMMA_3_4B_WIDTH = 2560
SAMPLING_KEYS = {"temperature": "temp", "repeat_penalty": "penalty_repeat"}
SAMPLING_KEYS |= {name: name for name in ("top_k", "top_p", "min_p")}


class Profile(Struct, frozen=True, kw_only=True):
    architecture: str
    family: str
    parameters: int
    active_parameters: int  # fewer than all in a mixture of experts
    quantisation: str
    size_bytes: int
    context: int
    cache_bytes_per_token: int
    width: int
    vocabulary_size: int
    vocabulary_digest: str
    state_bytes: int = 0
    has_head: bool = False
    head_of: tuple[str, int, int] | None = None  # in a head's file, its `target_signature`
    drafter: str = ""  # in a head's file, the name of the drafter that runs it
    feature_layers: tuple[int, ...] = ()
    layers: int = 0  # without those of a built-in head
    window: int = 0
    window_bytes_per_token: int = 0  # the sliding-window layers' share of the cache
    cache_quantises: bool = True
    sampling: dict[str, int | float] = {}  # the publisher's defaults
    has_reasoning_switch: bool = False
    has_chat_template: bool = True
    reasons: bool = False  # these two go by its chat template
    calls_tools: bool = False
    experts: int = 1  # in a layer
    experts_used: int = 1  # by a token
    expert_width: int = 0  # of an expert's hidden layer
    expert_parameters: int = 0  # of them all
    name: str = ""  # general.name
    deepstack_layers: int = 0  # that read rows of their own from Qwen3-VL's projector
    has_tile_tokens: bool = False
    # A header cannot tell these two, so they are 0 until a projector has been added.
    projector_bytes: int = 0  # of its file
    vision_bytes: int = 0  # the memory that it takes, with its scratch

    @property
    def can_see(self) -> bool:
        return self.projector_bytes > 0

    @property
    def stored_bytes(self) -> int:
        """What it takes on a disk, or to download."""
        return self.size_bytes + self.projector_bytes

    @property
    def is_made_to_see(self) -> bool:
        """Whether its family was released with a projector. Gemma 3 has none below 4B."""
        is_large_gemma = self.architecture == "gemma3" and self.width >= GEMMA_3_4B_WIDTH
        return self.architecture in SEEING_ARCHITECTURES or self.has_tile_tokens or is_large_gemma

    @property
    def is_mixture(self) -> bool:
        return self.active_parameters < self.parameters

    @property
    def routed_share(self) -> float:
        """Of the parameters that a token reads, the share that is in its experts."""
        used_parameters = self.expert_parameters * self.experts_used / self.experts
        return used_parameters / max(1, self.active_parameters)

    @property
    def active_bytes(self) -> float:
        """The bytes of weights that one token's pass reads, which set how long it takes."""
        return self.size_bytes * self.active_parameters / max(1, self.parameters)

    def is_head_of(self, target: "Profile") -> bool:
        """Compares shapes only, so a head also matches its target's fine-tunes."""
        architecture = target.architecture
        if self.feature_layers:
            layers = target.layers
            if self.drafter == "eagle3" or architecture == "mimo2":
                layers += 1  # these may also read the last layer's output
            if architecture not in EXPOSES_LAYER_INPUTS or max(self.feature_layers) >= layers:
                return False
            architecture = ""
        signature = architecture, target.width, target.vocabulary_size
        return self.head_of == signature and not target.head_of

    @classmethod
    def of(cls, header: Header, size_bytes: int) -> "Profile":
        parameters = sum(tensor.elements for tensor in header.tensors)
        in_experts = sum(tensor.elements for tensor in header.tensors if "_exps." in tensor.name)
        experts = max(1, header.own("expert_count"))
        used = max(1, min(experts, header.own("expert_used_count") or experts))
        tokens = header.strings("tokenizer.ggml.tokens")
        vocabulary = b"\0".join([header.text("tokenizer.ggml.model").encode(), *tokens])
        cache, template = cache_size(header), header.text("tokenizer.chat_template")
        return cls(
            architecture=header.architecture,
            family=header.text("general.basename") or header.architecture,
            parameters=parameters,
            active_parameters=parameters - in_experts * (experts - used) // experts,
            quantisation=FILE_TYPES.get(header.number("general.file_type", -1)) or "unknown",
            size_bytes=size_bytes,
            context=header.own("context_length"),
            cache_bytes_per_token=cache.all_layers,
            width=header.own("embedding_length"),
            vocabulary_size=len(tokens),
            vocabulary_digest=hashlib.sha256(vocabulary).hexdigest()[:16],
            state_bytes=state_bytes(header),
            has_head=has_head(header),
            head_of=target_signature(header) if is_head(header) else None,
            drafter=head_drafter(header),
            feature_layers=feature_layers(header),
            layers=header.own("block_count") - header.own("nextn_predict_layers"),
            window=header.own("attention.sliding_window") if cache.window_layers else 0,
            window_bytes_per_token=cache.window_layers,
            cache_quantises=cache.can_quantise,
            sampling=_publishers_sampling(header),
            has_reasoning_switch=bool(REASONING_SWITCH.search(template)),
            has_chat_template=bool(template),
            reasons=template_reasons(template),
            calls_tools=template_calls_tools(template),
            experts=experts,
            experts_used=used,
            expert_width=_expert_width(header),
            expert_parameters=in_experts,
            name=header.text("general.name"),
            deepstack_layers=header.own("n_deepstack_layers"),
            has_tile_tokens=TILE_TOKEN in tokens,
        )


def template_reasons(template: str) -> bool:
    """It goes by the text, since a template is untrusted code that only the engine may run."""
    if REASONING_SWITCH.search(template) or THINKING_TAG.search(template):
        return True
    return any(markers.open in template for markers in (*COMMON_MARKERS, *RARE_MARKERS))


def template_calls_tools(template: str) -> bool:
    return bool(USES_TOOLS.search(template))


def _expert_width(header: Header) -> int:
    downs = (tensor for tensor in header.tensors if tensor.name.endswith("ffn_down_exps.weight"))
    return max((tensor.shape[0] for tensor in downs if tensor.shape), default=0)


def _publishers_sampling(header: Header) -> dict[str, float]:
    """The values of general.sampling.* that match one of our settings, and are in its range."""
    found = {}
    for name, key in SAMPLING_KEYS.items():
        setting, _, kind, _ = SETTINGS[name]
        value = header.values.get(f"general.sampling.{key}")
        if isinstance(value, int | float) and not setting.problem(value):
            found[name] = kind(round(value, 6))  # they are stored as F32
    return found
