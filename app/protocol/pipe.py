"""The messages between a client and the engine's process, one JSON value to a line."""

from msgspec import Struct

from .events import Build, Device, Loaded, Progress, RunEvent
from .requests import AUTO_PROJECTOR, BuiltPrompt, Request, Setup
from .settings import KernelChoice, Sampling

ENGINE_FLAG = "--engine-process"


class Stop(Struct, frozen=True, tag=True):
    job_id: int


class Forget(Struct, frozen=True, tag=True):
    """Drops an owner's cached prompts, or with None everyone's. It gets no answer."""

    owner: str | None


class Load(Struct, frozen=True, tag=True):
    setup: Setup
    parallel: int = 1  # the most replies at once; only a process's first load sets it


class SaveCache(Struct, frozen=True, tag=True):
    """Writes to the disk whatever the prompt cache has not yet."""


class Done(Struct, frozen=True, tag=True):
    """Ends every job."""

    error: str | None = None
    kind: str = ""  # the error's class
    details: dict[str, int] = {}  # as DraftscopeError.details


class Quantise(Struct, frozen=True, tag="quantise"):
    source: bytes  # a path need not be UTF-8
    output: bytes
    quant: str


class DryRun(Struct, frozen=True, tag=True):
    """Asks whether llama.cpp would load a file, without reading its weights."""

    path: str


class BuildPrompt(Struct, frozen=True, tag=True):
    """Renders and tokenises a request's prompt. It needs only the target's vocabulary."""

    target: str
    request: Request
    context: int
    projector: str | None = AUTO_PROJECTOR  # it is loaded only to count images' tokens


class Tokenize(Struct, frozen=True, tag=True):
    """As llama-server's /tokenize. It needs only the target's vocabulary."""

    target: str
    content: tuple[int | str, ...]  # ids pass through
    add_special: bool = False
    parse_special: bool = True
    with_pieces: bool = False


class Tokenized(Struct, frozen=True, tag=True):
    tokens: list[int]
    pieces: list[bytes]


class Survey(Struct, frozen=True, tag=True):
    rpc: tuple[str, ...] = ()


class Surveyed(Struct, frozen=True, tag=True):
    build: Build
    devices: list[Device]
    gpu_backends: tuple[str, ...]  # those that were compiled in, with or without a device
    kernels_problem: str = ""  # why the stock ones run
    gpu_problem: str = ""  # why a build for GPUs has none to use
    spare_gpus: tuple[str, ...] = ()  # small integrated ones, which run only layers that are asked


class Serve(Struct, frozen=True, tag=True):
    address: str
    threads: int
    kernels: KernelChoice = "auto"


class TeacherForce(Struct, frozen=True, tag=True):
    """Asks the drafters about every position of a finished reply."""

    prompt_tokens: list[int]
    reply_tokens: list[int]
    sampling: Sampling
    drafters: list[str] = []  # none names all


class DrafterHits(Struct, frozen=True, tag=True):
    hits: dict[str, list[bool | None]]  # by drafter, for each token after the first
    guess_ms: dict[str, float]
    block: dict[str, int] = {}  # how many guesses that price buys, where it is more than one

    def agreement(self, drafter: str) -> float | None:
        hits = self.hits.get(drafter)
        return hits.count(True) / len(hits) if hits else None


class TimeThreads(Struct, frozen=True, tag=True):
    counts: list[int]
    budget_ms: float
    draft_only: bool = False


class ThreadTimings(Struct, frozen=True, tag=True):
    target_ms: dict[int, float]
    draft_ms: dict[int, float]


class TraceLogits(Struct, frozen=True, tag=True):
    """Runs a fixed text through passes of several sizes."""

    with_rollback: bool


class Traced(Struct, frozen=True, tag=True):
    logits: bytes  # rows of float32


class FindExactSizes(Struct, frozen=True, tag=True):
    """Probes the target as an exact run would."""


class ExactSizes(Struct, frozen=True, tag=True):
    sizes: list[int]
    batch_invariant: bool


class TimePasses(Struct, frozen=True, tag=True):
    sizes: tuple[int, ...]
    budget_ms: float
    prompt_tokens: int = 0
    threads: int | None = None


class PassTimes(Struct, frozen=True, tag=True):
    pass_ms: dict[int, float]  # in the steady state
    settling_ms: list[float]  # what the first passes after a change of size take beyond that
    prompt_tokens: int
    prompt_ms: float


SelfTestJob = TraceLogits | FindExactSizes | TimePasses
SelfTestResult = Traced | ExactSizes | PassTimes
VocabularyJob = BuildPrompt | Tokenize
LoadedJob = Load | Request | SaveCache | TeacherForce | TimeThreads | SelfTestJob
EngineJob = LoadedJob | VocabularyJob | Quantise | DryRun | Survey | Serve
Result = Surveyed | DrafterHits | ThreadTimings | BuiltPrompt | Tokenized | SelfTestResult
Report = Progress | Loaded | RunEvent | Result | Done


class Start(Struct, frozen=True, tag=True):
    job_id: int
    job: EngineJob


Command = Start | Stop | Forget
Answer = tuple[int, Report]  # with its job's id
