"""The server's speed through HTTP, on the starter pair. Contenders take turns.

python -m tests.benchmarks.served overhead
python -m tests.benchmarks.served sampling
python -m tests.benchmarks.served routes TARGET [SERVE'S OPTIONS]
python -m tests.benchmarks.served prediction|schema LLAMA_SERVER [PEER'S SETTING]...
"""

import bisect
import colorsys
import fnmatch
import json
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import gguf
import httpx2
import jsonschema
import numpy as np

from app.experiments.bench.peer import Peer
from app.experiments.configuration import LOOKUP_FLAGS
from app.experiments.intervals import mean_ratio
from app.experiments.prompts import workload_prompts
from app.models.starter import DRAFT, TARGET
from app.system.machine import usable_cores
from app.system.progress import Monitor
from tests.support import tiny
from tests.support.running import COMMAND, draftscope
from tests.support.serving import serving

PAIR = ("--target", TARGET.path, "--draft", DRAFT.path)
LOGITS, LINES = 152_000, 100
NO_CUT = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0}
WITH_DRAFT = ["-md", DRAFT.path, "--spec-type"]
PEER_SETTINGS = {
    "plain": [],
    "draft": [*WITH_DRAFT, "draft-simple"],
    "draft+ngram": [*WITH_DRAFT, "draft-simple,ngram-simple", *LOOKUP_FLAGS],
    "ngram": ["--spec-type", "ngram-simple"],
    "ngram-4-31": ["--spec-type", "ngram-simple", *LOOKUP_FLAGS[:-1], "31"],
    "ngram-mod": ["--spec-type", "ngram-mod"],
}
TEXT_OF = {  # a streamed event's text, by route
    "/v1/chat/completions": lambda event: event["choices"][0]["delta"].get("content"),
    "/v1/messages": lambda event: event.get("delta", {}).get("text"),
    "/v1/responses": lambda event: event.get("delta"),
    "/completion": lambda event: event["content"],
}
EDITS = {
    bisect: "Rename the variable mid to middle",
    colorsys: "Rename the constant ONE_THIRD to THIRD",
    fnmatch: "Rename the function _compile_pattern to _matcher",
}
TEXT, WHOLE = {"type": "string", "maxLength": 60}, {"type": "integer"}
RECORDS = {
    "planets": {"name": TEXT, "number_of_moons": WHOLE, "has_rings": {"type": "boolean"}},
    "novels": {"title": TEXT, "author": TEXT, "year_published": WHOLE},
    "employees": {"full_name": TEXT, "email_address": TEXT, "team": {"enum": ["sales", "design"]}},
    "cities": {"name": TEXT, "country": TEXT, "population": WHOLE},
    "bug reports": {"summary": TEXT, "severity": {"enum": ["low", "high"]}, "line_number": WHOLE},
    "recipes": {"name": TEXT, "main_ingredient": TEXT, "cooking_minutes": WHOLE},
}


class Timed(NamedTuple):
    text: str
    tokens: int
    seconds: float  # the whole request
    speed: float  # tokens after the first, a second, as the client sees them
    first_token_seconds: float = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    reasoning: str = ""


def timed(http, prompt, on_first_token=lambda: None, **fields):
    """Streams one chat request. `prompt` is the user's text, or a list of messages."""
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    body = {"messages": messages, "temperature": 0, "stream": True}
    body |= {"cache_prompt": False, "stream_options": {"include_usage": True}} | fields
    began, first, text, reasoning = time.perf_counter(), None, "", ""
    with http.stream("POST", "/v1/chat/completions", json=body) as answer:
        for line in answer.raise_for_status().iter_lines():
            if not line.startswith("data: {"):
                continue
            chunk = json.loads(line.removeprefix("data: "))
            assert "error" not in chunk, chunk
            delta = chunk["choices"][0]["delta"] if chunk["choices"] else {}
            if first is None and (delta.get("content") or delta.get("reasoning_content")):
                first = time.perf_counter()
                on_first_token()
            text += delta.get("content") or ""
            reasoning += delta.get("reasoning_content") or ""
    ended, usage = time.perf_counter(), chunk["usage"]
    tokens = usage["completion_tokens"]
    return Timed(
        text=text,
        tokens=tokens,
        seconds=ended - began,
        speed=(tokens - 1) / (ended - first) if first else 0,
        first_token_seconds=(first or ended) - began,
        prompt_tokens=usage["prompt_tokens"],
        cached_tokens=usage["prompt_tokens_details"]["cached_tokens"],
        reasoning=reasoning,
    )


