"""Every setting of a run, declared once. The checks, the flags and the window's fields read this.

`Setting` stands in for msgspec.Meta, whose ranges bind decoding too: a stored file must open
whatever it holds.
"""

import re
import secrets
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

from msgspec import Struct
from msgspec.structs import asdict, fields, replace

from .drafters import CHOOSABLE, Speculation
from .errors import InputError

KernelChoice = Literal["auto", "stock"]
Reasoning = Literal["auto", "on", "off"]
CacheType = Literal["f16", "q8_0"]

STOCK = "stock"  # llama.cpp's own kernels; ours go by their instruction set
MAX_DRAFT_TOKENS = 64
MAX_THREADS = 512  # GGML_MAX_N_THREADS
MAX_RPC_SERVERS = 14  # llama.cpp schedules 16 backends, with the CPU and a GPU
MAX_CONTEXT = 2**24
DEFAULT_CONTEXT = 4096  # what memory estimates count, and the least that the engine chooses
MAX_PARALLEL = 32  # with the idle ones and their twins, a pass has a row for every sequence id
LARGEST = 1e30  # logits are float32, and must stay finite times or over this
INT32, INT64 = 2**31 - 1, 2**63 - 1


class Setting(NamedTuple):
    label: str
    help: str = ""
    least: float | None = None  # None for anything but a number
    most: float = LARGEST
    unset: str = ""  # what None means
    above_least: bool = False
    choices: tuple[tuple[str, object], ...] = ()  # with the window's words for them
    group: str = ""  # where it is not its struct's

    def problem(self, value: float | None) -> str | None:
        least, most = self.least, self.most
        if value is None or least is None:
            return None
        lowest = least + 1 / LARGEST if self.above_least else least
        if lowest <= value <= most:
            return None
        allowed = f"from {lowest} to {most:,}"
        if most == LARGEST and not value > least:
            allowed = f"above {least}" if self.above_least else f"from {least} up"
        return f"{self.label} is {value}. Give a number {allowed}. {self.help}".strip()


def rpc_servers(typed: Iterable[str]) -> tuple[str, ...]:
    """llama.cpp's own flag takes a list with commas, so that works here too."""
    return tuple(" ".join(typed).replace(",", " ").split())


def split_address(address: str) -> tuple[str, int]:
    found = re.fullmatch(r"([A-Za-z0-9._-]+):([0-9]{1,5})", address)
    if not found or not 0 < int(found[2]) < 2**16:
        raise InputError(f"{address!r} is no address. Give HOST:PORT, such as 10.0.0.5:50052.")
    return found[1], int(found[2])


_positive = partial(Setting, least=0, above_least=True)


class Sampling(Struct, frozen=True, kw_only=True):
    temperature: Annotated[
        float,
        Setting("Temperature", "Higher is more varied. 0 always takes the likeliest token.", 0),
    ] = 0.8
    top_k: Annotated[
        int, Setting("Top-k", "Picks among this many likeliest tokens. 0 is off.", 0, INT32)
    ] = 40
    top_p: Annotated[
        float,
        Setting("Top-p", "Picks among the likeliest, up to this total. 1 is off.", 0, 1),
    ] = 0.95
    min_p: Annotated[
        float,
        Setting("Min-p", "Drops tokens under this share of the likeliest. 0 is off.", 0, 1),
    ] = 0.05
    repeat_penalty: Annotated[
        float, _positive("Repeat penalty", "Higher makes recent tokens less likely. 1 is off.")
    ] = 1.0
    seed: Annotated[
        int | None,
        Setting(
            "Seed", "Fixes the random picks, so that a reply can be repeated.", 0, INT64, "random"
        ),
    ] = None


_speculation = partial(Setting, group="Speculation")
_DRAFTERS = (("All", "auto"), *((k.label, k.name) for k in CHOOSABLE.values()), ("Off", "off"))


class Options(Struct, frozen=True, kw_only=True):
    """How to generate. These can change from run to run without loading anything."""

    sampling: Sampling = Sampling()
    max_tokens: Annotated[
        int | None, Setting("Token limit", "The most tokens in a reply.", 1, INT64, "none")
    ] = None
    stop: Annotated[
        tuple[str, ...], Setting("Stop strings", "A reply ends before any of these.")
    ] = ()
    raw: Annotated[
        bool,
        Setting("Raw completion", "Continues your text with no chat template, for base models."),
    ] = False
    reasoning: Annotated[
        Reasoning,
        Setting(
            "Reasoning",
            "Whether the model reasons before it answers.",
            choices=(("Model's default", "auto"), ("On", "on"), ("Off", "off")),
        ),
    ] = "auto"
    speculation: Annotated[
        Speculation,
        _speculation("Drafters", "Which sources of guesses may run.", choices=_DRAFTERS),
    ] = "auto"
    draft_tokens: Annotated[
        int | None,
        _speculation(
            "Draft length",
            "How many guesses the target checks in a round.",
            0,
            MAX_DRAFT_TOKENS,
            "auto",
        ),
    ] = None
    exact: Annotated[
        bool | None,
        _speculation(
            "Same text as the target alone",
            "Guarantees the same text as the target alone. Without that, rounding can decide "
            "between two nearly tied tokens.",
            unset="if it costs no speed",
            choices=(("If it costs no speed", None), ("Always", True), ("Not needed", False)),
        ),
    ] = None

    def seeded(self, seed: int | None = None) -> "Options":
        """With its own seed if it has one, or else with `seed`, or else with a random one."""
        if self.sampling.seed is not None:
            return self
        seed = secrets.randbelow(2**31) if seed is None else seed
        return replace(self, sampling=replace(self.sampling, seed=seed))

    def check(self) -> None:
        _check_ranges(self.sampling, self)
        if not all(self.stop):
            raise InputError("A stop string is empty. Give it some text or leave it out.")


