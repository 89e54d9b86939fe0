"""Writes head-guesses.json: what llama-server's heads guess on the tiny models.

Run it whenever those models change:  python -m tests.tools.record_head_guesses LLAMA_SERVER
"""

import json
import re
import sys
import tempfile
from contextlib import closing
from itertools import takewhile
from pathlib import Path

from app.experiments.bench.peer import Peer
from app.protocol.drafters import DRAFTERS
from app.system.progress import Monitor
from tests.support.head_guesses import FIXTURE, MODELS, OPTIONS, PROMPT, compared_model
from tests.support.running import request, wait_until

GUESS = re.compile(
    r"draft candidate +0, pos +(\d+): +(\d+) \( *([\d.]+)\)"
    r".*?draft candidate +1, pos +\d+: +\d+ \( *([\d.]+)\)",
    re.DOTALL,
)
NEAR_TIE = 1.05  # as odds: 0.05 between logits, where other kernels move the gap by 0.002


def record(server, folder, kind):
    """The reply, and pairs of a position in it and the draft from there, cut at a near-tie."""
    tokens, logged = _ask(server, folder, kind)
    rounds = []
    for place, token, best, second in logged:
        if place == "0":
            rounds.append([])
        rounds[-1].append((int(token), float(best) > NEAR_TIE * float(second)))
    drafts, position = [], 1
    for guesses in rounds:
        drafts.append([position, [token for token, _ in takewhile(lambda g: g[1], guesses)]])
        hits = [token == real for (token, _), real in zip(guesses, tokens[position:], strict=False)]
        position += [*hits, False].index(False) + 1
    return {"tokens": tokens, "drafts": drafts}


def _ask(server, folder, kind):
    (target, head), log = compared_model(folder, kind), folder / "peer.log"
    flags = ["-m", target, *(["-md", head] if head else []), "-t", "1", "-np", "1", "-fa", "on"]
    spec_type = DRAFTERS.get(kind.split()[-1], DRAFTERS["head"]).spec_type
    flags += ["--spec-type", spec_type, "--spec-draft-n-max", str(OPTIONS["draft_tokens"])]
    flags += ["--spec-draft-p-min", "0", "-v", "--log-file", log]

    def logged():
        return GUESS.findall(log.read_text("utf-8", "replace"))

    with closing(Peer(server, flags)) as peer:
        peer.wait_until_ready(Monitor())
        reading = peer.measure(list(PROMPT.encode()), request(**OPTIONS).options, Monitor())
        wait_until(lambda: len(logged()) >= reading.drafted)  # another thread writes its log
    return reading.token_ids, logged()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        content = {kind: record(sys.argv[1], Path(scratch, kind), kind) for kind in MODELS}
    FIXTURE.write_text(json.dumps(content) + "\n")
