"""Plain decoding and reading a prompt, against other servers. Contenders take turns. Linux only.

python -m tests.benchmarks.peers MODEL... [--peer NAME=COMMAND]... [--checkout NAME=FOLDER]...

A peer's command is llama-server, or a server that takes its flags, with any flags of its own. A
checkout is another of ours, with its kernels built. All stay loaded, so all must fit in memory.

Every contender gets the same token ids, new for each repeat, and is timed by the client's clock:
the prompt up to the first streamed token, and decoding from that to the last.
"""

import json
import random
import re
import shlex
import sys
import tempfile
import time
from argparse import ArgumentDefaultsHelpFormatter, ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median
from typing import NamedTuple

import httpx2
import llama_cpp
import psutil

from app.protocol.errors import DraftscopeError
from tests.benchmarks.concurrency import Figures, Results, column, measure, our_server
from tests.benchmarks.served import running_peer
from tests.support.running import ROOT

OURS = "ours"
LEAST_CONTEXT, SPARE_CONTEXT = 2048, 64
WARM_UP_PROMPT, WARM_UP_TOKENS = 64, 8
WORDS, WORD_BIAS = 256, 100


class Server(NamedTuple):
    http: httpx2.Client
    process: psutil.Process
    wait_until_idle: Callable[[], None] = lambda: None


class Loaded(NamedTuple):
    server: Server
    ready_seconds: float
    first_token_seconds: float  # from the start too, since a mapped file is read only once used


Start = Callable[[], AbstractContextManager[Server]]


class ReplyError(Exception):
    """A contender did not write the tokens that it was asked for."""


class Workload:
    """Prompts from Python's language reference, and replies of plain words.

    Random weights would write end tokens, and parts of characters, which a server holds back or
    refuses. So a bias confines replies to some words. They are sampled, since one repeated token
    would find its experts in the processor's cache.
    """

    def __init__(self, model: Path) -> None:
        vocabulary = llama_cpp.Llama(str(model), vocab_only=True, verbose=False)
        text = " ".join(" ".join(topics.values()).split())
        self._text = vocabulary.tokenize(text.encode(), add_bos=False)
        words = [
            token
            for token in dict.fromkeys(self._text)
            if re.fullmatch(rb" [a-z]{3,}", vocabulary.detokenize([token]))
        ]
        self._bias = [[token, WORD_BIAS] for token in words[:WORDS]]
        vocabulary.close()

    def body(self, prompt_tokens: int, reply_tokens: int, seed: int) -> dict[str, object]:
        start = random.Random(seed).randrange(len(self._text) - prompt_tokens)
        return {
            "prompt": self._text[start : start + prompt_tokens],
            "max_tokens": reply_tokens,
            "logit_bias": self._bias,
            "temperature": 1,
            "top_k": 40,
            "top_p": 1,
            "min_p": 0,
            "seed": seed,
            "cache_prompt": False,
            "stream": True,
        }


def token_times(http: httpx2.Client, body: dict[str, object]) -> list[float]:
    """When each token arrived, in seconds after the request was sent."""
    began, times = time.perf_counter(), []
    with http.stream("POST", "/v1/completions", json=body) as answer:
        for line in answer.raise_for_status().iter_lines():
            if line.startswith("data: {"):
                chunk = json.loads(line.removeprefix("data: "))
                if "error" in chunk:
                    raise ReplyError(chunk["error"])
                for choice in chunk["choices"]:
                    times += [time.perf_counter() - began] * len(choice["text"].split())
    if len(times) != body["max_tokens"]:
        raise ReplyError(f"it wrote {len(times)} words of {body['max_tokens']}")
    return times


@contextmanager
def start_checkout(model: Path, folder: Path, context: int, home: str) -> Iterator[Server]:
    flags = ("--context", context, "--speculation", "off")
    with our_server(
        Namespace(model=model), *flags, checkout=folder, home=home, waits=False
    ) as ours:
        yield Server(ours.http, psutil.Process(ours.process.pid), ours.wait_until_idle)


@contextmanager
def start_peer(model: Path, command: str, context: int) -> Iterator[Server]:
    program, *flags = shlex.split(command)
    with running_peer(Path(program), model, "-c", context, "-np", 1, *flags) as peer:
        yield Server(peer._client, psutil.Process(peer._process.pid))


def load(start: Start, warm_up: dict[str, object], running: ExitStack) -> Loaded:
    """Times a second start, so that the file is in the page cache and our probe has been run."""
    with start() as server:
        token_times(server.http, warm_up)
        server.wait_until_idle()
    began = time.perf_counter()
    server = running.enter_context(start())
    ready_seconds = time.perf_counter() - began
    first_token_seconds = ready_seconds + token_times(server.http, warm_up)[0]
    server.wait_until_idle()
    return Loaded(server, ready_seconds, first_token_seconds)