_context = partial(Setting, least=2, most=MAX_CONTEXT, unset="as much as fits")
_threads = partial(Setting, least=1, most=MAX_THREADS)
_layers = partial(Setting, least=-1, most=INT32, unset="as many as fit")


class Cache(NamedTuple):
    """How a KV cache is kept."""

    type: CacheType = "f16"
    window: bool = False  # sliding-window layers keep only their window


PLAIN_CACHE = Cache()


class Placement(Struct, frozen=True, kw_only=True):
    """How the models are loaded. None picks a default for this machine."""

    context: Annotated[
        int | None, _context("Context", "The most tokens of prompt and reply together.")
    ] = None
    threads: Annotated[
        int | None,
        _threads("Target threads", "CPU threads that run the target.", unset="performance cores"),
    ] = None
    draft_threads: Annotated[
        int | None,
        _threads("Draft threads", "CPU threads that run the draft model.", unset="as the target"),
    ] = None
    gpu_layers: Annotated[
        int | None,
        _layers("Target GPU layers", "How many of the target's layers run on the GPU. -1 is all."),
    ] = None
    cpu_experts: Annotated[
        int | None,
        Setting(
            "CPU expert layers",
            "How many of the target's layers leave their experts on the CPU, to save GPU memory.",
            0,
            INT32,
            "as few as needed",
        ),
    ] = None
    draft_gpu_layers: Annotated[
        int | None,
        _layers(
            "Draft GPU layers", "How many of the draft model's layers run on the GPU. -1 is all."
        ),
    ] = None
    rpc: Annotated[
        tuple[str, ...],
        Setting(
            "RPC servers",
            "Other machines that run some of the target's layers. For trusted networks only.",
        ),
    ] = ()
    kernels: Annotated[
        KernelChoice,
        Setting(
            "CPU kernels",
            "Guesses are checked faster on Draftscope's than on llama.cpp's stock ones.",
            choices=(("Draftscope's", "auto"), ("llama.cpp's", STOCK)),
        ),
    ] = "auto"
    cache_type: Annotated[
        CacheType,
        Setting(
            "KV cache",
            "The context's memory. At 8 bits it takes about half the room, and may change the "
            "text slightly.",
            choices=(("16-bit", "f16"), ("8-bit", "q8_0")),
        ),
    ] = "f16"
    window_cache: Annotated[
        bool,
        Setting(
            "Window-sized cache",
            "Saves memory in models with sliding-window layers. On llama.cpp's kernels, the same "
            "text as the target alone can then not be guaranteed.",
        ),
    ] = False
    prompt_cache_mb: Annotated[
        int,
        Setting(
            "Prompt cache limit, MB",
            "The most disk space for prompts that were read, so that a chat goes on at once after "
            "a restart. 0 keeps none.",
            0,
            INT32,
        ),
    ] = 8000

    @property
    def cache(self) -> Cache:
        return Cache(self.cache_type, self.window_cache)

    def check(self) -> None:
        _check_ranges(self)
        if len(self.rpc) > MAX_RPC_SERVERS:
            raise InputError(f"Name at most {MAX_RPC_SERVERS} RPC servers.")
        if len(set(self.rpc)) < len(self.rpc):
            raise InputError("An RPC server is named twice. Remove one.")
        for address in self.rpc:
            split_address(address)


class DeclaredField(NamedTuple):
    setting: Setting
    group: str
    type: Any
    default: Any


SETTINGS = {
    field.name: DeclaredField(setting, setting.group or group, kind, field.default)
    for struct, group in ((Options, "Reply"), (Sampling, "Sampling"), (Placement, "Hardware"))
    for field in fields(struct)
    if get_origin(field.type) is Annotated
    for kind, setting in [get_args(field.type)]
}


def flatten(options: Options, placement: Placement) -> dict[str, Any]:
    values = asdict(options) | asdict(options.sampling) | asdict(placement)
    return {name: values[name] for name in SETTINGS}


def assemble(values: Mapping[str, Any]) -> tuple[Options, Placement]:
    """The reverse of `flatten`. What is left out takes its default."""

    def of(struct: type[Struct]) -> dict[str, Any]:
        return {name: values[name] for name in struct.__struct_fields__ if name in values}

    return Options(sampling=Sampling(**of(Sampling)), **of(Options)), Placement(**of(Placement))


def _check_ranges(*structs: Struct) -> None:
    for name, value in (item for struct in structs for item in asdict(struct).items()):
        if name in SETTINGS and (problem := SETTINGS[name].setting.problem(value)):
            raise InputError(problem)
