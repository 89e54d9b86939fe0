"""Records what the target wrote and what the draft would have guessed at each position.

python -m tests.tools.record TARGET DRAFT PROMPTS.jsonl TRACES.json
"""

import json
import sys
from pathlib import Path

from app.decoding.sampling import Sampler
from app.llama.runtime import Runtime, StopFlag
from app.protocol.requests import Message, Request, Setup
from app.protocol.settings import Options, Sampling
from app.runs.session import Session
from app.worker.runner import Runner
from tests.support.simulation import WRONG

TOKENS = 96


def guesses(drafter, prompt, reply, sampling):
    drafter.start(prompt, Sampler(sampling))
    history, found = list(prompt), []
    for token in reply:
        proposal = drafter.propose(history, [])
        found.append([proposal.token, *proposal.signals] if proposal else [WRONG, -5.0, 0.0])
        history.append(token)
    return found


def main(target, draft, prompts, output):
    engine = Runner(Runtime(), StopFlag(), Setup(target=target, draft=draft), lambda _: None)
    traces = []
    for line in Path(prompts).read_text().splitlines():
        row = json.loads(line)
        for temperature in (0.0, 0.8):
            sampling, session = Sampling(temperature=temperature, seed=1), Session()
            options = Options(sampling=sampling, max_tokens=TOKENS)
            request = Request(messages=(Message("user", row["prompt"]),), options=options)
            for event in engine.generate(request):
                if type(event).__name__ != "Progress":
                    session.apply(event)
            run = session.runs[0]
            prompt, reply = run.started.prompt_tokens, [token.id for token in run.tokens]
            trace = {"category": row["category"], "temperature": temperature}
            trace |= {"prompt": prompt, "reply": reply}
            drafter = engine._pair.drafters[-1]
            trace["translated"] = drafter.is_translated
            trace["guesses"] = guesses(drafter, prompt, reply, sampling)
            traces.append(trace)
            print(row["category"], temperature, run.stats, flush=True)
            Path(output).write_text(json.dumps(traces))


if __name__ == "__main__":
    main(*sys.argv[1:])
