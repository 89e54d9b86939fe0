"""Replays recorded traces through the real controllers on a table of costs, in seconds.

python -m tests.benchmarks.replay TRACES.json [--fit]

It prints each policy's speed-up beside that of a controller with hindsight. `--fit` prints the
priors of the acceptance model and of its histogram, fitted to the traces.
"""

import json
import sys
from bisect import bisect
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from app.decoding.control.acceptance import ANSWER_EDGES, FREE_EDGES, AcceptanceModel
from app.decoding.drafters.base import Proposal
from app.decoding.drafters.lookup import LookupDrafter
from tests.support.simulation import Machine, hindsight_speed_up, simulate

# Milliseconds: SmolLM2-1.7B on two Zen 4 cores with our kernels, and an imagined GPU.
MACHINES = {
    "Q8_0, VNNI": Machine({1: 62, 4: 65, 8: 75, 12: 95, 16: 118, 32: 215}, 6.5, 0.8),
    "Q4_K_M, VNNI": Machine({1: 40, 2: 42, 4: 48, 8: 72, 16: 127, 32: 240}, 6.5, 0.8),
    "Q8_0, AVX2": Machine({1: 62, 2: 66, 4: 92, 8: 160, 16: 295, 32: 580}, 7, 1.7),
    "Q4_K_M, AVX2": Machine({1: 44, 2: 54, 4: 78, 8: 127, 16: 225, 32: 425}, 7, 1.7),
    "GPU (simulated)": Machine({1: 20, 8: 22, 24: 26}, 2, 0.05),
}


def fit(traces):
    samples, answers = defaultdict(list), np.ones((len(FREE_EDGES) + 1, len(ANSWER_EDGES) + 1))
    for trace in traces:
        model, lookup, history = AcceptanceModel(), LookupDrafter(), list(trace["prompt"])
        lookup.start(history, None)
        for token, (guess, *signals) in zip(trace["reply"], trace["guesses"], strict=True):
            found = lookup.propose(history, [], 1)
            alone = model.rate(found)
            offers = model.rate([*found, Proposal("model", guess, 0, tuple(signals))])
            for offer in alone + offers:
                samples[offer.situation].append((offer.features, offer.proposal.token == token))
            free, best = (
                max((offer.acceptance for offer in some), default=0) for some in (alone, offers)
            )
            answers[bisect(FREE_EDGES, free), bisect(ANSWER_EDGES, best)] += 1
            model.learn(alone + offers, token)
            history.append(token)
    print(np.round(answers / answers.sum(1, keepdims=True), 2).tolist())
    for situation in list(samples):
        features, hits = (np.array(part, float) for part in zip(*samples[situation], strict=True))
        weights = np.zeros(features.shape[1])
        for _ in range(30):  # Newton's method, with a unit ridge
            chance = 1 / (1 + np.exp(-features @ weights))
            curvature = features.T * (chance * (1 - chance)) @ features + np.eye(len(weights))
            weights += np.linalg.solve(curvature, features.T @ (hits - chance) - weights)
        print(f'    "{situation}": {np.round(weights, 2).tolist()},  # {len(hits)} samples')


def compare(traces):
    for name, machine in MACHINES.items():
        policies = {
            "model, 3 tokens": lambda t, m=machine: simulate(t, m, ["model"], 3).speed_up,
            "lookup, auto": lambda t, m=machine: simulate(t, m, ["lookup"]).speed_up,
            "model, auto": lambda t, m=machine: simulate(t, m, ["model"]).speed_up,
            "both, auto": lambda t, m=machine: simulate(t, m).speed_up,
            "hindsight": lambda t, m=machine: hindsight_speed_up(t, m),
        }
        for policy, speed_up in policies.items():
            groups = defaultdict(list)
            for trace in traces:
                result = speed_up(trace)
                groups["sampled" if trace["temperature"] else "greedy"].append(result)
                groups[trace["category"]].append(result)
            cells = "  ".join(f"{key} {geometric_mean(v):.3f}" for key, v in sorted(groups.items()))
            print(f"{name:16}{policy:17}{cells}")


if __name__ == "__main__":
    (fit if "--fit" in sys.argv else compare)(json.loads(Path(sys.argv[1]).read_text()))
