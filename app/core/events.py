"""What the engine reports. The pipe, the journal and the JSON export share these shapes."""

from typing import Literal

from msgspec import Struct

from .requests import Request

Origin = Literal["accepted", "corrected", "bonus", "plain"]
FinishReason = Literal["end", "length", "stop", "context", "cancelled", "error"]
DraftEnd = Literal["off", "first", "fixed", "limit", "no_guess", "not_worth_it"]
GuessOutcome = Literal["accepted", "rejected", "unchecked"]


class Candidate(Struct, frozen=True, array_like=True):
    """[id, label, probability]: one of a model's likeliest tokens at a position."""

    id: int
    label: str
    probability: float


class Token(Struct, kw_only=True):
    """One token of the reply."""

    id: int
    text: str
    origin: Origin
    round: int
    label: str = ""  # its own bytes, made readable; `text` is empty for part of a character
    probability: float = 0.0
    top: list[Candidate] = []


class Guess(Struct, frozen=True, kw_only=True):
    """One drafted token, whether it was kept or not."""

    id: int
    label: str
    drafter: str
    outcome: GuessOutcome
    draft_probability: float
    target_probability: float | None  # None where the target never reached it
    expected_acceptance: float
    top: list[Candidate] = []


class Round(Struct, frozen=True, kw_only=True):
    """One pass of the target, with the draft that it checked."""

    drafted: list[int]
    accepted: int
    draft_ms: float
    verify_ms: float
    end_ms: float  # since the first round ended
    draft_end: DraftEnd
    guesses: list[Guess] = []

    @property
    def rejected(self) -> Guess | None:
        return next((guess for guess in self.guesses if guess.outcome == "rejected"), None)


class ModelInfo(Struct, frozen=True, kw_only=True):
    file: str  # the name alone, since exports get shared
    architecture: str
    quantisation: str
    parameters: int
    size_bytes: int
    layers: int
    context: int
    threads: int
    gpu_layers: int


class Build(Struct, frozen=True, kw_only=True):
    draftscope: str
    llama_cpp_python: str
    features: str
    gpu_offload: bool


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


class RunStarted(Struct, frozen=True, kw_only=True, tag="run_started"):
    started_at: str
    request: Request  # with the seed that was used
    engine: Loaded
    rendered_prompt: str
    prompt_tokens: list[int]
    exact: bool = False
    notices: list[str] = []


class PromptRead(Struct, frozen=True, kw_only=True, tag="prompt_read"):
    cached_tokens: int
    target_ms: float
    draft_ms: float
    baseline_pass_ms: list[float] = []


class RoundFinished(Struct, frozen=True, tag="round"):
    """`tokens` are those whose text is now certain: a possible stop string holds some back."""

    round: Round
    tokens: list[Token]


class RunFinished(Struct, frozen=True, tag="run_finished"):
    reason: FinishReason
    tokens: list[Token] = []
    error: str | None = None


class Progress(Struct, frozen=True, tag="progress"):
    stage: str
    done: float = 0
    total: float = 0  # 0 where the end is unknown
    unit: Literal["bytes", "tokens", ""] = ""


RunEvent = RunStarted | PromptRead | RoundFinished | RunFinished
