"""Mixed requests from eight clients, a third of them cancelled. Each reply is held against its own.

python -m tests.stress.clients TARGET.gguf DRAFT.gguf 1000
"""

import json
import random
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2
import psutil

from tests.support.serving import serving

CLIENTS, KINDS_OF_REQUEST, MARKS = 8, 48, 10
SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
TOOL = {"type": "function", "function": {"name": "greet", "parameters": SCHEMA}}
EXTRAS = [
    {},
    {"temperature": 1, "top_k": 0, "min_p": 0},
    {"json_schema": SCHEMA},
    {"tools": [TOOL], "tool_choice": "required"},
    {"prediction": {"type": "content", "content": "Here is a name for you: Ada."}},
    {"logprobs": 2},
]


def request(number):
    """Half have a system prompt long enough for the prompt cache to store."""
    fields = {"max_tokens": 16, "temperature": 0, "seed": number} | EXTRAS[number % len(EXTRAS)]
    prompt = f"Give a name for thing number {number}."
    if "logprobs" in fields:
        return "/v1/completions", fields | {"prompt": prompt}
    system = [{"role": "system", "content": f"Rule {number % 5}: be brief. " * 14}]
    messages = [*system * (number // len(EXTRAS) % 2), {"role": "user", "content": prompt}]
    return "/v1/chat/completions", fields | {"messages": messages}


def said(choice):
    message = choice.get("message") or choice.get("delta") or {"content": choice.get("text")}
    calls = [call["function"] for call in message.get("tool_calls", ())]
    made = "".join(call.get("name", "") + call["arguments"] for call in calls)
    return (message.get("content") or "") + made


def send(http, number, how, random):
    route, body = request(number)
    if how == "whole":
        return said(http.post(route, json=body).raise_for_status().json()["choices"][0])
    text, chunks = "", random.randint(1, 4) if how == "dropped" else -1
    patience = random.uniform(0.005, 0.5) if how == "impatient" else 600
    with (
        suppress(httpx2.ReadTimeout),
        http.stream("POST", route, json=body | {"stream": True}, timeout=patience) as answer,
    ):
        for line in answer.raise_for_status().iter_lines():
            if line.startswith("data: {"):
                text += said(json.loads(line[6:])["choices"][0])
                if not (chunks := chunks - 1):
                    break
    return text


def main(target, draft, count):
    with serving("--target", target, "--draft", draft) as server:
        right = [send(server.http, number, "whole", None) for number in range(KINDS_OF_REQUEST)]
        processes = psutil.Process(server.process.pid), server.engine

        def ask(seed):
            chance = random.Random(seed)
            number = chance.randrange(KINDS_OF_REQUEST)
            how = ("whole", "streamed", "dropped", "whole", "streamed", "impatient")[seed % 6]
            text = send(server.http, number, how, chance)
            is_cut = how in ("dropped", "impatient")
            return how, right[number].startswith(text) if is_cut else text == right[number]

        outcomes, step = Counter(), int(count) // MARKS
        with ThreadPoolExecutor(CLIENTS) as clients:
            for done in range(step, int(count) + 1, step):
                outcomes.update(clients.map(ask, range(done - step, done)))
                own, engine = (process.memory_info().rss / 1e6 for process in processes)
                print(
                    f"After {done}: the server has {own:.0f} MB, its engine {engine:.0f} MB",
                    flush=True,
                )
    print(f"{len(set(right))} different replies. Right, by kind: {dict(outcomes)}")
    sys.exit(not all(is_right for _, is_right in outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
