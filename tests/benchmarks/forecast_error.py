"""Compares the speed-ups that the Draft length chart predicts with those of fixed-length runs.

python -m tests.benchmarks.forecast_error BENCH_FOLDER
"""

import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean, geometric_mean

from app.runs.analysis import speed_up_by_length
from app.runs.opening import open_session


def main(folder):
    runs = [open_session(path).turns[0] for path in (folder / "replays").glob("*")]
    predicted, measured = defaultdict(list), defaultdict(list)
    for run in filter(lambda run: "model" in run.started.guess_ms, runs):
        request, engine = run.request, run.started.engine
        key = request.prompt, engine.draft.file, engine.target.threads
        if request.options.draft_tokens:
            measured[request.options.draft_tokens, key].append(run.stats.speed_up)
        else:
            for length, speed_up in speed_up_by_length(run).items():
                predicted[length, key].append(speed_up)
    for length in sorted({length for length, _ in measured}):
        keys = [key for key in measured if key[0] == length and key in predicted]
        pairs = [(geometric_mean(predicted[key]), geometric_mean(measured[key])) for key in keys]
        means = [f"{geometric_mean(side):.2f}" for side in zip(*pairs, strict=True)]
        error = fmean(abs(guess / truth - 1) for guess, truth in pairs)
        print(f"K={length}: predicted {means[0]}, measured {means[1]}, error by prompt {error:.0%}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
