import numpy as np
import pytest

from app.protocol.errors import PromptError
from tests.support.running import generate, ids

DIGITS, LETTERS = b"0123456789", b"abcdef"


class Alternating:
    """A digit, then a letter, and so on."""

    def __init__(self):
        self.taken = []

    def mask(self):
        return np.isin(np.arange(260), list(LETTERS if len(self.taken) % 2 else DIGITS))

    def advance(self, token):
        assert self.mask()[token]
        self.taken.append(token)

    def roll_back(self, count):
        del self.taken[-count:]


@pytest.mark.parametrize("temperature", [0, 1.5])
@pytest.mark.parametrize("speculation", ["model", "lookup", "auto"])
def test_a_constraint_binds_the_target_and_every_drafter(load, pair, speculation, temperature):
    engine, job = load(*pair), {"max_tokens": 60, "temperature": temperature, "seed": 1}
    prompt = "11 aa 22 bb 33 cc 44 dd 55 ee 66 ff 77 88 99 00"  # lookup would copy the forbidden
    plain = generate(engine, prompt, constraint=Alternating(), speculation="off", **job)
    run = generate(
        engine, prompt, constraint=Alternating(), speculation=speculation, draft_tokens=3, **job
    )
    assert ids(run) == ids(plain)
    assert (set(ids(run)[::2]) <= set(DIGITS), set(ids(run)[1::2]) <= set(LETTERS)) == (True, True)
    assert 0 < run.stats.accepted < run.stats.drafted
    for number, finished in enumerate(run.rounds):
        for position, guess in enumerate(finished.drafted, run.first_token_of(number)):
            assert guess in (LETTERS if position % 2 else DIGITS)


class GivingUp:
    """As a grammar that llguidance cannot follow to its end."""

    def mask(self):
        raise PromptError("Simplify it.")


def test_a_constraint_that_gives_up_is_the_request_s_fault(load, pair):
    events = []
    with pytest.raises(PromptError, match="Simplify"):
        generate(load(pair[0]), constraint=GivingUp(), watch=events.append)
    assert (events[-1].reason, events[-1].error) == ("error", "Simplify it.")
