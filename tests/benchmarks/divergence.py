"""KL divergence of quantised models from the unquantised one, on our kernels and on stock.

python -m tests.benchmarks.divergence PROMPTS.jsonl TOKENS F16_MODEL QUANTISED_MODEL...

The text is the set's prompts, in pieces of 512 tokens. The reference runs on the stock kernels.
"""

import sys
from pathlib import Path

import numpy as np

from app.experiments.prompts import read_prompts
from tests.benchmarks.passes import load_target

PIECE, ROWS = 512, 64


def log_probabilities(model, pieces):
    for piece in pieces:
        model.roll_back(0)
        for start in range(0, PIECE, ROWS):
            logits = model.evaluate(piece[start : start + ROWS], ROWS)
            shifted = logits - logits.max(1, keepdims=True)
            yield shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


def main(prompts, count, unquantised, *quantised):
    reference = load_target(unquantised, kernels="stock")
    text = "\n\n".join(prompt.text[:600] for prompt in read_prompts(Path(prompts)))
    tokens = reference.model.tokenizer.encode_continuation(text)
    starts = np.linspace(0, len(tokens) - PIECE, int(count) // PIECE, dtype=int)
    pieces = [tokens[start : start + PIECE] for start in starts]
    truth = list(log_probabilities(reference, pieces))
    reference.model.close()
    for path in quantised:
        by_block = {}
        for kernels in ("stock", "auto"):
            model = load_target(path, kernels=kernels)
            pairs = zip(truth, log_probabilities(model, pieces), strict=True)
            by_block[kernels] = np.array([(np.exp(p) * (p - q)).sum(1).mean() for p, q in pairs])
            model.model.close()
        stock, ours = by_block["stock"].mean(), by_block["auto"].mean()
        margin = 2 * (by_block["auto"] - by_block["stock"]).std(ddof=1) / len(truth) ** 0.5 / stock
        ratio = f"{ours / stock:.3f} ± {margin:.3f}"
        print(f"{Path(path).stem}: stock {stock:.5f}, ours {ours:.5f}, ratio {ratio}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
