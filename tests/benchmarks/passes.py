"""Times the target's pass by its size, and the reading of a prompt, on our kernels and on stock.

python -m tests.benchmarks.passes MODEL [--context N]... [--kernels auto|stock]... [--sweeps N]

Both sides are loaded at once and take turns. Each cell is a median, in milliseconds.
"""

import argparse
import statistics
import time
from functools import cache

import numpy as np

from app.llama.runtime import Runtime
from app.protocol.requests import Setup
from app.protocol.settings import Placement
from tests.support.running import loaded_runner, target_sequence

SIZES = (1, 2, 4, 8, 12, 16, 32)

runtime = cache(Runtime)


def load_target(path, **placement):
    setup = Setup(target=path, placement=Placement(**placement))
    return target_sequence(loaded_runner(setup, runtime()))


def timed_ms(call, *arguments):
    began = time.perf_counter()
    call(*arguments)
    return 1000 * (time.perf_counter() - began)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--context", type=int, action="append")
    parser.add_argument("--kernels", action="append")
    parser.add_argument("--sweeps", type=int, default=5)
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    arguments = parser.parse_args()
    contexts = sorted(arguments.context or [256])
    sides = {
        runtime().build(choice).kernels_used: load_target(
            arguments.model, context=contexts[-1] + 256, kernels=choice
        )
        for choice in arguments.kernels or ("auto", "stock")
    }
    text = np.random.default_rng(0).integers(256, size=contexts[-1] + 256).tolist()
    print(f"{'':20}", *(f"{size:7}" for size in arguments.sizes), " prompt, tokens/s")
    for context in contexts:
        rates, times = {}, {(name, size): [] for name in sides for size in arguments.sizes}
        for name, model in sides.items():
            unread = text[len(model.tokens) : context]
            rates[name] = 1000 * len(unread) / timed_ms(model.evaluate, unread, 0)
        for _ in range(arguments.sweeps):
            for size in arguments.sizes:
                for name, model in sides.items():
                    times[name, size].append(timed_ms(model.evaluate, text[:size], size))
                    model.roll_back(context)
        for name in sides:
            cells = (f"{statistics.median(times[name, size]):7.1f}" for size in arguments.sizes)
            print(f"{name:12}{context:8}", *cells, f"{rates[name]:7.0f}", flush=True)


if __name__ == "__main__":
    main()
