import re

import pytest
from msgspec.structs import replace

from app.gguf.names import QUANT_IN_NAME
from app.gguf.profile import Profile
from app.models.catalogue import drafts_for, load_catalogue, load_entries
from app.models.hub.repository import HEAD_NAME, fetch_repository
from app.models.inspection import resolve
from app.system.progress import Monitor
from tests.support.running import ROOT


def profile(architecture, family, billions, vocabulary_size, layers=32, active_billions=None):
    return Profile(
        architecture=architecture,
        family=family,
        parameters=int(billions * 1e9),
        active_parameters=int((active_billions or billions) * 1e9),
        quantisation="Q4_K_M",
        size_bytes=int(billions * 6e8),
        context=4096,
        cache_bytes_per_token=0,
        width=4096,
        vocabulary_size=vocabulary_size,
        vocabulary_digest="",
        layers=layers,
    )


def names(target):
    return [draft.name for draft in drafts_for(target)]


QWEN_27B = profile("qwen35", "Qwen3.8-27B", 27, 248320, layers=64)


def test_a_head_comes_first_and_only_for_its_own_model():
    assert names(QWEN_27B) == ["Qwen3.8 27B MTP head", "Qwen3.5 0.8B"]
    for other in ({"family": "Qwen3.6-27B"}, {"family": "qwen35"}, {"layers": 32}):
        assert names(replace(QWEN_27B, **other)) == ["Qwen3.5 0.8B"]


def test_no_head_is_offered_to_a_file_that_has_one_or_is_one():
    assert names(replace(QWEN_27B, has_head=True)) == ["Qwen3.5 0.8B"]
    assert names(replace(QWEN_27B, head_of=("qwen35", 5120, 248320))) == []


@pytest.mark.parametrize("family", ["Gemma-4-31B-It", "gemma 4", "gemma4"])
def test_gemma_4_gets_its_head_and_not_gemma_3s_tokenizer(family):
    assert names(profile("gemma4", family, 31, 262144, layers=60)) == ["Gemma 4 31B MTP head"]


def test_relatives_of_the_same_family_come_first():
    coders = ["Qwen2.5-Coder 0.5B", "Qwen2.5-Coder 0.5B base"]
    assert names(profile("qwen2", "Qwen2.5-Coder", 32, 152064)) == [*coders, "Qwen2.5 0.5B"]
    assert names(profile("qwen2", "Qwen2.5", 7, 152064)) == ["Qwen2.5 0.5B", *coders]


def test_a_relative_shares_the_tokenizer_and_is_much_smaller():
    assert names(profile("llama", "Hermes-3", 8, 128256)) == ["Llama 3.2 1B"]
    assert names(profile("llama", "Llama-3.2", 3.2, 128256)) == []
    assert names(profile("llama", "Llama-2", 13, 32000)) == []


def test_only_a_large_mixture_of_experts_gets_a_relative():
    assert names(profile("qwen3moe", "Qwen3", 30, 151936, active_billions=3.3)) == []
    assert names(profile("qwen3moe", "Qwen3", 235, 151936, active_billions=22)) == ["Qwen3 0.6B"]


@pytest.mark.parametrize("entry", load_entries(), ids=lambda entry: entry.target.name)
def test_an_entry_has_what_its_kind_needs(entry):
    assert (entry.draft is None) == (entry.kind in ("built-in head", "lookup"))
    if entry.kind in ("head", "relative"):
        target = profile(entry.architecture, entry.family, 30, entry.vocabulary_size, entry.layers)
        assert all((entry.architecture, entry.family, entry.vocabulary_size))
        assert entry.draft in drafts_for(target)
    if entry.kind == "head":
        assert HEAD_NAME.search(entry.draft.head)
        assert entry.draft.file.startswith(entry.draft.head)
    elif entry.draft:
        assert entry.draft.billion_parameters
        assert not entry.draft.head
    assert all(QUANT_IN_NAME.fullmatch(model.quantisation) for model in entry.models)


def test_a_name_stands_for_one_file():
    models = {model for entry in load_entries() for model in entry.models}
    assert len({model.name.lower() for model in models}) == len(models)


def test_the_docs_list_every_entry_and_no_other():
    page = (ROOT / "docs/catalogue.md").read_text(encoding="utf-8")
    listed = {
        f"{model.repository}:{model.quantisation}"
        for entry in load_entries()
        for model in entry.models
        if not model.head
    }
    assert set(re.findall(r"`([\w-]+/[\w.-]+:[\w-]+)`", page)) == listed


def test_a_head_is_told_from_a_target_of_its_quantisation(hub):
    pair = next(pair for pair in load_catalogue() if pair.target.name == "Gemma 4 E4B")
    assert pair.target.quantisation == pair.draft.quantisation
    files = ["renamed-Q4_0.gguf", pair.draft.file]
    hub.add(pair.target.repository, dict.fromkeys(files, b"GGUF"))
    repository = fetch_repository(pair.target.repository, Monitor())
    assert [resolve(repository, model.reference).name for model in pair.models] == files
    assert pair.draft.reference.quantisation is None  # or the queue would take them for one
