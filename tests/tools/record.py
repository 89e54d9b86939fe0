"""Records what the target wrote and what the draft would have guessed at each position.

python -m tests.tools.record TARGET DRAFT PROMPTS.jsonl TRACES.json
"""

import json
import sys
from pathlib import Path

from app.decoding.sampling import Sampler
from app.protocol.requests import Setup
from tests.support.running import generate, loaded_runner
from tests.support.simulation import WRONG

TOKENS = 96


def guesses(drafter, prompt, reply, sampling):
    drafter.start(prompt, Sampler(sampling))
    history, found = list(prompt), []
    for token in reply:
        block = drafter.propose(history, [], 1)
        found.append([block[0].token, *block[0].signals] if block else [WRONG, -5.0, 0.0])
        history.append(token)
    return found


def main(target, draft, prompts, output):
    engine = loaded_runner(Setup(target=target, draft=draft))
    traces = []
    for line in Path(prompts).read_text().splitlines():
        row = json.loads(line)
        for temperature in (0.0, 0.8):
            run = generate(
                engine, row["prompt"], temperature=temperature, seed=1, max_tokens=TOKENS
            )
            sampling = run.request.options.sampling
            prompt, reply = run.started.prompt_tokens, [token.id for token in run.tokens]
            trace = {"category": row["category"], "temperature": temperature}
            trace |= {"prompt": prompt, "reply": reply}
            sequences = engine.pair.new_run()
            sequences.lookup.start(prompt, None)
            drafter = engine.pair.drafters_for(sequences, engine.pair.drafter_names)[-1]
            trace["translated"] = drafter.is_translated
            trace["guesses"] = guesses(drafter, prompt, reply, sampling)
            sequences.release(keep=False)
            traces.append(trace)
            print(row["category"], temperature, run.stats, flush=True)
            Path(output).write_text(json.dumps(traces))


if __name__ == "__main__":
    main(*sys.argv[1:])
