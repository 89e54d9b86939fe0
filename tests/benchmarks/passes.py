"""Times the target's pass by its size, and the reading of a prompt.

python -m tests.benchmarks.passes MODEL... [--context N]... [--kernels auto|stock]...
    [--checkout FOLDER] [--sweeps N] [--sizes N...]

All sides are loaded at once and take turns: each model on each choice of kernels, and on another
checkout of ours. Each cell is a median, in milliseconds. Under it stands the rate at which the pass
read what it touches: the weights, with only the experts that it routes to, and a recurrent state.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES

from app.llama.runtime import Runtime
from app.protocol.requests import Setup
from app.protocol.settings import Placement
from tests.support.running import loaded_runner, target_sequence

SIZES = (1, 2, 4, 8, 12, 16, 32)
PROMPT_PIECE = 256  # sides take turns within a prompt too, since the machine's speed drifts
SPIN_SECONDS = 0.02  # another process's threads spin for less than this after a pass
OTHER_CHECKOUT = """
import json, sys
from tests.benchmarks.passes import load_target, timed_ms
sequence = load_target(sys.argv[1], context=int(sys.argv[2]))
print(flush=True)
for tokens, rows in map(json.loads, sys.stdin):
    length, ms = len(sequence.tokens), timed_ms(sequence.evaluate, tokens, rows)
    if rows:
        sequence.roll_back(length)
    print(ms, flush=True)
"""

runtime = cache(Runtime)


def load_target(path, **placement):
    setup = Setup(target=path, placement=Placement(**placement))
    return target_sequence(loaded_runner(setup, runtime()))


def timed_ms(call, *arguments):
    began = time.perf_counter()
    call(*arguments)
    return 1000 * (time.perf_counter() - began)


class Side:
    def __init__(self, path, context, kernels):
        self.name = f"{Path(path).stem}, {runtime().build(kernels).kernels_used}"
        self._sequence = load_target(path, context=context, kernels=kernels)
        file = self._sequence.model.weights.file
        sizes = {}
        for tensor in file.header.tensors:
            columns, size = GGML_QUANT_SIZES[tensor.ggml_type]
            sizes[tensor.name] = tensor.elements // columns * size
        if "output.weight" in sizes:  # so only a few rows of the embeddings are read
            del sizes["token_embd.weight"]
        dense_bytes = sum(size for name, size in sizes.items() if "_exps." not in name)
        self._always_read_bytes = dense_bytes + file.profile.state_bytes

    def run(self, tokens, rows):
        """Milliseconds, and the bytes touched. Tokens with logits are taken back afterwards."""
        length, experts_before = len(self._sequence.tokens), runtime().kernels.expert_bytes()
        ms = timed_ms(self._sequence.evaluate, tokens, rows)
        touched = self._always_read_bytes + runtime().kernels.expert_bytes() - experts_before
        if rows:
            self._sequence.roll_back(length)
        return ms, touched


class OtherCheckout:
    def __init__(self, path, context, folder):
        self.name = f"{Path(path).stem}, {Path(folder).name}"
        self._process = subprocess.Popen(
            [sys.executable, "-c", OTHER_CHECKOUT, Path(path).resolve(), str(context)],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": folder},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._process.stdout.readline()

    def run(self, tokens, rows):
        print(json.dumps([tokens, rows]), file=self._process.stdin, flush=True)
        return float(self._process.stdout.readline()), 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--context", type=int, action="append")
    parser.add_argument("--kernels", action="append")
    parser.add_argument("--checkout")
    parser.add_argument("--sweeps", type=int, default=5)
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    arguments = parser.parse_args()
    contexts, sizes, sides = sorted(arguments.context or [256]), arguments.sizes, []
    for path in arguments.models:
        for choice in arguments.kernels or ("auto", "stock"):
            sides.append(Side(path, contexts[-1] + 256, choice))
        if arguments.checkout:
            sides.append(OtherCheckout(path, contexts[-1] + 256, arguments.checkout))
    random = np.random.default_rng(0)

    def in_turns(count, rows):
        """New tokens each time, or a mixture's experts would stay in the processor's cache."""
        tokens = random.integers(256, size=count).tolist()
        for side in sides:
            time.sleep(SPIN_SECONDS)
            yield side, *side.run(tokens, rows)

    print(f"{'':32}", *(f"{size:7}" for size in sizes), " prompt, tokens/s")
    for read, context in zip([0, *contexts], contexts, strict=False):
        seconds = defaultdict(float)
        for start in range(read, context, PROMPT_PIECE):
            for side, ms, _ in in_turns(min(PROMPT_PIECE, context - start), 0):
                seconds[side] += ms / 1000
        rates = {side: (context - read) / seconds[side] for side in sides}
        times, speeds = defaultdict(list), defaultdict(list)
        for size in list(sizes) * arguments.sweeps:
            for side, ms, touched in in_turns(size, size):
                times[side, size].append(ms)
                speeds[side, size].append(touched / ms / 1e6)
        for side in sides:
            cells = (f"{statistics.median(times[side, size]):7.1f}" for size in sizes)
            print(f"{side.name:26}{context:6}", *cells, f"{rates[side]:7.0f}", flush=True)
            if isinstance(side, Side):
                cells = (f"{statistics.median(speeds[side, size]):7.1f}" for size in sizes)
                print(f"{'GB/s':>32}", *cells)


if __name__ == "__main__":
    main()