@contextmanager
def running_peer(program: Path, model: Path, *flags: object) -> Iterator[Peer]:
    """With our thread count, and without its prompt cache in RAM."""
    common = ("-m", model, "-t", usable_cores(), "-fa", "on", "--cache-ram", 0)
    with closing(Peer(program, [*map(str, (*common, *flags))])) as peer:
        peer.wait_until_ready(Monitor())
        yield peer


@contextmanager
def llama_server(program: Path, model: Path, *flags: object) -> Iterator[httpx2.Client]:
    with running_peer(program, model, *flags) as peer:
        yield peer._client


def in_turns(contenders, turn):
    """Calls each contender once. The order rotates with `turn`, so that drift favours none."""
    names = [*contenders][turn % len(contenders) :] + [*contenders][: turn % len(contenders)]
    return {name: contenders[name]() for name in names}


def generated(command, prompt, max_tokens, *options):
    """Runs `draftscope generate`, and returns its text and the speed that it logs."""
    with tempfile.TemporaryDirectory() as folder:
        flags = (
            "--temperature",
            0,
            "--max-tokens",
            max_tokens,
            "--log",
            (log := Path(folder, "log")),
        )
        draftscope("generate", *PAIR, "--prompt", prompt, *flags, *options, program=command)
        [run] = json.loads(log.read_bytes())["runs"]
    return Timed(run["answer"], 0, 0, run["stats"]["tokens_per_second"])


def overhead():
    ratios = []
    with serving(*PAIR) as server:
        server.wait_until_idle()
        for turn, prompt in enumerate(workload_prompts("mixed")):
            ways = {
                "http": partial(timed, server.http, prompt.text, max_tokens=96),
                "generate": partial(generated, COMMAND, prompt.text, 96),
            }
            found = in_turns(ways, turn)
            assert found["http"].text == found["generate"].text
            ratios.append(found["http"].speed / found["generate"].speed)
    print(f"Through HTTP, over generate: {mean_ratio(ratios)}, on {len(ratios)} prompts")


def streamed(http, route, body):
    """The reply's text, and its characters a second from its first text to the stream's end."""
    first, text = None, ""
    with http.stream("POST", route, json=body | {"stream": True}) as answer:
        for line in answer.raise_for_status().iter_lines():
            if line.startswith("data: {"):
                event = json.loads(line.removeprefix("data: "))
                text += TEXT_OF[route](event) or ""
                first = first or (text and time.perf_counter())
    return text, len(text) / (time.perf_counter() - first)


def routes(target, *options):
    """The texts are equal, so the ratio of characters a second is that of tokens."""
    ratios, chat = {route: [] for route in TEXT_OF}, "/v1/chat/completions"
    with serving("--target", target, "--temperature", 0, "--max-tokens", 96, *options) as server:
        server.wait_until_idle()
        for turn, prompt in enumerate(workload_prompts("mixed") * 2):
            body = {"messages": [{"role": "user", "content": prompt.text}], "cache_prompt": False}
            body |= server.http.post("/apply-template", json=body).json()
            bodies = dict.fromkeys(TEXT_OF, body)
            bodies["/v1/responses"] = {"input": prompt.text, "cache_prompt": False}
            ways = {route: partial(streamed, server.http, route, bodies[route]) for route in bodies}
            found = in_turns(ways, turn)
            assert len({text for text, _ in found.values()}) == 1
            for route, (_, speed) in found.items():
                ratios[route].append(speed / found[chat][1])
    for route in ratios.keys() - {chat}:
        print(f"{route}, over the chat route: {mean_ratio(ratios[route])}")


def widened(source, output):
    """Copies a model with its vocabulary padded to LOGITS tokens.

    The new tokens get a rare token's embedding. That is tied to the output, so they stay unlikely.
    """
    reader, writer = gguf.GGUFReader(source), gguf.GGUFWriter(output, "llama")
    values = {key: field for key, field in reader.fields.items() if not key.startswith("GGUF.")}
    tokens = values["tokenizer.ggml.tokens"].contents()
    more = LOGITS - len(tokens)
    changed = {
        "tokenizer.ggml.tokens": tokens + [f"<unused{number}>" for number in range(more)],
        "tokenizer.ggml.token_type": values["tokenizer.ggml.token_type"].contents() + [5] * more,
        "llama.vocab_size": LOGITS,
    }
    for key in values.keys() - {"general.architecture"}:
        writer.add_key_value(key, changed.get(key) or values[key].contents(), *values[key].types)
    for tensor in reader.tensors:
        data = tensor.data
        if tensor.name == "token_embd.weight":
            data = np.concatenate([data, data[[tokens.index("<jupyter_script>")] * more]])
        writer.add_tensor(tensor.name, data, raw_dtype=tensor.tensor_type)
    return tiny.finish(writer)


