import pytest
from msgspec.structs import replace

from app.gguf.header import read_header
from app.gguf.pairing import Vocabulary, judge
from app.models.advice import pair_warnings
from app.models.estimate import expected_speed_up
from app.models.inspection import inspect_local
from tests.support import tiny
from tests.support.bad_files import BAD_FILES
from tests.support.running import draftscope, draftscope_json

GB = 10**9


def extra(count):
    return {"extra_tokens": [f"<pad{n}>" for n in range(count)]}


def verdict_on(*paths):
    return judge(*(Vocabulary.of(read_header(path)) for path in paths))


@pytest.mark.parametrize(
    ("changes", "kind", "accepted", "words"),
    [
        ({}, "compatible", True, "same 260 tokens"),
        ({"add_bos": True}, "compatible", False, "different start or end tokens"),
        (extra(128), "mapped", True, "the draft has 128 more tokens, from token 260 ('<pad0>')"),
        (extra(129), "mapped", False, "129 more"),
        ({"renamed": {4: "<four>"}}, "mapped", True, "token 4"),
        (
            {"renamed": {256: "<|begin|>"}},
            "mapped",
            False,
            "'<|im_start|>' in the target and '<|begin|>'",
        ),
        ({"renamed": {n: f"t{n}" for n in range(60, 160)}}, "translated", False, "token 60"),
    ],
)
def test_verdicts(pair, tmp_path, changes, kind, accepted, words):
    verdict = verdict_on(pair[0], tiny.random_model(tmp_path / "draft.gguf", **changes))
    assert (verdict.verdict, verdict.llama_cpp_accepts) == (kind, accepted)
    assert words in verdict.reason


@pytest.mark.parametrize(
    ("target", "draft", "kind"),
    [
        ("phi-3", "llama-spm", "mapped"),
        ("refact", "starcoder", "mapped"),
        ("gpt-2", "starcoder", "translated"),
        ("llama-spm", "deepseek-coder", "translated"),
        ("gpt-2", "gpt-2", "compatible"),
    ],
)
def test_verdicts_on_real_vocabularies(vocabularies, target, draft, kind):
    assert verdict_on(vocabularies(target), vocabularies(draft)).verdict == kind


def test_check_exits_with_0_on_any_verdict(pair, tmp_path):
    assert draftscope_json("check", *pair)["verdict"] == "compatible"
    assert b"of RAM free" in draftscope("check", *pair).stdout
    BAD_FILES["LoRA"](tmp_path / "lora.gguf")
    verdict = draftscope_json("check", pair[0], tmp_path / "lora.gguf")
    assert (verdict["verdict"], verdict["llama_cpp_accepts"]) == ("unusable", False)
    assert "lora.gguf" in verdict["reason"]
    draftscope("check", pair[0], tmp_path / "absent.gguf", status=2)


def test_estimates_and_warnings_follow_size(pair):
    def model(billions, active=None):
        sizes = {"parameters": billions * GB, "active_parameters": (active or billions) * GB}
        if active:  # a token uses two experts, which are half of its parameters
            in_experts = billions - active / 2
            sizes |= {"experts": round(4 * in_experts / active), "experts_used": 2}
            sizes["expert_parameters"] = int(in_experts * GB)
        return replace(inspect_local(pair[0]).profile, size_bytes=billions * GB, **sizes)

    def estimate(target, draft, on_gpu=False):
        return expected_speed_up(target, draft, on_gpu=on_gpu, measured=None)

    assert estimate(model(32), model(1), on_gpu=True) > estimate(model(32), model(1)) > 1
    assert estimate(model(32), model(24)) < 1
    assert estimate(model(32, active=3), model(1)) < 1.05
    # With as many active parameters, a draft wakes more experts where there are more to wake.
    dense, few, many = (estimate(model(size, active=16), model(1)) for size in (16, 20, 320))
    assert dense > 1.03 * few > 1.1 * many
    assert pair_warnings(model(32), model(1)) == []
    assert "too large" in pair_warnings(model(32), model(14))[0]
    assert "mixture of experts" in pair_warnings(model(32, active=6), model(1))[0]
