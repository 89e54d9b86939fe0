"""Counts replies that differ from the target alone, with the default exact mode.

python -m tests.benchmarks.sameness FOLDER TARGET DRAFT [COUNT] [THREADS]

The prompts are distinct excerpts of the sets in FOLDER. Each runs greedy and sampled, with a draft
length of 1 to 8 or the controller's. Besides tokens, the five likeliest at each place must match.
"""

import sys
from pathlib import Path

import numpy as np

from app.experiments.prompts import read_prompts
from app.protocol.requests import Setup
from app.protocol.settings import Placement
from tests.support.running import generate, ids, loaded_runner

TOKENS = 12


def excerpts(folder, count, random):
    texts = [
        prompt.text for file in sorted(folder.glob("*.jsonl")) for prompt in read_prompts(file)
    ]
    found = {}
    while len(found) < count:
        found[texts[random.integers(len(texts))][: random.integers(20, 300)]] = None
    return list(found)


def main(folder, target, draft, count=1000, threads=None):
    setup = Setup(target=target, draft=draft, placement=Placement(threads=threads and int(threads)))
    engine, random = loaded_runner(setup), np.random.default_rng(0)
    totals = dict.fromkeys(("replies", "tokens", "accepted", "differing", "other probabilities"), 0)
    for seed, prompt in enumerate(excerpts(Path(folder), int(count), random)):
        for temperature in (0, 0.8):
            options = {"temperature": temperature, "seed": seed, "max_tokens": TOKENS}
            run = generate(engine, prompt, draft_tokens=int(random.integers(9)) or None, **options)
            assert run.started.exact
            plain = generate(engine, prompt, speculation="off", reuse_cache=False, **options)
            tops = [[token.top for token in reply.tokens] for reply in (run, plain)]
            found = (
                1,
                len(run.tokens),
                run.stats.accepted,
                ids(run) != ids(plain),
                tops[0] != tops[1],
            )
            totals = {name: totals[name] + more for name, more in zip(totals, found, strict=True)}
        if (seed + 1) % 100 == 0:
            print(totals, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
