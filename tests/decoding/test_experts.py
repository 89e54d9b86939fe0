"""Pricing a pass of a mixture of experts. Time comes from a formula, so nothing here is timed."""

import numpy as np
import pytest

from app.decoding.calibration import load_calibration
from app.decoding.control.costs import PassCosts, PassLoad
from app.decoding.control.experts import TIME_PER_WEIGHT_SHARE, TYPICAL_DIVERSITY, ExpertUse
from app.protocol.requests import Biases
from tests.decoding.test_control import lengths, mixed
from tests.support import tiny
from tests.support.running import LONG_PROMPT, ROOT, generate
from tests.support.simulation import Machine, simulate

# 8 of 256 experts. A plain pass takes 100 ms, 60 of them for its experts.
CEILING, DENSE_MS, EXPERT_MS = 32, {1: 40, 65: 168}, 60


def use(diversity=None):
    return ExpertUse(CEILING, EXPERT_MS / 100 / TIME_PER_WEIGHT_SHARE, diversity)


def true_ms(size, diversity=TYPICAL_DIVERSITY):
    return PassCosts(DENSE_MS).ms(size) + EXPERT_MS * use(diversity).expected(size)


TYPICAL_MS = {size: true_ms(size) for size in range(1, 33)}


def mixture(diversity_at):
    def touched(position, size):
        return use(diversity_at(position)).expected(size)

    return Machine(DENSE_MS, 3, 0.3, EXPERT_MS, touched)


@pytest.mark.parametrize(("choices", "diversity"), [(256, 1), (8, 0)])
def test_it_learns_how_many_experts_tokens_share(choices, diversity):
    """Each token draws its 8 experts from all, or from the same 8."""
    random, experts = np.random.default_rng(0), use()

    def distinct(size):
        return len({*np.ravel([random.choice(choices, 8, replace=False) for _ in range(size)])})

    for size in [1, *[3, 4, 6] * 25]:
        experts.observe(size, 1000 * distinct(size))
    assert experts.diversity == pytest.approx(diversity, abs=0.03)
    unseen_size = np.mean([distinct(24) for _ in range(20)]) / 8
    assert experts.expected(24) == pytest.approx(unseen_size, rel=0.06)


@pytest.mark.parametrize(
    "passes",
    [[(1, 0), (4, 0)], [(4, 4000)], [(1, 1000), (64, 1000 * CEILING)]],
    ids=["no counter", "no plain pass", "every expert"],
)
def test_a_pass_that_says_nothing_leaves_the_prior(passes):
    experts = use()
    for size, expert_bytes in passes:
        experts.observe(size, expert_bytes)
    assert experts.diversity == TYPICAL_DIVERSITY


def test_sizes_that_were_not_measured_follow_the_experts_curve():
    measured = {size: TYPICAL_MS[size] for size in (1, 3, 4, 8)}
    assert PassCosts(measured).ms(32) > 1.25 * true_ms(32)
    assert PassCosts(measured, experts=use()).ms(32) == pytest.approx(true_ms(32))


def test_one_size_teaches_the_price_of_the_others():
    costs = PassCosts(TYPICAL_MS, experts=use())
    for size in [1, 3] * 60:
        costs.observe(size, true_ms(size, 0.3), round(1e6 * use(0.3).expected(size)))
    for size in (1, 3, 12):
        assert costs.ms(size) == pytest.approx(true_ms(size, 0.3), rel=0.02)
    next_reply = PassCosts(costs.table_ms(), experts=use(costs.experts.diversity))
    assert next_reply.ms(12) == pytest.approx(costs.ms(12))


def test_a_probe_of_repeated_tokens_is_corrected_to_text():
    probed = {size: true_ms(size, 0) for size in TYPICAL_MS}
    assert use().as_for_text(probed, dict.fromkeys(probed, 1000)) == pytest.approx(TYPICAL_MS)
    assert use().as_for_text(probed, dict.fromkeys(probed, 0)) == probed


def test_other_sequences_share_fewer_experts_than_neighbours_do():
    costs = PassCosts(TYPICAL_MS, experts=use())
    costs.load = PassLoad(sequences=3, tokens=3)
    assert 1.1 * true_ms(4) < 4 * costs.ms(1) < true_ms(4, 1)


def test_a_table_that_is_cheaper_than_its_experts_gives_no_free_pass():
    costs = PassCosts({1: 20, 32: 23}, experts=use())
    costs.experts.diversity = 0
    assert min(costs.table_ms().values()) > 2


def test_drafts_follow_the_routing_as_the_text_changes():
    text = mixed(600)
    machine = mixture(lambda position: 0.2 if position < 300 else 1)
    by_size = simulate(text, machine, believed=TYPICAL_MS)
    by_experts = simulate(text, machine, believed=TYPICAL_MS, experts=use())
    assert by_experts.speed_up > 1.02 * by_size.speed_up
    assert lengths(by_experts)[30:80].mean() > 2 * lengths(by_experts)[-100:].mean()


@pytest.mark.parametrize("kernels", ["auto", "stock"])
def test_an_engine_learns_a_model_s_routing_and_stores_it(load, runtime, home, tmp_path, kernels):
    """Of four experts each token takes two. A run of one token takes the same two throughout."""
    if not runtime.kernels:
        pytest.skip(runtime.kernels_problem)
    model = tiny.random_model(tmp_path / "model.gguf", architecture="qwen3moe", quant="Q8_0")
    engine = load(model, model, kernels=kernels)

    def diversity_after(prompt, **options):
        generate(engine, prompt, speculation="model", draft_tokens=1, max_tokens=80, **options)
        [stored] = (home / "calibration").glob("*.json")
        return load_calibration(stored).expert_diversity

    varied = diversity_after(LONG_PROMPT[:40], temperature=2, seed=1)
    only_a = Biases(logit_bias={ord("a"): 100.0})
    assert diversity_after("a" * 200, raw=True, biases=only_a) < 0.1 < 0.4 < varied


def test_a_dense_model_is_priced_by_size_alone(load, pair):
    engine = load(*pair)
    generate(engine, max_tokens=4)
    assert engine._calibrator.recall(None)[0].experts is None


def test_stored_calibrations_open_with_and_without_routing():
    stored = ROOT / "tests/fixtures/v1"
    assert load_calibration(stored / "calibration.json").expert_diversity is None
    assert 0 < load_calibration(stored / "calibration-experts.json").expert_diversity < 1
