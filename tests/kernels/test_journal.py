"""A delta net takes back a draft of any length, with no token read again and no bit changed."""

import numpy as np
import pytest

from app.decoding.interfaces import LARGEST_PASS
from app.llama.model import Work
from app.llama.sequence import ModelSequence
from tests.support import tiny
from tests.support.architectures import DELTA_NETS
from tests.support.running import LONG_PROMPT, record_passes, target_sequence

TEXT, WRONG = list(LONG_PROMPT.encode()), 7


@pytest.fixture(params=["lfm2", "qwen35", *DELTA_NETS])
def path(request, tmp_path):
    return tiny.random_model(tmp_path / "model.gguf", architecture=request.param, quant="Q8_0")


def cold_logits(load, path, text):
    """A token at a time, on another engine."""
    sequence = target_sequence(load(path, threads=1))
    return np.array([sequence.evaluate([token], 1)[0].copy() for token in text])


def test_rejected_guesses_leave_no_trace(load, path):
    expected, target = cold_logits(load, path, TEXT[:150]), target_sequence(load(path, threads=3))
    passes = record_passes(target.model)
    # Tokens without logits, then tokens that stay, then guesses that go.
    rounds = [(30, 2, 5), (0, 1, 1), (0, 9, 12), (0, 0, 6), (0, 4, 0), (0, 1, 0), (3, 1, 2)]
    rounds += [(0, 1, LARGEST_PASS - 1), (0, LARGEST_PASS - 1, 1), (0, 1, 0)]
    for unscored, kept, rejected in rounds:
        start = len(target.tokens)
        end = start + unscored + kept
        logits = target.evaluate(TEXT[start:end] + [WRONG] * rejected, kept + rejected)
        assert np.array_equal(logits[:kept], expected[start + unscored : end])
        target.roll_back(end)
    assert passes == [[sum(sizes)] for sizes in rounds]


def test_sequences_that_share_a_pass_each_keep_their_own_number(load, path):
    model = load(path, parallel=3).pair.target
    texts = [TEXT[start : start + 40] for start in (0, 50, 100)]
    expected = [cold_logits(load, path, text) for text in texts]
    sequences, lengths = [ModelSequence(model) for _ in texts], [0, 0, 0]
    # Without its neighbour, a sequence makes llama.cpp move their states to other rows.
    for kept_by_sequence in (
        {0: 2, 1: 8, 2: 5},
        {0: 7, 2: 1},
        {1: 3, 2: 3},
        {0: 1, 1: 1, 2: 8},
    ) * 2:
        batch = {}
        for index, kept in kept_by_sequence.items():
            start = lengths[index]
            tokens = texts[index][start : start + kept] + [WRONG] * (8 - kept)
            batch[index] = Work(sequences[index].id, tokens, start, rows=8)
        model.run(list(batch.values()))
        for index, kept in kept_by_sequence.items():
            work = batch[index]
            lengths[index] += kept
            assert np.array_equal(work.logits[:kept], expected[index][work.start : lengths[index]])
            if kept < 8:
                assert model.journal.roll_back(work.seq_id, lengths[index])
                assert model.ctx.remove_from(work.seq_id, lengths[index])


def test_a_rollback_beyond_the_last_pass_reads_again(load, path):
    expected, target = cold_logits(load, path, TEXT[:14]), target_sequence(load(path))
    target.evaluate(TEXT[:10], 0)
    target.evaluate(TEXT[10:13] + [WRONG] * 2, 5)
    target.evaluate([WRONG] * 4, 4)
    target.roll_back(13)
    assert np.array_equal(target.evaluate(TEXT[13:14], 1)[0], expected[13])
