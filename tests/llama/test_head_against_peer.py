"""Our heads' guesses are llama-server's, as tests/tools/record_head_guesses.py recorded them."""

import json
import os

import pytest

from tests.support.head_guesses import FIXTURE, MODELS, OPTIONS, PROMPT, compared_model
from tests.support.running import generate, ids
from tests.tools.record_head_guesses import record

FEWEST_COMPARED = 140


def assert_as_recorded(kind, tokens, drafts):
    """A recorded draft ends before its first near-tie, which another processor may tip."""
    recorded = json.loads(FIXTURE.read_bytes())[kind]
    assert tokens == recorded["tokens"], "record the guesses again if the tiny models changed"
    pairs = {
        (position, place): pair
        for position, draft in recorded["drafts"]
        for place, pair in enumerate(zip(drafts.get(position, ()), draft, strict=False))
    }
    assert {where: pair for where, pair in pairs.items() if pair[0] != pair[1]} == {}
    assert len(pairs) >= FEWEST_COMPARED


@pytest.mark.parametrize("kernels", ["auto", "stock"])
@pytest.mark.parametrize("kind", MODELS)
def test_every_clear_guess_is_the_peers(load, tmp_path, kind, kernels):
    run = generate(load(*compared_model(tmp_path, kind), kernels=kernels), PROMPT, **OPTIONS)
    drafts = {run.first_token_of(n): list(step.drafted) for n, step in enumerate(run.rounds)}
    assert_as_recorded(kind, ids(run), drafts)


@pytest.mark.skipif("LLAMA_SERVER" not in os.environ, reason="LLAMA_SERVER names no peer")
@pytest.mark.parametrize("kind", MODELS)
def test_the_peer_still_guesses_as_recorded(tmp_path, kind):
    live = record(os.environ["LLAMA_SERVER"], tmp_path, kind)
    assert_as_recorded(kind, live["tokens"], dict(live["drafts"]))
