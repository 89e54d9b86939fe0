"""A model finds its projector wherever people keep it, and never takes another model's."""

import json
import os
from pathlib import Path

import pytest

from app.gguf import model_file
from app.gguf.pairing import check_setup
from app.gguf.projectors import chosen_projector, projector_beside
from app.protocol.errors import InputError
from app.protocol.requests import AUTO_PROJECTOR, Setup
from tests.support.projector_headers import model_header, projector_header

STUDIO, HUB = ".lmstudio/models/maker/repo", "hub/models--maker--repo/snapshots"


@pytest.mark.parametrize(
    ("model", "projector"),
    [
        ("Eye-4B-Q4_K_M.gguf", "mmproj-Eye-4B-Q4_K_M.gguf"),
        ("Eye-4B-UD-Q4_K_XL.gguf", "mmproj-Eye-4B.gguf"),
        ("Eye-4B.i1-Q4_K_M.gguf", "Eye-4B.mmproj-Q8_0.gguf"),
        ("eye-4b-q4_0.GGUF", "Eye_4B-MMPROJ-f16.gguf"),
        ("Eye-4B-Instruct-Q8_0.gguf", "mmproj-Eye-4B-f16.gguf"),
        ("Eye-4B-Q4_K_M.gguf", "mmproj-F16.gguf"),
        ("Eye-4B-Q4_K_M.gguf", "mmproj-model-f16.gguf"),
        ("Eye-4B-Q4_K_M.gguf", "mmproj-model-f16-4B.gguf"),
        ("Eye-4B-Q4_K_M.gguf", "mmproj/mmproj-F16.gguf"),
        ("jan/eye/model.gguf", "jan/eye/mmproj.gguf"),
        ("Q8_0/Eye-4B-Q8_0-00001-of-00001.gguf", "mmproj-BF16.gguf"),
        ("Eye-4B-Q8_0/Eye-4B-Q8_0-00001-of-00001.gguf", "mmproj-Eye-4B-f16.gguf"),
        ("maker_Eye-GGUF_Eye-4B-Q8_0.gguf", "maker_Eye-GGUF_mmproj-model-f16.gguf"),
        (f"{STUDIO}/Tuned-Q8_0.gguf", f"{STUDIO}/mmproj-Base-F16.gguf"),
        (f"{HUB}/new/big/Eye-Q8_0.gguf", f"{HUB}/old/mmproj-F16.gguf"),
        (f"{STUDIO}/Eye-Q8_0.gguf", "home/models/maker/repo/mmproj-F16.gguf"),
    ],
)
def test_it_is_found_as_people_keep_it(tmp_path, model, projector):
    expected = projector_header(tmp_path / projector)
    assert projector_beside(model_header(tmp_path / model)) == expected


@pytest.mark.parametrize(
    ("model", "projector", "its_header"),
    [
        ("Eye-4B.gguf", "mmproj-Eye-4B.gguf", {"width": 96}),
        ("Eye-4B.gguf", "mmproj-Eye-4B.gguf", {"sees": False}),
        ("Eye-4B.gguf", "mmproj-Eye-4B.gguf", {"kind": "idefics3"}),
        ("Eye-4B.gguf", "mmproj-Eye-4B.gguf", {"kind": "qwen3vl_merger", "deepstack": 3}),
        ("Eye-4B.gguf", "mmproj-Other-4B-F16.gguf", {}),
        ("Eye-4B.gguf", "mmproj-F16.gguf", {"name": "Other 4B"}),
        ("Eye-4B.gguf", "mmproj-F16.gguf", {"kind": "qwen3vl_merger"}),
        ("Eye-4B.gguf", "incomplete-mmproj-F16.gguf", {}),
        ("eye/Eye-4B.gguf", "mmproj-F16.gguf", {}),
        ("a_Eye-GGUF_Eye.gguf", "b_Other-GGUF_mmproj-F16.gguf", {}),
        ("home/models/a/one/Eye.gguf", "home/models/a/two/mmproj-F16.gguf", {}),
    ],
)
def test_another_model_s_is_left_alone(tmp_path, model, projector, its_header):
    projector_header(tmp_path / projector, **its_header)
    assert projector_beside(model_header(tmp_path / model)) is None


@pytest.mark.parametrize("name", ["mmproj-F16.gguf", "mmproj-SmolVLM-F16.gguf"])
@pytest.mark.parametrize("folder", ["flat", STUDIO])
def test_smolvlm_s_base_model_has_its_width_and_does_not_get_it(tmp_path, folder, name):
    projector = projector_header(tmp_path / folder / name, kind="idefics3")
    text = model_header(projector.with_name("SmolLM2-Q8_0.gguf"), "llama")
    seeing = model_header(projector.with_name("SmolVLM-Q8_0.gguf"), "llama", tiles=True)
    assert [projector_beside(text), projector_beside(seeing)] == [None, projector]


def test_a_nameless_projector_between_two_likely_models_goes_by_the_headers_or_to_none(tmp_path):
    one, two = (model_header(tmp_path / f"{name}.gguf", name=name) for name in ("One", "Two"))
    projector = projector_header(tmp_path / "mmproj-F16.gguf")
    assert [projector_beside(one), projector_beside(two)] == [None, None]
    projector_header(projector, name="two")
    assert [projector_beside(one), projector_beside(two)] == [None, projector]


