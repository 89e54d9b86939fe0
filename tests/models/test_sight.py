"""A model and its projector as one: in the library, in downloads, and where one is missing."""

import shlex
import threading
from pathlib import Path

import numpy as np
import pytest

from app.gguf.projectors import projector_beside, projector_bytes
from app.models.catalogue import load_entries
from app.models.downloads import DownloadRequest, catalogue_request, discard, download_model
from app.models.hub.reference import Reference
from app.models.hub.repository import fetch_repository
from app.models.library import delete_model, list_models
from app.models.shortlist import shortlist_remote
from app.models.sight import can_see, why_blind
from app.protocol.errors import CancelledError, DraftscopeError
from app.system.progress import Monitor
from tests.support import tiny
from tests.support.checkpoints import write_vision_checkpoint
from tests.support.projector_headers import projector_header
from tests.support.running import draftscope, draftscope_json
from tests.support.vision import random_projector

LARGE = np.random.default_rng(0).bytes(3_000_000)


def model_at(path):
    return tiny.random_model(path, architecture="qwen3vl")


def seeing_at(path, projector="mmproj-F16.gguf", seed=0):
    return model_at(path), random_projector(path, seed=seed, path=path.with_name(projector))


def publish(hub, tmp_path, repository="maker/eye", seed=0):
    files = seeing_at(tmp_path / repository / "Eye-Q8_0.gguf", seed=seed)
    hub.add(repository, {file.name: file.read_bytes() for file in files})
    return files


def request(file="Eye-Q8_0.gguf", repository="maker/eye", **fields):
    return DownloadRequest(name="Eye", repository=repository, file=file, **fields)


def test_a_paired_projector_is_part_of_its_model_s_entry(tmp_path):
    model, projector = seeing_at(tmp_path / "a/Eye-Q8_0.gguf")
    random_projector(model, path=model.with_name("mmproj-F32.gguf"))
    bare = model_at(tmp_path / "b/Bare.gguf")
    orphan = random_projector(model, path=tmp_path / "mmproj-Gone.gguf")
    listed = draftscope_json("models", "list", "--dir", tmp_path)
    assert [(entry["path"], entry["usable"], entry["projector"]) for entry in listed] == [
        (str(bare), True, None),
        (str(model), True, str(projector)),
        (str(orphan), False, None),
    ]
    assert listed[1]["profile"]["projector_bytes"] == projector.stat().st_size
    lines = draftscope("models", "list", "--dir", tmp_path).stdout.decode().splitlines()
    assert ["vision" in line for line in lines[1:3]] == [False, True]
    assert "mmproj-Bare.gguf" in lines[3]
    assert str(projector) in lines[4]


def test_the_estimate_counts_the_target_s_projector_and_not_the_draft_s(tmp_path):
    model, projector = seeing_at(tmp_path / "a/Eye.gguf")
    bare = model_at(tmp_path / "b/Bare.gguf")
    neither, as_draft, as_target = (
        draftscope_json("check", *pair)["memory_bytes"]
        for pair in ((bare, bare), (bare, model), (model, bare))
    )
    assert as_draft == neither
    assert as_target - neither == projector_bytes(projector) > projector.stat().st_size


def test_a_projector_is_deleted_with_the_last_model_that_needs_it(home):
    first, shared = seeing_at(home / "models/a/b/Eye-Q8_0.gguf")
    second, third = (model_at(first.with_name(f"Eye-{quant}.gguf")) for quant in ("Q4_0", "Q6_K"))
    own = random_projector(third)
    spare = random_projector(first, path=first.with_name("mmproj-F32.gguf"))
    unrelated = random_projector(first, path=home / "models/mmproj-Other.gguf")
    delete_model(first)
    assert [file.exists() for file in (own, shared, spare)] == [True] * 3
    delete_model(second)
    assert projector_beside(third) == own
    delete_model(third)
    assert list(home.rglob("*.gguf")) == [unrelated]


