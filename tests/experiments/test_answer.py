import pytest

from app.experiments.bench.answer import AnswerSums
from app.experiments.bench.measurement import Benchmark, Reading, Trial
from app.experiments.configuration import ALONE, Configuration
from app.protocol.requests import Setup
from app.protocol.settings import Options


def benchmark_of(*configurations):
    setup = Setup(target="t.gguf")
    return Benchmark(setup=setup, options=Options(), configurations=configurations, prompts=[])


def reading(speed):
    rest = {"prompt_ms": 1, "request_ms": 1, "drafted": 9, "memory_bytes": 1}
    return Reading(token_ids=[1] * 10, tokens_per_second=speed, accepted=9, **rest)


def answer_to(first, second, categories=("all",) * 6):
    """The target alone runs at 10 tokens/s."""
    trials = [
        Trial(at, categories[at], 0, {"a": reading(a), "b": reading(b), ALONE: reading(10)})
        for at, (a, b) in enumerate(zip(first, second, strict=True))
    ]
    drafts = (Configuration(draft=name) for name in ("a.gguf", "b.gguf"))
    return AnswerSums(benchmark_of(*drafts)).add(trials)


@pytest.mark.parametrize(
    ("first", "second", "kind", "sentence"),
    [
        ([15, 15.2, 14.8], [11, 11, 11.1], "winner", "Fastest: a, at 1.50× the speed of the"),
        # Their intervals overlap, but the first leads in every trial.
        ([14, 17, 20], [13, 15.8, 18.5], "winner", "Fastest: a, at 1.68×"),
        ([15, 15.3, 14.9], [15.1, 15, 14.8], "tie", "Too close to call: a runs at 1.51×"),
        # The second's mean is higher, but only the first is surely a gain.
        ([12, 12.1, 12], [30, 8, 12], "tie", "Too close to call: a runs at 1.20×"),
        ([14, 8, 12], [9, 9, 9], "no clear gain", "No clear gain: the best, a, runs at 1.10×"),
        ([9, 9.1, 9], [8, 8, 8.1], "slower", "The target alone is fastest: the best, a, runs"),
        ([20, 20], [9, 9], "too few", "Too few trials to be sure: so far a runs at 2.00×"),
        ([0, 0, 0], [0, 0, 0], "untimed", "No reply was long enough to time."),
    ],
)
def test_the_answer_does_not_mistake_noise_for_a_lead(first, second, kind, sentence):
    answer = answer_to(first, second)
    assert (answer.kind, answer.sentence[: len(sentence)]) == (kind, sentence)
    assert ("95% interval" in answer.sentence) == (kind not in ("too few", "untimed"))


def test_the_answer_names_the_prompts_on_which_the_leader_lost():
    answer = answer_to([20, 21, 20, 8, 8.1, 8], [5] * 6, ["code"] * 3 + ["writing"] * 3)
    assert answer.detail == (
        "From 6 trials of 6 prompts. The leader gained most on code (2.03×). "
        "The leader was slower on writing (0.80×)."
    )


def test_titles_are_plain_and_distinct_while_names_stay_as_released():
    fixed = Configuration(draft="x/d.gguf", speculation="model", draft_tokens=3)
    drafts = fixed, Configuration(draft="x/d.gguf"), Configuration(draft="y/d.gguf")
    assert benchmark_of(*drafts).titles == {
        "d alone, K=3": "d (draft length 3, no lookup)",
        "d": "d",
        "d (3)": "d (3)",
        "target alone": "the target alone",
    }
    assert benchmark_of(fixed).titles["draftscope"] == "d (draft length 3, no lookup)"