def test_other_quantisations_and_unlikely_models_are_no_rivals(tmp_path):
    models = [model_header(tmp_path / f"Eye-{quant}.gguf") for quant in ("Q4_0", "Q8_0")]
    others = model_header(tmp_path / "a.gguf", "qwen3"), model_header(tmp_path / "b.gguf", width=32)
    (tmp_path / "page.gguf").write_text("<html>")
    projector = projector_header(tmp_path / "mmproj-F16.gguf")
    assert list(map(projector_beside, [*models, *others])) == [projector, projector, None, None]


def test_in_a_repository_of_several_models_each_gets_its_own(tmp_path):
    models = [model_header(tmp_path / STUDIO / f"{name}-Q8_0.gguf") for name in ("A", "B", "C")]
    named = [projector_header(tmp_path / STUDIO / f"mmproj-{name}-F16.gguf") for name in "AB"]
    assert list(map(projector_beside, models)) == [*named, None]


def test_llava_s_misstates_its_width_and_needs_a_folder_to_itself(tmp_path):
    model = model_header(tmp_path / "ggml-model-q4_k.gguf", "llama")
    projector = projector_header(tmp_path / "mmproj-model-f16.gguf", kind="mlp", stated_width=768)
    assert projector_beside(model) == projector
    model_header(tmp_path / "Mistral.gguf", "llama")
    assert projector_beside(model) is None


def test_its_own_name_wins_and_then_the_type_that_suits_it(tmp_path):
    small, exact = (model_header(tmp_path / f"Eye-{quant}.gguf") for quant in ("Q4_0", "BF16"))
    for quant in ("F32", "F16", "Q8_0"):
        projector_header(tmp_path / f"mmproj-Eye-{quant}.gguf")
    assert projector_beside(small).name == "mmproj-Eye-Q8_0.gguf"
    assert projector_beside(exact).name == "mmproj-Eye-F16.gguf"
    assert projector_header(tmp_path / "mmproj-Eye-Q4_0.gguf") == projector_beside(small)


def test_ollama_s_manifest_names_it(tmp_path):
    model, other = (model_header(tmp_path / f"blobs/sha256-{digest}") for digest in "ab")
    projector = projector_header(tmp_path / "blobs/sha256-c")
    (folder := tmp_path / "manifests/registry.ollama.ai/library/eye").mkdir(parents=True)
    for tag, digests in {
        "seeing": {"model": "a", "projector": "c"},
        "text": {"model": "b"},
    }.items():
        layers = [
            {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digest}"}
            for kind, digest in digests.items()
        ]
        (folder / tag).write_text(json.dumps({"layers": layers}))
    assert [projector_beside(model), projector_beside(other)] == [projector, None]


@pytest.mark.posix
def test_a_link_finds_the_projector_beside_its_file(tmp_path):
    projector = projector_header(tmp_path / "disk/mmproj-F16.gguf")
    (tmp_path / "link.gguf").symlink_to(model_header(tmp_path / "disk/Eye.gguf"))
    (tmp_path / "loop.gguf").symlink_to(tmp_path / "loop.gguf")
    assert projector_beside(tmp_path / "link.gguf") == projector.resolve()
    assert projector_beside(tmp_path / "loop.gguf") is None


def test_headers_are_read_once_and_changes_are_noticed(tmp_path, monkeypatch):
    read, read_header = [], model_file.read_header
    monkeypatch.setattr(model_file, "read_header", lambda p: read.append(p) or read_header(p))
    model = model_header(tmp_path / "Eye.gguf")
    assert (chosen_projector(model, AUTO_PROJECTOR), read) == (None, [])
    projector = projector_header(tmp_path / "mmproj-F16.gguf")
    assert [chosen_projector(model, AUTO_PROJECTOR) for _ in range(3)] == [projector] * 3
    assert sorted(read) == sorted([model, projector])
    assert chosen_projector(model, None) is None
    os.truncate(projector, projector.stat().st_size - 64)
    assert chosen_projector(model, AUTO_PROJECTOR) is None


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda _: None, "could not be read"),
        (Path.mkdir, "It is a folder"),
        (Path.touch, "is empty"),
        (lambda path: path.write_text("<html>"), "web page"),
        (lambda path: path.write_bytes(projector_header(path).read_bytes()[:-64]), "cut short"),
        (model_header, "not a projector"),
        (lambda path: projector_header(path, sees=False), "for sound"),
        (lambda path: projector_header(path, width=96), "another model than target.gguf.*width"),
        (lambda path: projector_header(path, kind="idefics3"), "tokens for images"),
    ],
)
def test_a_named_projector_that_cannot_work_is_refused(pair, tmp_path, make, cause):
    make(path := tmp_path / "given.gguf")
    with pytest.raises(InputError, match=rf"given\.gguf cannot run.*{cause}"):
        check_setup(Setup(target=str(pair[0]), projector=str(path)))


def test_a_named_projector_needs_only_to_fit(pair, tmp_path):
    path = projector_header(tmp_path / "anything.bin", name="Other 4B")
    assert check_setup(Setup(target=str(pair[0]), projector=str(path))) is None
    assert chosen_projector(pair[0], str(path)) == path