def test_a_blind_model_names_one_to_fetch_or_else_one_in_the_library(pair, home):
    assert not can_see(pair[0])
    blind = why_blind(pair[0], Monitor())
    assert blind.sentence.startswith("target cannot see images. SmolVLM 256M can")
    assert blind.wanted.repository in blind.command
    model, _ = seeing_at(home / "models/Eye.gguf")
    assert (can_see(model), can_see(model, None)) == (True, False)
    blind = why_blind(pair[0], Monitor())
    assert (blind.alternative.path, blind.wanted) == (str(model), None)


def test_a_damaged_projector_is_named(tmp_path):
    model, projector = seeing_at(tmp_path / "Eye.gguf", "mmproj-Eye.gguf")
    projector.write_bytes(projector.read_bytes()[:-100])
    blind = why_blind(model, Monitor())
    assert (blind.lacks_projector, blind.wanted) == (True, None)
    assert "mmproj-Eye.gguf cannot run. It is cut short" in blind.sentence


def test_another_app_s_model_gets_its_projector_in_our_folder(hub, tmp_path, home):
    _, published = publish(hub, tmp_path)
    model = model_at(Path.home() / ".lmstudio/models/maker/eye/Eye-Q8_0.gguf")
    command = why_blind(model, Monitor()).command.split("`")[1]
    printed = Path(draftscope(*shlex.split(command)[1:]).stdout.decode().strip())
    assert printed == projector_beside(model) == home / "models/maker/eye/mmproj-F16.gguf"
    assert printed.read_bytes() == published.read_bytes()
    assert list(model.parent.iterdir()) == [model]
    assert [entry.projector for entry in list_models()] == [str(printed)]


def test_a_projector_that_cannot_be_had_is_explained(hub, tmp_path, home):
    hub.add("maker/eye", {"Eye.gguf": b"GGUF"})
    for folder, cause in ((home / "models/maker/eye", "no projector"), (tmp_path, "not known")):
        model = model_at(folder / "Eye.gguf")
        assert cause in draftscope("models", "projector", model, status=2).stderr


def test_two_repositories_projectors_of_one_name_stay_apart(hub, tmp_path):
    published = {
        name: publish(hub, tmp_path, name, seed)[1] for seed, name in enumerate(["a/x", "b/x"])
    }
    printed = {name: draftscope("models", "download", name, "Q8_0").stdout for name in published}
    for name, projector in published.items():
        [model] = map(Path, printed[name].decode().splitlines())
        assert model.name == "Eye-Q8_0.gguf"
        assert projector_beside(model).read_bytes() == projector.read_bytes()


@pytest.mark.parametrize(
    ("model", "others", "expected"),
    [
        ("m-Q4_0", "mmproj-F32 mmproj-BF16 mmproj-F16", "mmproj-F16"),
        ("m-Q4_0", "m.mmproj-f16 m.mmproj-Q8_0 m.mmproj-Q4_0", "m.mmproj-Q8_0"),
        ("m-BF16", "mmproj-m-f16 mmproj-m-Q8_0", "mmproj-m-f16"),
        ("Q8_0/m-Q8_0", "mmproj-F16 old/mmproj-Q8_0", "mmproj-F16"),
        ("big/m-Q8_0", "mmproj-Q8_0 big/mmproj-F16", "big/mmproj-F16"),
        ("m-Q8_0", "n-Q8_0 mmproj-n-Q8_0 mmproj-m-F32", "mmproj-m-F32"),
        ("m-Q8_0", "n-Q8_0 mmproj-n-Q8_0", None),
        ("mtp-m-Q8_0", "m-Q8_0 mmproj-F16", None),
        ("mmproj-F32", "m-Q8_0 mmproj-F16", None),
    ],
)
def test_which_projector_a_download_brings(hub, model, others, expected):
    hub.add("a/b", {f"{name}.gguf": b"GGUF" for name in (model, *others.split())})
    repository = fetch_repository("a/b", Monitor())
    projector = repository.projector_for(repository.model(f"{model}.gguf"))
    assert (projector and projector.name.removesuffix(".gguf")) == expected


