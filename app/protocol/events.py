"""What the engine reports. The pipe, the journal and the JSON export share these shapes."""

from collections.abc import Callable
from operator import attrgetter
from typing import Annotated, Literal, NamedTuple

from msgspec import UNSET, Meta, Struct, UnsetType

from .markers import Markers
from .settings import STOCK, Cache, CacheType
from .stored_request import StoredRequest

Origin = Literal["accepted", "corrected", "bonus", "plain"]
FinishReason = Literal["end", "length", "stop", "context", "cancelled", "error"]
DraftEnd = Literal["off", "first", "fixed", "limit", "no_guess", "not_worth_it"]
DeviceKind = Literal["cpu", "gpu", "integrated", "remote"]
# Decoding enforces these, so no view meets an absurd number in a damaged session.
Ms = Annotated[float, Meta(ge=0, le=1e12)]
Share = Annotated[float, Meta(ge=0, le=1)]
Count = Annotated[int, Meta(ge=0, le=2**31)]
GuessOutcome = Literal["accepted", "rejected", "unchecked"]
LONGEST_FORECAST = 12  # a run records the cost of passes up to this draft length


# A long session holds a million of these. They form no cycles, so the collector can skip them.
class Candidate(Struct, frozen=True, array_like=True, gc=False):
    """[id, label, probability]: one of a model's likeliest tokens at a position."""

    id: int
    label: str
    probability: Share


class Logprob(Struct, frozen=True, array_like=True, gc=False):
    """[id, bytes, logprob]: over the whole vocabulary, before any constraint or sampling."""

    id: int
    spelling: bytes
    logprob: float


class Token(Struct, kw_only=True, gc=False):
    """One token of the reply."""

    id: int
    text: str
    origin: Origin
    round: int
    label: str = ""  # its own bytes, made readable; `text` is empty for part of a character
    probability: Share = 0.0
    top: tuple[Candidate, ...] = ()
    logprobs: tuple[Logprob, ...] | UnsetType = UNSET  # its own, then the likeliest tokens'


class Guess(Struct, frozen=True, kw_only=True, gc=False):
    """One drafted token, whether it was kept or not."""

    id: int
    label: str
    drafter: str
    outcome: GuessOutcome
    draft_probability: Share
    target_probability: Share | None  # None where the target never reached it
    expected_acceptance: Share
    top: tuple[Candidate, ...] = ()


class Round(Struct, frozen=True, kw_only=True, gc=False):
    """One pass of the target, with the draft that it checked."""

    drafted: tuple[int, ...]  # no list: the collector would walk one for each round
    accepted: Count
    draft_ms: Ms
    verify_ms: Ms
    end_ms: Ms  # since the first round ended
    draft_end: DraftEnd
    guesses: tuple[Guess, ...] = ()
    left_out: Share | None = None  # the expected acceptance of the first guess that was not sent
    offered: Count = 0  # positions that were reached and had a guess, sent or not
    agreed: Count = 0  # those at which the best guess was the target's token
    dropped: tuple[str, ...] | UnsetType = UNSET  # a sentence for each drafter that failed here
    shared_with: Count | UnsetType = UNSET  # replies that ran meanwhile, within its times

    @property
    def rejected(self) -> Guess | None:
        return next((guess for guess in self.guesses if guess.outcome == "rejected"), None)


class ModelId(NamedTuple):
    """Which model this is. Its file's name cannot say: Jan calls every file model.gguf."""

    file: str
    fingerprint: str = ""  # of the content; none for a file on the Hub, or in an older session

    @property
    def keys(self) -> list[str]:
        """What stored measurements may call it, best first. Older releases used the name."""
        return [key for key in (self.fingerprint, self.file) if key not in ("", "model.gguf")]

    def matches(self, other: "ModelId") -> bool:
        if self.fingerprint and other.fingerprint:
            return self.fingerprint == other.fingerprint
        return self.file == other.file


class ModelInfo(Struct, frozen=True, kw_only=True):
    file: str  # the name alone, since exports get shared
    architecture: str
    quantisation: str
    parameters: int
    size_bytes: int
    layers: int
    context: Count
    threads: int
    gpu_layers: int
    devices: tuple[str, ...] = ()  # where those layers are
    fingerprint: str | UnsetType = UNSET  # stays unset in a session without it, as Build.kernels
    cache_type: CacheType | UnsetType = UNSET  # these two stay unset at their defaults
    window_cache: bool | UnsetType = UNSET
    cpu_experts: Count | UnsetType = UNSET  # the first so many layers' are on the CPU; unset for 0
    mapped: bool | UnsetType = UNSET  # set if it was too large for memory, and stayed in its file

    @property
    def uses_gpu(self) -> bool:
        """One of this machine's."""
        return any(not device.startswith("RPC") for device in self.devices)

    @property
    def uses_cpu(self) -> bool:
        return self.gpu_layers <= self.layers or bool(self.cpu_experts)

    @property
    def cache(self) -> Cache:
        return Cache(self.cache_type or "f16", bool(self.window_cache))

    @property
    def id(self) -> ModelId:
        return ModelId(self.file, self.fingerprint or "")