def load_all(
    model: Path, workload: Workload, options: Namespace, running: ExitStack
) -> dict[str, Loaded]:
    """Leaves out any other contender that cannot run the model."""
    context = max(LEAST_CONTEXT, options.prompt_tokens + options.tokens + SPARE_CONTEXT)
    starts: dict[str, Start] = {}
    for name, folder in [(OURS, ROOT), *options.checkout]:
        home = running.enter_context(tempfile.TemporaryDirectory())
        starts[name] = partial(start_checkout, model, Path(folder), context, home)
    for name, command in options.peer:
        starts[name] = partial(start_peer, model, command, context)
    loaded, warm_up = {}, workload.body(WARM_UP_PROMPT, WARM_UP_TOKENS, seed=0)
    for name, start in starts.items():
        # One copy in the page cache, and one that is packed.
        if psutil.virtual_memory().available < 2 * model.stat().st_size:
            sys.exit(f"There is no memory left for {name}. Compare fewer at a time.")
        try:
            loaded[name] = load(start, warm_up, running)
        except (DraftscopeError, ReplyError, httpx2.HTTPError) as error:
            if name == OURS:
                raise
            print(f"{name} is left out: {error}", flush=True)
    return loaded


def trial(server: Server, workload: Workload, options: Namespace, repeat: int) -> Figures:
    body = workload.body(options.prompt_tokens, options.tokens, seed=repeat + 1)
    times = token_times(server.http, body)
    server.wait_until_idle()
    return {
        "decoding, tokens/s": (len(times) - 1) / (times[-1] - times[0]),
        "prompt, tokens/s": options.prompt_tokens / times[0],
    }


def peak_megabytes(process: psutil.Process) -> float:
    """The sum of its own and its children's peaks of resident memory, mapped files included."""
    family = (process, *process.children(recursive=True))
    statuses = (Path(f"/proc/{member.pid}/status").read_text() for member in family)
    return sum(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) for status in statuses) * 1024 / 1e6


def print_speed_ratios(results: Results) -> None:
    print("\nOurs over each, as the median and range of the repeats' ratios:")
    for name in [name for name in results if name != OURS]:
        cells = []
        for label in results[OURS][0]:
            pairs = zip(column(results[OURS], label), column(results[name], label), strict=True)
            ratios = [ours / theirs for ours, theirs in pairs]
            spread = f"{min(ratios):.2f}–{max(ratios):.2f}"
            cells.append(f"{label.partition(',')[0]} {median(ratios):.2f} ({spread})")
        print(f"{name:20}", *cells, sep="   ")


def print_loading(contenders: dict[str, Loaded]) -> None:
    print(f"\n{'':20}{'ready, s':>12}{'first token, s':>18}{'peak memory, MB':>18}")
    for name, (server, ready_seconds, first_token_seconds) in contenders.items():
        memory = peak_megabytes(server.process)
        print(f"{name:20}{ready_seconds:12.2f}{first_token_seconds:18.2f}{memory:18,.0f}")


def compare(model: Path, options: Namespace) -> None:
    print(f"\n{model.name}: {options.prompt_tokens} tokens of prompt, {options.tokens} of reply")
    workload = Workload(model)
    with ExitStack() as running:
        contenders = load_all(model, workload, options, running)
        trials = {
            name: partial(trial, loaded.server, workload, options)
            for name, loaded in contenders.items()
        }
        print_speed_ratios(measure(trials, options.repeats))
        print_loading(contenders)


def named(argument: str) -> tuple[str, str]:
    name, value = argument.split("=", 1)
    return name, value


def main() -> None:
    parser = ArgumentParser(
        description=__doc__.splitlines()[0], formatter_class=ArgumentDefaultsHelpFormatter
    )
    option = parser.add_argument
    option("models", type=Path, nargs="+")
    option("--peer", type=named, action="append", default=[], metavar="NAME=COMMAND")
    option("--checkout", type=named, action="append", default=[], metavar="NAME=FOLDER")
    option("--prompt-tokens", type=int, default=650, help="of each prompt")
    option("--tokens", type=int, default=64, help="of each reply; at least 2")
    option("--repeats", type=int, default=5, help="of each contender's request")
    options = parser.parse_args()
    if options.tokens < 2:
        parser.error("decoding is timed from the first token, so --tokens must be at least 2")
    for model in options.models:
        compare(model, options)


if __name__ == "__main__":
    main()