def test_a_second_quantisation_shares_the_projector_and_a_draft_needs_none(hub, home):
    names = ["m-Q4_0.gguf", "m-F16.gguf", "mmproj-F16.gguf", "mmproj-Q8_0.gguf"]
    hub.add("maker/eye", dict.fromkeys(names, b"GGUF"))
    draftscope("models", "download", "maker/eye", names[0], "--no-projector")
    assert not list(home.rglob("mmproj*"))
    for name in names[:2]:
        download_model(request(name), Monitor())
    assert [path.name for path in home.rglob("mmproj*")] == ["mmproj-Q8_0.gguf"]
    for entry in load_entries():
        assert catalogue_request(entry.target).with_projector
        assert (
            entry.kind not in ("relative", "translated")
            or not catalogue_request(entry.draft).with_projector
        )


@pytest.mark.parametrize("then", ["resume", "discard"])
def test_a_download_that_stops_within_the_projector(hub, home, then):
    hub.add("maker/eye", {"Eye-Q8_0.gguf": b"GGUF", "mmproj-F16.gguf": LARGE})
    hub.hold_after, cancel, wanted, totals = 1_000_000, threading.Event(), request(), set()

    def watch(progress):
        totals.add(progress.total)
        if progress.done >= 1_000_000:
            cancel.set()

    with pytest.raises(CancelledError):
        download_model(wanted, Monitor(watch, cancel))
    assert totals == {4 + len(LARGE)}
    hub.hold_after = None
    if then == "resume":
        assert download_model(wanted, Monitor()).with_name("mmproj-F16.gguf").read_bytes() == LARGE
        assert not hub.storage_requests[-1]["Range"].startswith("bytes=0")
    else:
        discard(wanted)
        assert [path.name for path in home.rglob("*.gguf")] == ["Eye-Q8_0.gguf"]
    assert not list(home.rglob("*.part"))


def test_a_download_says_whether_its_projector_lets_it_see(hub, tmp_path):
    model, _ = publish(hub, tmp_path)
    for_sound = projector_header(tmp_path / "mmproj-F16.gguf", sees=False)
    hub.add("maker/ear", {file.name: file.read_bytes() for file in (model, for_sound)})
    assert "by which it sees" in draftscope("models", "download", "maker/eye", "Q8_0").stderr
    assert "is not a projector" in draftscope("models", "download", "maker/ear", "Q8_0").stderr


def test_a_projector_s_checksum_is_checked(hub, tmp_path, home):
    publish(hub, tmp_path)
    download_model(request(with_projector=False), Monitor())
    hub.corrupts = True
    with pytest.raises(DraftscopeError, match=r"mmproj-F16\.gguf arrived damaged"):
        download_model(request(), Monitor())
    assert not list(home.rglob("mmproj*"))


def test_sizes_and_memory_on_the_hub_are_those_after_the_download(hub, tmp_path):
    model, projector = publish(hub, tmp_path)
    [hit] = draftscope_json("models", "search", "maker/eye")
    assert (hit["sees"], hit["files"][0]["projector_bytes"]) == (True, projector.stat().st_size)
    [remote] = shortlist_remote(Reference("maker/eye"), [], None, Monitor()).targets
    [local] = list_models([model.parent])
    assert remote.profile.stored_bytes == model.stat().st_size + projector.stat().st_size
    assert remote.profile.vision_bytes == local.profile.vision_bytes


def test_smolvlm_is_converted_where_the_hub_has_only_its_checkpoint(hub, pair, tmp_path):
    files = write_vision_checkpoint(tmp_path / "checkpoint").iterdir()
    hub.add("HuggingFaceTB/SmolVLM-256M-Instruct", {path.name: path.read_bytes() for path in files})
    model = download_model(why_blind(pair[0], Monitor()).wanted, Monitor())
    assert [(entry.path, bool(entry.projector)) for entry in list_models()] == [(str(model), True)]
