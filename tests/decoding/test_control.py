"""The controller on simulated machines. Time comes from a table, so nothing here is timed."""

import numpy as np
import pytest

from app.decoding import probe
from app.decoding.control.acceptance import AcceptanceModel
from app.decoding.control.adaptive import CostAwareController
from app.decoding.control.costs import PassCosts
from app.decoding.control.draft import Draft
from app.decoding.control.steady_size import SteadySize
from app.decoding.drafters.base import Proposal
from app.decoding.drafters.lookup import LookupDrafter
from app.decoding.sampling import Sampler
from app.protocol.settings import Sampling
from tests.support.simulation import WRONG, Machine, RecordedTarget, hindsight_speed_up, simulate

SAW_TOOTH = Machine(
    {1: 100, 2: 140, 3: 230, 4: 190, 5: 290, 6: 260, 7: 390, 8: 350, 16: 620}, 10, 4
)
NO_GAIN = Machine({1: 100, 2: 200, 8: 800}, 10, 4)
GPU = Machine({1: 20, 32: 23}, 1, 0.02)


def trace(chances, repeating=False):
    """A draft that is right with each of the given chances, and knows them."""
    random = np.random.default_rng(0)
    reply = list(range(100, 100 + len(chances)))
    guesses = []
    for token, chance in zip(reply, chances, strict=True):
        odds = float(np.log(chance / (1 - chance)))
        guesses.append([token if random.random() < chance else WRONG, odds, max(odds, 0.3)])
    return {"prompt": [*reply, 1] if repeating else [1], "reply": reply, "guesses": guesses}


def mixed(count):
    return trace(
        np.random.default_rng(1).choice([0.2, 0.5, 0.8, 0.98], count, p=[0.2, 0.2, 0.2, 0.4])
    )


def lengths(outcome):
    return np.array([drafted for drafted, _, _ in outcome.rounds])


@pytest.mark.parametrize("machine", [SAW_TOOTH, GPU])
def test_it_beats_every_fixed_length_and_stays_under_hindsight(machine):
    text = mixed(1500)
    best_fixed = max(simulate(text, machine, length=k).speed_up for k in range(9))
    assert best_fixed < simulate(text, machine).speed_up < hindsight_speed_up(text, machine)


def test_a_draft_stops_before_the_end_of_the_reply():
    lookup, history = LookupDrafter(), [*range(50), *range(40)]
    lookup.start(history, None)
    costs, sizes = PassCosts(GPU.pass_ms), range(1, 33)
    controller = CostAwareController([lookup], costs, AcceptanceModel(), sizes, (43).__eq__)
    controller.fill(draft := Draft(history, 30, Sampler(Sampling())))
    assert draft.tokens == [40, 41, 42]


def test_it_skips_a_size_that_costs_more_than_the_next():
    drafted = lengths(simulate(mixed(600), SAW_TOOTH))[:-3]
    assert np.mean(drafted == 3) > 0.2
    assert np.mean(drafted == 2) < 0.02


def test_it_drafts_nothing_where_checking_costs_as_much_as_writing():
    outcome = simulate(mixed(300), NO_GAIN)
    assert lengths(outcome).sum() == 0
    assert outcome.speed_up > 0.99


def test_a_draft_that_cannot_pay_for_its_reading_is_left_out():
    nearly_linear = Machine({1: 80, 2: 130, 3: 175, 4: 218, 8: 450, 16: 600}, 14, 6)
    assert simulate(mixed(300), nearly_linear).speed_up == pytest.approx(1)
    assert lengths(simulate(mixed(300), nearly_linear, names=["model"])).sum() > 0


def test_a_translated_draft_is_asked_only_where_a_poor_draft_would_pay():
    text = mixed(300) | {"translated": True}
    two_cores = Machine({1: 111, 2: 155, 4: 223, 8: 381}, 23, 6)
    assert lengths(simulate(text, two_cores)).sum() == 0
    assert simulate(mixed(300), two_cores).speed_up > 1.07
    assert simulate(text, GPU).speed_up > 0.97 * simulate(mixed(300), GPU).speed_up


LONG_CHAT = Machine({1: 100, 4: 110, 16: 250}, 8, 1)


@pytest.mark.parametrize(("earlier_tokens", "drafts"), [(0, False), (300, True)])
def test_a_long_prompt_is_weighed_against_the_whole_conversation(earlier_tokens, drafts):
    """Reading it takes 60 passes, which a reply of 100 tokens cannot win back."""
    text = mixed(100) | {"unread": 6000, "earlier_tokens": earlier_tokens}
    assert (simulate(text, LONG_CHAT).speed_up > 1.5) == drafts


def test_a_draft_catches_up_within_a_long_reply_with_no_long_pause():
    outcome = simulate(mixed(2000) | {"unread": 12_000}, LONG_CHAT)
    assert lengths(outcome)[:150].sum() == 0
    assert lengths(outcome)[-300:].mean() > 1.5
    assert max(elapsed_ms for *_, elapsed_ms in outcome.rounds) < 11 * LONG_CHAT.pass_ms[1]


def test_a_useless_draft_costs_little_more_than_its_reading():
    reading_share = SAW_TOOTH.token_prefill_ms / SAW_TOOTH.pass_ms[1]
    assert simulate(trace([0.02] * 600), SAW_TOOTH).speed_up > 1 - reading_share - 0.01