class Build(Struct, frozen=True, kw_only=True):
    draftscope: str
    llama_cpp_python: str
    features: str
    gpu_offload: bool  # whether it found a GPU to use
    rpc: bool = False
    kernels: str | UnsetType = UNSET  # stays unset in a session without it, which exports unchanged

    @property
    def kernels_used(self) -> str:
        """The instruction set of ours, or "stock"."""
        return STOCK if self.kernels is UNSET else self.kernels


class Device(Struct, frozen=True):
    name: str
    description: str
    kind: DeviceKind
    free_bytes: int
    total_bytes: int

    @property
    def label(self) -> str:
        """Without a server's address, since exports get shared."""
        return self.name if self.kind == "remote" else f"{self.name} ({self.description})"


class Hardware(Struct, frozen=True, kw_only=True):
    system: str
    processor: str
    usable_cores: int
    memory_bytes: int


class Loaded(Struct, frozen=True, kw_only=True, tag="loaded"):
    """The models, build and machine behind a run."""

    target: ModelInfo
    draft: ModelInfo | None
    build: Build
    hardware: Hardware
    has_head: bool = False
    projector: str | UnsetType = UNSET  # its file's name, where the target can see

    @property
    def speeds_key(self) -> str:
        """What measured speeds are stored under. A GPU's go with stock's, on any CPU kernels."""
        return STOCK if self.target.uses_gpu else self.build.kernels_used

    def is_timed_like(self, other: "Loaded") -> bool:
        """Whether the target alone is as fast in both, so that one can be the other's baseline."""
        placed = attrgetter("threads", "gpu_layers", "cpu_experts", "mapped", "devices", "cache")
        built = attrgetter("build.kernels_used", "hardware.processor")
        alike = placed(self.target) == placed(other.target) and built(self) == built(other)
        return alike and self.target.id.matches(other.target.id)


class RunStarted(Struct, frozen=True, kw_only=True, tag="run_started"):
    started_at: str
    request: StoredRequest  # with the seed that was used
    engine: Loaded
    rendered_prompt: str
    prompt_tokens: list[int]
    exact: bool = False
    pass_ms: dict[int, Ms] = {}  # what a pass of the target cost, by its size
    guess_ms: dict[str, Ms] = {}  # what a guess cost, for each drafter that was allowed
    idle: list[str] = []  # those that the controller left out at the start, as too costly
    notices: list[str] = []
    markers: Markers | UnsetType = UNSET  # of its reasoning, where no common family has them
    call_syntax: str | UnsetType = UNSET  # a key of CALL_SYNTAXES, where it may call tools


class PromptRead(Struct, frozen=True, kw_only=True, tag="prompt_read"):
    cached_tokens: int
    target_ms: Ms
    draft_ms: Ms
    baseline_pass_ms: list[Ms] = []
    shared_with: Count | UnsetType = UNSET  # as a round's
    cached_characters: Count | UnsetType = UNSET  # of the rendered prompt; unset for none
    encoder_ms: Ms | UnsetType = UNSET  # of `target_ms`; unset where no image had to be encoded


class RoundFinished(Struct, frozen=True, tag="round"):
    """`tokens` are those whose text is now certain: a possible stop string holds some back."""

    round: Round
    tokens: list[Token]


class RunFinished(Struct, frozen=True, tag="run_finished"):
    reason: FinishReason
    tokens: list[Token] = []
    error: str | None = None
    baseline_pass_ms: list[Ms] | UnsetType = UNSET  # as PromptRead's, but after the reply
    stop_string: str | UnsetType = UNSET  # the one that ended the reply


class Progress(Struct, frozen=True, tag="progress"):
    stage: str
    done: float = 0
    total: float = 0  # 0 where the end is unknown
    unit: Literal["bytes", "tokens", ""] = ""


RunEvent = RunStarted | PromptRead | RoundFinished | RunFinished


Emit = Callable[[Progress | RunEvent], None]
