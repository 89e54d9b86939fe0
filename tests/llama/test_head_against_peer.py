"""Our head's guesses are llama-server's. The model is F32, since quantised noise flips a few."""

import os
import re
from contextlib import closing

import pytest

from app.experiments.bench.peer import Peer
from app.system.progress import Monitor
from tests.support import tiny
from tests.support.running import LONG_PROMPT, generate, ids

GUESS = re.compile(r"draft candidate +0, pos +\d+: +(\d+) ")


@pytest.mark.skipif("LLAMA_SERVER" not in os.environ, reason="LLAMA_SERVER names no peer")
@pytest.mark.parametrize("kind", ["qwen35", "mimo2", "gemma4 file"])
def test_every_guess_is_the_peers(load, tmp_path, kind):
    target, head = tiny.model_with_head(tmp_path, kind)
    options = {"max_tokens": 120, "speculation": "head", "draft_tokens": 3, "raw": True}
    run = generate(load(target, head), LONG_PROMPT[:40], **options)
    log = tmp_path / "peer.log"
    flags = ["-m", target, *(["-md", head] if head else []), "-t", "1", "-np", "1", "-fa", "on"]
    flags += ["--spec-type", "draft-mtp", "--spec-draft-n-max", "3", "--spec-draft-p-min", "0"]
    flags += ["-v", "--log-file", log]
    with closing(Peer(os.environ["LLAMA_SERVER"], flags)) as peer:
        peer.wait_until_ready(Monitor())
        theirs = peer.measure(run.started.prompt_tokens, run.started.request.options, Monitor())
        peer.wait_until_ready(Monitor())
    guesses = [int(token) for token in GUESS.findall(log.read_text("utf-8", "replace"))]
    ours = [token for one in run.rounds for token in one.drafted]
    assert theirs.token_ids == ids(run)
    assert guesses[:340] == ours[:340]
    assert len(ours) > 340
