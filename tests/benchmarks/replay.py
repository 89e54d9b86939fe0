"""Replays recorded traces through the real controllers on a table of costs, in seconds.

python -m tests.benchmarks.replay TRACES.json [--fit]

It prints each policy's speed-up beside that of a controller with hindsight. `--fit` prints the
priors of the acceptance model and of the outlook, fitted to the traces.
"""

import json
import sys
from bisect import bisect
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from app.engine.acceptance import AcceptanceModel
from app.engine.drafters.base import Proposal
from app.engine.drafters.lookup import LookupDrafter
from app.engine.outlook import ANSWER_EDGES, FREE_EDGES
from tests.support.simulation import Machine, hindsight_speed_up, simulate

# Milliseconds. The first two are SmolLM2-1.7B on two EPYC cores; the third is imagined.
SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 32)
Q8_0 = (111, 155, 269, 223, 336, 308, 412, 381, 546, 720, 1400)
Q4_K_M = (80, 130, 175, 218, 270, 300, 365, 450, 545, 600, 1130)
MACHINES = {
    "Q8_0": Machine(dict(zip(SIZES, Q8_0, strict=True)), 14, 6),
    "Q4_K_M": Machine(dict(zip(SIZES, Q4_K_M, strict=True)), 14, 6),
    "GPU (simulated)": Machine({1: 20, 8: 22, 24: 26}, 2, 0.05),
}


def fit(traces):
    samples, answers = defaultdict(list), np.ones((len(FREE_EDGES) + 1, len(ANSWER_EDGES) + 1))
    for trace in traces:
        model, lookup, history = AcceptanceModel(), LookupDrafter(), list(trace["prompt"])
        lookup.start(history, None)
        for token, (guess, *signals) in zip(trace["reply"], trace["guesses"], strict=True):
            found = [p for p in [lookup.propose(history, [])] if p]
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
