import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.gguf.header import HeaderError, parse_header
from app.gguf.profile import Profile
from app.models import library
from app.models.dry_run import CRASHES
from app.models.library import find_model
from app.protocol.errors import InputError
from tests.support import tiny
from tests.support.architectures import ARCHITECTURES
from tests.support.bad_files import BAD_FILES
from tests.support.running import draftscope, draftscope_json, generate, ids


def place(source, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(source.read_bytes())
    return path


@pytest.mark.parametrize("words", BAD_FILES)
def test_a_file_that_cannot_run_is_listed_and_refused_for_one_reason(tmp_path, words):
    BAD_FILES[words](tmp_path / "model.gguf")
    [entry] = library.list_models([tmp_path])
    assert not entry.usable
    assert words in entry.problem
    refusal = draftscope("generate", "--target", entry.path, "--prompt", "Hi", status=2)
    assert entry.problem in refusal.stderr


@given(st.lists(st.tuples(st.integers(0, 6000), st.binary(min_size=1, max_size=8)), max_size=4))
def test_a_damaged_header_raises_only_header_errors(pair, changes):
    data = bytearray(pair[0].read_bytes()[:9000])
    for at, replacement in changes:
        data[at : at + len(replacement)] = replacement
    with suppress(HeaderError):
        assert Profile.of(parse_header(bytes(data)), len(data)).cache_bytes_per_token >= 0


def test_list_gives_the_promised_json(pair, tmp_path):
    good = place(pair[0], tmp_path / "módels [1]" / "deep" / "Good.GGUF")
    for ignored in ("notes.txt", "x.gguf.123.part", "incomplete-x.gguf", "._Good.gguf"):
        good.with_name(ignored).write_text("no")
    (good.parent / "circle").symlink_to(tmp_path)
    [entry] = draftscope_json("models", "list", "--dir", tmp_path, "--dir", good.parent)
    assert (entry["path"], entry["usable"], entry["problem"]) == (str(good), True, None)
    facts = {"architecture": "llama", "quantisation": "Q8_0", "context": 2048, "parameters": 90_944}
    assert facts.items() <= entry["profile"].items()
    assert (
        "does not exist" in draftscope("models", "list", "--dir", tmp_path / "no", status=2).stderr
    )


def test_a_split_model_is_one_entry_and_any_shard_loads_it(load, tmp_path):
    first = tiny.random_model(tmp_path / "modèles 模型" / "big.gguf", shard_tensors=8)
    shards = sorted(first.parent.iterdir())
    [entry] = library.list_models([first.parent])
    assert (entry.path, entry.name, len(shards)) == (str(first), "big", 3)
    assert entry.profile.size_bytes == sum(shard.stat().st_size for shard in shards)
    whole = tiny.random_model(tmp_path / "whole.gguf")
    assert ids(generate(load(shards[2]), max_tokens=9)) == ids(generate(load(whole), max_tokens=9))
    for shard in (shards[1], shards[0]):
        shard.unlink()
        [entry] = library.list_models([first.parent])
        assert shard.name in entry.problem


@pytest.mark.posix
def test_other_apps_models_are_found_once_and_never_deleted(pair, tmp_path, monkeypatch):
    monkeypatch.setattr("app.models.discovery.OLLAMA_SERVICE", tmp_path / "none")
    monkeypatch.setattr("sys.platform", "linux")
    user = Path.home()
    place(pair[0], user / ".lmstudio/models/maker/model/studio.gguf")
    place(pair[0], tmp_path / "moved/maker/model/moved.gguf")
    (user / ".lmstudio/settings.json").write_text(
        json.dumps({"downloadsFolder": str(tmp_path / "moved")})
    )
    place(pair[0], user / ".local/share/Jan/data/llamacpp/models/org/jan/model.gguf")
    place(pair[0], user / ".local/share/nomic.ai/GPT4All/all.gguf")
    place(pair[0], user / ".ollama/models/blobs/sha256-ab")
    manifest = user / ".ollama/models/manifests/registry.ollama.ai/library/smol/135m"
    manifest.parent.mkdir(parents=True)
    layers = [{"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:ab"}]
    manifest.write_text(json.dumps({"layers": layers}))
    blob = place(pair[0], user / ".cache/huggingface/hub/models--a--b/blobs/123")
    for commit in ("c1", "c2"):
        (blob.parents[1] / "snapshots" / commit).mkdir(parents=True)
        (blob.parents[1] / "snapshots" / commit / "cached.gguf").symlink_to(blob)

    entries = library.list_models()

    assert [(entry.name, entry.source) for entry in entries] == [
        ("all", "GPT4All"),
        ("cached", "Hugging Face cache"),
        ("jan", "Jan"),
        ("moved", "LM Studio"),
        ("smol:135m", "Ollama"),
        ("studio", "LM Studio"),
    ]
    assert find_model("SMOL:135m").name == "sha256-ab"
    for entry in entries:
        with pytest.raises(InputError, match="not in Draftscope's folder"):
            library.delete_model(Path(entry.path))


@pytest.mark.posix
def test_deleting_takes_every_shard_and_follows_no_link(pair, home, tmp_path):
    first = tiny.random_model(home / "models" / "big.gguf", shard_tensors=8)
    library.delete_model(first)
    assert list(first.parent.iterdir()) == []
    outside = place(pair[0], tmp_path / "elsewhere" / "theirs.gguf")
    (home / "models" / "linked").symlink_to(outside.parent)
    with pytest.raises(InputError):
        library.delete_model(home / "models" / "linked" / "theirs.gguf")


def test_pairs_are_linked_and_headers_are_read_once(pair, home, monkeypatch):
    folder = home / "models"
    place(pair[0], folder / "a.gguf")
    tiny.random_model(folder / "b.gguf", extra_tokens=["<x>"])
    tiny.random_model(folder / "c.gguf", renamed={n: f"c{n}" for n in range(99)})
    cold = library.list_models()
    assert [[Path(path).stem for path in entry.pairs_with] for entry in cold] == [["b"], ["a"], []]
    with monkeypatch.context() as patch:
        patch.setattr(library, "open_model", None)
        assert library.list_models() == cold
    (folder / "a.gguf").write_text("")
    assert [entry.usable for entry in library.list_models()] == [True, True, False]


@pytest.mark.parametrize("kind", ["qwen35 file", "gemma4 file"])
def test_a_head_pairs_with_its_target_alone(pair, home, kind):
    target, head = tiny.model_with_head(home / "models", kind)
    tiny.random_model(home / "models/other.gguf", architecture=kind.split()[0], width=96)
    entries = {Path(entry.path): entry for entry in library.list_models()}
    assert (entries[head].usable, entries[head].pairs_with) == (False, [str(target)])
    assert entries[head].profile.cache_bytes_per_token == (0 if "gemma" in kind else 256)
    assert b"MTP head" in draftscope("models", "list").stdout
    [advice] = draftscope_json("models", "drafts", target, "--local")
    assert (advice["path"], "A head" in advice["reason"]) == (str(head), True)


def test_an_ambiguous_name_is_not_guessed(pair, home):
    for folder in ("one", "two"):
        place(pair[0], home / "models" / folder / "same.gguf")
    with pytest.raises(InputError, match="Several models"):
        find_model("same")


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ({"architecture": "gemma3", "extra_tensors": ["v.patch_embd.weight"]}, "only Ollama runs"),
        ({"architecture": "gemma4", "extra_tensors": ["a.conv.weight"]}, "only Ollama runs"),
        ({"architecture": "gptoss"}, "only Ollama runs"),
        (
            {"architecture": "qwen35", "values": {"qwen35.rope.dimension_sections": [3, 3, 2]}},
            "only Ollama runs",
        ),
        ({"architecture": "of-next-year"}, "newer llama.cpp"),
        ({"values": {"tokenizer.ggml.pre": "of-next-year"}}, "newer llama.cpp"),
        ({"values": {"llama.block_count": 3}}, "another publisher"),
        ({"architecture": "qwen3tts"}, "speech model"),
    ],
)
def test_what_llama_cpp_would_refuse_is_not_called_usable(pair, tmp_path, shape, words):
    bad = tiny.random_model(tmp_path / "a.gguf", **shape)
    good = place(pair[0], tmp_path / "b.gguf")
    usable, refused = library.list_models([tmp_path])
    assert (usable.path, usable.usable, refused.usable) == (str(good), True, False)
    assert words in refused.problem
    refusal = draftscope("generate", "--target", bad, "--prompt", "Hi", status=2)
    assert refused.problem in refusal.stderr


