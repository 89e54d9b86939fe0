import json

import pytest

from app import __version__
from app.gguf.model_file import open_model
from app.models.library import list_models
from app.models.traits import traits_of
from tests.support import tiny

TEMPLATES = {
    "GLM-4.7-Flash": ["Reasoning", "Tools"],
    "HuggingFaceTB-SmolLM3-3B": ["Reasoning"],
    "LFM2.5-8B-A1B": ["Reasoning", "Tools"],
    "LFM2.5-Instruct": ["Tools"],
    "Mistral-Small-3.2-24B-Instruct-2506": ["Tools"],
    "Qwen-Qwen2.5-7B-Instruct": ["Tools"],
    "Qwen-Qwen3-0.6B": ["Reasoning", "Tools"],
    "Qwen3-Coder": ["Tools"],
    "Qwen3.5-4B": ["Reasoning", "Tools"],
    "MiniMax-M3": ["Reasoning", "Tools"],
    "Apriel-1.6-15b-Thinker-fixed": ["Reasoning", "Tools"],
    "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B": ["Reasoning", "Tools"],
    "google-gemma-2-2b-it": [],
    "google-gemma-4-31B-it": ["Reasoning", "Tools"],
    "ibm-granite-granite-4.0": ["Tools"],
    "meta-llama-Llama-3.1-8B-Instruct": ["Tools"],
    "microsoft-Phi-3.5-mini-instruct": [],
    "openai-gpt-oss-120b": ["Reasoning", "Tools"],
}


def names(path):
    return [trait.name for trait in traits_of(open_model(path, or_head=True).profile)]


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_real_template_gives_its_model_s_traits(llama_source, tmp_path, name):
    template = (llama_source / f"models/templates/{name}.jinja").read_text("utf-8")
    assert names(tiny.random_model(tmp_path / "m.gguf", template=template)) == TEMPLATES[name]


def test_the_header_tells_of_experts_heads_and_a_missing_template(tmp_path):
    assert names(tiny.random_model(tmp_path / "e.gguf", architecture="qwen3moe")) == ["Experts"]
    assert names(tiny.random_model(tmp_path / "b.gguf", template="")) == ["No chat template"]
    assert names(tiny.model_with_head(tmp_path / "one", "qwen35")[0]) == ["Head"]
    assert list(map(names, tiny.model_with_head(tmp_path / "two", "qwen35 file"))) == [[], ["Head"]]


def test_profiles_that_were_cached_without_the_traits_are_read_again(home, monkeypatch):
    monkeypatch.setattr("app.models.dry_run.DryRunner.problem", lambda *_: None)
    tiny.random_model(home / "models/m.gguf", template="<think>")
    list_models()
    cache = json.loads((home / "library-cache.json").read_bytes())
    [known] = cache["files"].values()
    for name in ("reasons", "calls_tools", "has_chat_template"):
        del known["profile"][name]
    cache["release"] = f"{__version__}, {len(known['profile'])} fields"
    (home / "library-cache.json").write_text(json.dumps(cache))
    assert list_models()[0].profile.reasons
