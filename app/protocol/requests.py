"""What the user asks for: which models, where they run, and what to generate."""

import math
import re
from collections.abc import Iterable
from operator import attrgetter
from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from .errors import InputError

Speculation = Literal["auto", "model", "lookup", "head", "off"]
KernelChoice = Literal["auto", "stock"]
Role = Literal["system", "user", "assistant"]

STOCK = "stock"  # llama.cpp's own kernels; ours go by their instruction set
MAX_DRAFT_TOKENS = 64
MAX_SEED = 2**63 - 1
MAX_THREADS = 512  # GGML_MAX_N_THREADS
MAX_RPC_SERVERS = 14  # llama.cpp schedules 16 backends, with the CPU and a GPU
MAX_CONTEXT = 2**24
MAX_PROMPT_BYTES = 16_000_000
DEFAULT_CONTEXT = 4096


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise InputError(message)


def well_formed(text: str) -> str:
    """Replaces lone surrogates, which clipboards and command lines let through."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def rpc_servers(typed: Iterable[str]) -> tuple[str, ...]:
    """llama.cpp's own flag takes a list with commas, so that works here too."""
    return tuple(" ".join(typed).replace(",", " ").split())


def split_address(address: str) -> tuple[str, int]:
    found = re.fullmatch(r"([A-Za-z0-9._-]+):([0-9]{1,5})", address)
    if not found or not 0 < int(found[2]) < 2**16:
        raise InputError(f"{address!r} is no address. Give HOST:PORT, such as 10.0.0.5:50052.")
    return found[1], int(found[2])


class Sampling(Struct, frozen=True, kw_only=True):
    temperature: float = 0.8
    top_k: int = 40
    top_p: float = 0.95
    min_p: float = 0.05
    repeat_penalty: float = 1.0
    seed: int | None = None

    def check(self) -> None:
        _require(0 <= self.temperature < math.inf, "Set the temperature to 0 (greedy) or more.")
        _require(0 <= self.top_k < 2**31, "Set top-k to a number of tokens, or 0 for all.")
        _require(0 <= self.top_p <= 1, "Set top-p between 0 and 1; 1 switches it off.")
        _require(0 <= self.min_p <= 1, "Set min-p between 0 and 1; 0 switches it off.")
        _require(0 < self.repeat_penalty < math.inf, "Set the repeat penalty above 0; 1 is off.")
        _require(0 <= (self.seed or 0) <= MAX_SEED, f"Choose a seed from 0 to {MAX_SEED}.")


class Options(Struct, frozen=True, kw_only=True):
    """How to generate. These can change from run to run without loading anything."""

    sampling: Sampling = Sampling()
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    raw: bool = False
    speculation: Speculation = "auto"
    draft_tokens: int | None = None  # None lets the controller choose
    exact: bool | None = None  # None: wherever that costs nothing

    def check(self) -> None:
        self.sampling.check()
        _require(
            self.max_tokens is None or 1 <= self.max_tokens < 2**63,
            "Set the token limit to 1 or more.",
        )
        _require(all(self.stop), "A stop string is empty. Give it some text or leave it out.")
        _require(
            0 <= (self.draft_tokens or 0) <= MAX_DRAFT_TOKENS,
            f"Set the draft length to auto or a number from 0 to {MAX_DRAFT_TOKENS}.",
        )


class Message(Struct, frozen=True):
    role: Role
    content: str


def messages_for(prompt: str, system: str, earlier: Iterable[Message] = ()) -> tuple[Message, ...]:
    opening = [Message("system", well_formed(system))] if system else []
    return (*opening, *earlier, Message("user", well_formed(prompt)))


class Request(Struct, frozen=True, kw_only=True, tag="generate"):
    messages: tuple[Message, ...]
    options: Options = Options()
    time_baseline: bool = False  # time a few passes of the target alone before generating
    reuse_cache: bool = True
    # Lookup may copy from earlier replies that had this set. It would flatter a repeated prompt.
    recall: bool | UnsetType = UNSET
    follows: int | None = None  # the session's run that this one continues
    baseline_for: int | None = None  # the session's run that this one repeats without drafts

    @property
    def prompt(self) -> str:
        return self.messages[-1].content if self.messages else ""


class Placement(Struct, frozen=True, kw_only=True):
    """How the models are loaded. None picks a default for this machine."""

    context: int | None = None
    threads: int | None = None
    draft_threads: int | None = None
    gpu_layers: int | None = None
    draft_gpu_layers: int | None = None
    rpc: tuple[str, ...] = ()  # servers for the target, as HOST:PORT
    kernels: KernelChoice = "auto"  # auto is ours, where they apply

    def check(self) -> None:
        _require(
            self.context is None or 2 <= self.context <= MAX_CONTEXT,
            f"Set the context to between 2 and {MAX_CONTEXT:,} tokens.",
        )
        for threads in (self.threads, self.draft_threads):
            _require(
                threads is None or 1 <= threads <= MAX_THREADS,
                f"Set the threads to between 1 and {MAX_THREADS}.",
            )
        for layers in (self.gpu_layers, self.draft_gpu_layers):
            _require(-1 <= (layers or 0) < 2**31, "Set GPU layers to 0 or more, or -1 for all.")
        _require(len(self.rpc) <= MAX_RPC_SERVERS, f"Name at most {MAX_RPC_SERVERS} RPC servers.")
        _require(len(set(self.rpc)) == len(self.rpc), "An RPC server is named twice. Remove one.")
        for address in self.rpc:
            split_address(address)


class Setup(Struct, frozen=True, kw_only=True, tag="load"):
    target: str
    draft: str | None = None
    placement: Placement = Placement()
    head: bool = True  # load the target's own head, if it has one

    def needs_reload_from(self, other: "Setup") -> bool:
        """Threads and the draft can change under a loaded target."""
        fixed = attrgetter("context", "gpu_layers", "rpc", "kernels")
        return (self.target, fixed(self.placement)) != (other.target, fixed(other.placement))


class Quantise(Struct, frozen=True, kw_only=True, tag="quantise"):
    source: str
    output: str
    quant: str