def test_a_file_that_crashes_llama_cpp_costs_only_its_own_place(pair, tmp_path):
    values = {"gemma4.attention.shared_kv_layers": 4}
    tiny.random_model(tmp_path / "a.gguf", architecture="gemma4", values=values)
    place(pair[0], tmp_path / "b.gguf")
    assert [entry.problem for entry in library.list_models([tmp_path])] == [None, CRASHES]


def test_every_architecture_is_usable_and_gets_one_dry_run(tmp_path, monkeypatch):
    for name in ARCHITECTURES:
        tiny.random_model(tmp_path / f"{name}.gguf", architecture=name, quant="Q8_0")
    tiny.model_with_head(tmp_path, "mimo2")
    assert {entry.problem for entry in library.list_models([tmp_path])} == {None}
    monkeypatch.setattr("app.models.dry_run.EngineProcess", None)
    assert len(library.list_models([tmp_path])) == len(ARCHITECTURES) + 1


@pytest.mark.posix
def test_a_manifest_list_of_ollamas_leads_to_its_gguf_for_llama_cpp(pair, tmp_path):
    blobs = tmp_path / "blobs"
    for runner, model in (("ggml", pair[0]), ("llamacpp", pair[1])):
        place(model, blobs / f"sha256-{runner}")
        layer = {"mediaType": "application/vnd.ollama.image.model", "digest": f"sha256:{runner}"}
        (blobs / f"sha256-of-{runner}").write_text(json.dumps({"layers": [layer]}))
    listed = [
        {"digest": f"sha256:of-{runner}", "runner": runner}
        for runner in ("mlx", "ggml", "llamacpp")
    ]
    (blobs / "sha256-list").write_text(json.dumps({"manifests": listed, "layers": None}))
    link = tmp_path / "manifests-v2/ollama.com/library/smol/latest"
    link.parent.mkdir(parents=True)
    link.symlink_to(blobs / "sha256-list")
    [entry] = library.list_models([tmp_path])
    assert (entry.name, Path(entry.path).name) == ("smol:latest", "sha256-llamacpp")