def test_a_confidently_wrong_draft_is_found_out():
    text = trace([0.98] * 600)
    text["guesses"] = [[WRONG, *signals] for _, *signals in text["guesses"]]
    assert lengths(simulate(text, SAW_TOOTH))[15:].mean() < 0.05


def test_cheap_verification_makes_long_drafts():
    text = trace([0.95] * 600)
    assert lengths(simulate(text, GPU)).mean() > 1.5 * lengths(simulate(text, SAW_TOOTH)).mean()


def test_drafts_lengthen_with_the_delay_of_a_network():
    text, means = mixed(1500), []
    for delay_ms in (0, 5, 20):
        machine = Machine({1: 10 + delay_ms, 32: 72 + delay_ms}, 1, 0.02)
        means.append(lengths(simulate(text, machine)).mean())
    assert means[0] < 0.95 * means[1] < 0.9 * means[2]


def test_a_long_copy_is_left_to_lookup():
    text = trace([0.9] * 400, repeating=True)
    drafted, kept, elapsed_ms = simulate(text, GPU).rounds[5]
    assert (kept, drafted > 24) == (drafted + 1, True)
    assert elapsed_ms <= GPU.pass_ms[32]


def test_it_starts_drafting_again_when_the_text_turns_easy():
    outcome = simulate(trace([0.02] * 400 + [0.98] * 400), SAW_TOOTH)
    assert lengths(outcome)[200:380].mean() < 0.1
    assert lengths(outcome)[-30:-2].mean() > 2


def test_it_recovers_from_a_noisy_spell():
    random, text = np.random.default_rng(0), mixed(2000)
    noisy = simulate(text, SAW_TOOTH, slowdown=lambda n: random.uniform(1, 6) if n < 100 else 1)
    del noisy.rounds[:300]
    assert noisy.speed_up > 0.96 * simulate(text, SAW_TOOTH).speed_up


def test_it_recovers_from_a_calibration_that_made_every_batch_look_useless():
    text = mixed(3000)
    misled = simulate(text, SAW_TOOTH, believed={1: 100, 24: 2400})
    del misled.rounds[:-300]
    assert misled.speed_up > 0.9 * simulate(text, SAW_TOOTH).speed_up


def test_a_block_is_paid_for_once_so_a_slow_block_drafter_gains():
    slow_draft, text = Machine({1: 100, 32: 160}, 90, 0.1), trace([0.95] * 600)
    by_token, by_block = (
        simulate(text | {"block": size}, slow_draft, names=["model"]) for size in (1, 8)
    )
    assert (by_token.speed_up < 1.1, by_block.speed_up > 2.5) == (True, True)
    drafted, _, elapsed_ms = simulate(text | {"block": 8}, slow_draft, ["model"], 8).rounds[0]
    assert (drafted, elapsed_ms) == (8, pytest.approx(90 + PassCosts(slow_draft.pass_ms).ms(9)))


def test_a_drafter_that_is_too_sure_of_itself_is_rated_lower_for_that_reply():
    model, proposal = AcceptanceModel(), Proposal("model", 1, 0.5, (0.0, 0.0))
    for number in range(45):  # right one time in three, which is too often for the excess misses
        model.learn(model.rate([proposal]), 1 if number % 3 == 2 else 2)
    in_that_reply = model.rate([proposal])[0].acceptance
    model.start()
    assert in_that_reply < 0.39 < 0.43 < model.rate([proposal])[0].acceptance


WITH_CUDA_GRAPHS = Machine({1: 5, 32: 6.5}, 0.4, 0.01, settling_ms=(3, 5))


@pytest.mark.parametrize("text", [mixed(1500), trace([0.7] * 1500)], ids=["mixed", "even"])
def test_where_a_change_of_size_costs_time_it_keeps_up_with_the_best_fixed_length(text):
    knowing, naive = (simulate(text, WITH_CUDA_GRAPHS, knows_settling=it) for it in (True, False))
    best_fixed = max(simulate(text, WITH_CUDA_GRAPHS, length=k).speed_up for k in range(9))
    assert 1.2 * naive.speed_up < 0.95 * best_fixed < knowing.speed_up


def test_padding_ends_once_it_has_cost_as_much_as_a_change():
    steady, costs = SteadySize((3, 5)), PassCosts(WITH_CUDA_GRAPHS.pass_ms)
    steady.can_pad, sizes = True, []
    for needed, most in [(12, 99), (3, 99), *[(1, 99)] * 40, (4, 99), (1, 2)]:
        sizes.append(steady.padded(needed, most, costs.ms))
        steady.steady_ms(sizes[-1], 5)
    assert (sizes[:17], sizes[-4:]) == ([12] * 17, [1, 1, 4, 1])


def test_the_probe_times_a_device_in_its_steady_state(monkeypatch):
    target = RecordedTarget(WITH_CUDA_GRAPHS, lambda _: 1)
    monkeypatch.setattr(probe.time, "perf_counter", lambda: target.now_ms / 1000)
    evaluate = target.evaluate
    target.evaluate = lambda tokens, rows: np.zeros((len(evaluate(tokens, rows)), 1))
    probing = probe.Probe(target, range(100), offloaded=True)
    list(probing.try_sizes([4, 32]))
    assert probing.costs_ms() == pytest.approx({1: 5, 4: 5.145, 32: 6.5}, rel=0.01)
    assert probing.settling_ms() == pytest.approx([3, 5])
