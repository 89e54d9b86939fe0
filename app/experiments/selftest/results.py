"""What a self-test found. This is also its JSON, which holds no name, path or address."""

from collections.abc import Iterator

from msgspec import Struct

from ...protocol.events import Build, Hardware

# Of the logits' own spread. Rounding gives about 0.03 between our kernels and stock. A rollback
# that leaves a guess in the cache gives more than this.
LARGEST_ERROR = 0.1


class LogitsCheck(Struct, kw_only=True):
    """Two layers of a model's shape, after a prompt, batches of several sizes and a rollback."""

    shape: str
    error: float | None  # from stock's on the CPU, by `logits_error`; None for NaN
    exact_sizes: list[int]  # the sizes of pass that give the logits of single tokens
    batch_invariant: bool  # every size does, and a prompt's too


class LoopTiming(Struct, kw_only=True):
    """The whole loop, with a draft that is wrong at known tokens."""

    plain_tokens_per_second: float
    tokens_per_second: float
    checked_guesses: int
    accepted_guesses: int
    is_right: bool  # both texts are the known one, and just the right guesses were accepted


class ModelTiming(Struct, kw_only=True):
    shape: str
    pass_ms: dict[int, float]  # by size, in the steady state
    settling_ms: list[float]  # what the first passes after a change of size take beyond that
    prompt_tokens: int
    prompt_tokens_per_second: float
    loop: LoopTiming | None = None


class DeviceResult(Struct, kw_only=True):
    name: str
    description: str
    kernels: str = ""  # on the CPU: the instruction set of ours, or "stock"
    memory_bytes: int = 0  # of a GPU
    logits: list[LogitsCheck] = []
    timings: list[ModelTiming] = []

    @property
    def label(self) -> str:
        return f"{self.name}, {self.kernels}" if self.kernels else self.name

    def problems(self) -> Iterator[str]:
        for check in self.logits:
            where = f"{self.label}: on the shape of {check.shape},"
            if check.error is None:
                yield f"{where} some logits are not numbers."
            elif check.error > LARGEST_ERROR:
                yield f"{where} the logits differ from the CPU's by {check.error:.0%}."
            if self.kernels not in ("", "stock") and not check.batch_invariant:
                yield f"{where} the logits depend on the batch, which on our kernels they must not."
        for timing in self.timings:
            if timing.loop and not timing.loop.is_right:
                yield f"{self.label}: the loop wrote a wrong token or misjudged a guess."


class ThreadTiming(Struct, kw_only=True):
    threads: int
    pass_ms: dict[str, dict[int, float]]  # by kernels, and then by size


class SelfTest(Struct, kw_only=True):
    version: int = 1
    ok: bool = False
    problems: list[str] = []
    notes: list[str] = []  # what was left out, and is no fault
    seconds: float = 0.0
    build: Build
    hardware: Hardware
    system_version: str
    python: str
    default_threads: int
    devices: list[DeviceResult] = []
    threads: list[ThreadTiming] = []
