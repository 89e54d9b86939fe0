"""Granite 3.1 1B-A400M, as our converter writes it: a mixture of experts with real routing."""

import numpy as np
import pytest

from tests.support.running import generate, target_sequence

pytestmark = pytest.mark.real
TEXT = (
    "The lighthouse keeper climbed 112 steps each night, and wrote `for lamp in lamps:` in his log."
)


@pytest.fixture(scope="module")
def engine(load, real_mixture):
    return load(real_mixture, context=512)


def test_it_answers_through_its_own_template_and_stops(engine):
    question = [("system", "Be brief."), ("user", "What is the capital of France?")]
    run = generate(engine, messages=question, max_tokens=24)
    assert run.started.rendered_prompt.endswith("<|start_of_role|>assistant<|end_of_role|>")
    assert "Paris" in run.answer
    assert len(run.tokens) < 24


def test_a_batch_gives_the_bits_of_single_tokens(engine, runtime):
    if not runtime.kernels:
        pytest.skip(runtime.kernels_problem)
    sequence = target_sequence(engine)
    tokens = sequence.model.tokenizer.encode(TEXT)

    def logits(size):
        sequence.roll_back(0)
        spans = (tokens[start : start + size] for start in range(0, len(tokens), size))
        return np.concatenate([sequence.evaluate(span, len(span)).copy() for span in spans])

    singly = logits(1)
    for size in (4, len(tokens)):
        assert np.array_equal(logits(size), singly)
    sequence.close()
