"""The loop's edge cases, through llama.cpp, on models that write a known text."""

import pytest

from app.protocol.errors import InputError
from tests.support import tiny
from tests.support.running import generate, ids, origins

ALPHABET = b":abcdefghijklmnopqrstuvwxyz"
EVERY_K = pytest.mark.parametrize("k", [None, 0, 1, 2, 3, 5, 8, 16, 64])


@pytest.fixture(scope="module")
def alphabet(tmp_path_factory):
    return tiny.scripted_model(tmp_path_factory.mktemp("scripted") / "abc.gguf", ALPHABET)


@pytest.fixture(scope="module")
def engine(load, alphabet):
    return load(alphabet, alphabet)


def test_a_perfect_draft_gives_exactly_these_origins(engine):
    run = generate(engine, speculation="model", draft_tokens=3, max_tokens=10)
    assert (run.text, origins(run)) == ("abcdefghij", "paaabaaabp")
    assert [(r.drafted, r.accepted) for r in run.rounds[:2]] == [((), 0), (tuple(b"bcd"), 3)]
    assert [token.round for token in run.tokens] == [0, 1, 1, 1, 1, 2, 2, 2, 2, 3]


def test_a_rejection_is_recorded_with_both_probabilities(load, alphabet, tmp_path):
    draft = tiny.scripted_model(tmp_path / "draft.gguf", b":abcXYZ")
    run = generate(load(alphabet, draft), speculation="model", draft_tokens=4, max_tokens=6)
    assert origins(run)[:4] == "paac"
    guesses = run.rounds[1].guesses
    assert [(g.label, g.outcome, g.drafter) for g in guesses] == [
        ("b", "accepted", "model"),
        ("c", "accepted", "model"),
        ("X", "rejected", "model"),
        ("Y", "unchecked", "model"),
    ]
    assert [g.draft_probability for g in guesses] == [1, 1, 1, 1]
    assert [g.target_probability for g in guesses] == [1, 1, 0, None]
    assert run.guess_for(3) == guesses[2]


def test_lookup_copies_from_the_prompt(load, alphabet):
    run = generate(load(alphabet), "abcdeXYZ:", raw=True, draft_tokens=6, max_tokens=8)
    assert (run.text, origins(run)[:6]) == ("abcdefgh", "paaaac")
    assert {guess.drafter for guess in run.rounds[1].guesses} == {"lookup"}


def test_off_drafts_nothing_whatever_the_length(engine):
    run = generate(engine, speculation="off", draft_tokens=4)
    assert origins(run) == "p" * 27


@EVERY_K
def test_an_end_token_inside_a_draft_ends_the_reply(engine, k):
    run = generate(engine, draft_tokens=k)
    assert (run.text, run.finish_reason) == (ALPHABET[1:].decode(), "end")
    assert ids(run) == [*ALPHABET[1:], tiny.END]
    assert run.stats.accepted == origins(run).count("a")


@EVERY_K
def test_a_stop_string_inside_a_draft_is_cut_off(engine, k):
    run = generate(engine, draft_tokens=k, stop=("xyz", "efg"))
    assert (run.text, run.finish_reason, len(run.tokens)) == ("abcd", "stop", 7)
    assert run.stats.accepted == origins(run).count("a")


@EVERY_K
def test_a_near_miss_of_a_stop_string_is_kept(engine, k):
    run = generate(engine, draft_tokens=k, stop=("cdeX", "ijk!"), max_tokens=10)
    assert [token.text for token in run.tokens] == list("abcdefghij")


@EVERY_K
@pytest.mark.parametrize("limit", [1, 2, 7])
def test_the_token_limit_is_met_exactly(engine, k, limit):
    run = generate(engine, draft_tokens=k, max_tokens=limit)
    assert (ids(run), run.finish_reason) == (list(ALPHABET[1 : limit + 1]), "length")


@EVERY_K
def test_a_context_that_fills_mid_round_ends_the_reply(load, alphabet, k):
    run = generate(load(alphabet, alphabet, context=14), "123:", raw=True, draft_tokens=k)
    assert (run.text, run.finish_reason) == ("abcdefghij", "context")


@EVERY_K
def test_a_character_may_span_two_origins(load, tmp_path, k):
    target = tiny.scripted_model(tmp_path / "fox.gguf", ":a🦊z".encode())
    draft = tiny.scripted_model(tmp_path / "smile.gguf", ":a😀z".encode())
    run = generate(load(target, draft), speculation="model", draft_tokens=k)
    assert [token.text for token in run.tokens] == ["a", "", "", "", "🦊", "z", ""]
    assert run.tokens[1].label == "\\xf0"
    if k and k >= 3:
        assert origins(run)[1:4] == "aac"


def test_a_prompt_longer_than_the_context_is_refused_with_both_counts(load, alphabet):
    engine = load(alphabet, context=100)
    with pytest.raises(InputError, match=r"has 150 tokens.* holds 100"):
        generate(engine, "x" * 150, raw=True)
    with pytest.raises(InputError, match=r"has about 9000000 tokens"):
        generate(engine, "x y" * 3_000_000, raw=True)
    assert generate(engine, "x" * 98 + ":", raw=True).text == "a"


def test_an_empty_prompt_is_explained(engine):
    with pytest.raises(InputError, match="empty"):
        generate(engine, "", raw=True)


def test_the_speed_counts_all_the_time_after_the_first_token(engine):
    run = generate(engine, draft_tokens=3, time_baseline=True)
    stats = run.stats
    assert stats.tokens_per_second == pytest.approx(1000 * 26 / run.rounds[-1].end_ms)
    assert stats.generation_ms > stats.draft_ms + stats.verify_ms > 0
    assert stats.baseline.source == "passes"
    assert generate(engine, draft_tokens=3).stats.speed_up is None