def sampling():
    with tempfile.TemporaryDirectory() as folder:
        target, draft = (
            widened(model.path, Path(folder, model.path.name)) for model in (TARGET, DRAFT)
        )
        for speculation, tokens in (("off", 24), ("auto", 64)):
            ratios = []
            flags = "--target", target, "--draft", draft, "--speculation", speculation
            with serving(*flags) as server:
                server.wait_until_idle()
                for turn, prompt in enumerate(workload_prompts("mixed")):
                    ask = partial(timed, server.http, prompt.text, max_tokens=tokens, seed=turn)
                    ways = {
                        "ours": partial(ask, temperature=0.8),
                        "no cut": partial(ask, **NO_CUT),
                    }
                    found = in_turns(ways, turn)
                    ratios.append(found["no cut"].speed / found["ours"].speed)
            print(f"Speculation {speculation}: no top-k, over our defaults: {mean_ratio(ratios)}")


def edits():
    for module, change in EDITS.items():
        lines = Path(module.__file__).read_text("utf-8").splitlines(keepends=True)
        code = "".join(lines[:LINES])
        prompt = f"```python\n{code}```\n\n{change}. Reply with the whole file, comments and all."
        # The file is cut at 100 lines, so a model may go on; the limit is about its length.
        limit = len(re.findall(r"\w+|\S|\n", code))
        yield prompt, {"max_tokens": limit}, {"prediction": {"type": "content", "content": code}}


def records():
    for name, properties in RECORDS.items():
        record = {"type": "object", "properties": properties, "required": [*properties]}
        schema = {"type": "array", "items": record, "minItems": 4, "maxItems": 4}
        wanted = {"type": "json_schema", "json_schema": {"name": "records", "schema": schema}}
        prompt = f"List four {name} as JSON, each with its {', '.join(properties)}."
        yield prompt, {"response_format": wanted, "max_tokens": 400}, {}


def against_the_peer(tasks, program, *settings):
    rows = []
    with ExitStack() as running:
        clients = {}
        for name in settings or PEER_SETTINGS:
            peer = llama_server(program, TARGET.path, "-c", 4096, "-np", 1, *PEER_SETTINGS[name])
            clients[name] = running.enter_context(peer)
        server = running.enter_context(serving(*PAIR))
        server.wait_until_idle()
        ours = server.http
        for turn, (prompt, common, own) in enumerate(tasks):
            sent = {name: (client, common) for name, client in clients.items()}
            sent["ours"] = ours, common | own
            if own:
                sent["unpredicted"] = ours, common
            ways = {
                name: partial(timed, http, prompt, **fields)
                for name, (http, fields) in sent.items()
            }
            rows.append(found := in_turns(ways, turn))
            if wanted := common.get("response_format"):
                jsonschema.validate(json.loads(found["ours"].text), wanted["json_schema"]["schema"])
            for name, reply in sorted(found.items()):
                same = "" if reply.text == found["ours"].text else ", another text"
                figures = f"{reply.seconds:.1f} s, {reply.tokens} at {reply.speed:.1f}/s"
                print(f"{turn} {name}: {figures}{same}", flush=True)
    for title, names in {
        "llama-server's best": clients,
        "ours unpredicted": ["unpredicted"],
    }.items():
        if rows[0].keys() >= {*names}:
            whole = (min(row[name].seconds for name in names) / row["ours"].seconds for row in rows)
            speed = (row["ours"].speed / max(row[name].speed for name in names) for row in rows)
            print(f"Over {title}: whole request {mean_ratio(whole)}, speed {mean_ratio(speed)}")


if __name__ == "__main__":
    what, *arguments = sys.argv[1:]
    if tasks := {"prediction": edits, "schema": records}.get(what):
        against_the_peer(tasks(), *arguments)
    else:
        {"overhead": overhead, "sampling": sampling, "routes": routes}[what](*arguments)
