"""The converter against Hugging Face's own implementation (tests/tools/make_reference.py).

Granite is held against a reference in NumPy.
"""

import json
import threading

import filelock
import gguf
import numpy as np
import pytest

from app.gguf.model_file import open_model
from app.models.conversion import convert
from app.protocol.errors import CancelledError, InputError
from app.system.progress import Monitor
from tests.support.checkpoints import FAMILIES, GRANITES, write_checkpoint
from tests.support.granite_reference import granite_logits
from tests.support.running import ROOT, draftscope, generate, target_sequence

REFERENCE = json.loads((ROOT / "tests/fixtures/reference.json").read_text())


def largest_logit_error(load, path, name):
    model, expected = target_sequence(load(path)), REFERENCE["models"][name]
    assert [model.model.tokenizer.encode(text) for text in REFERENCE["texts"]] == expected["ids"]
    errors = []
    for position, row in expected["rows"].items():
        model.roll_back(0)
        logits = model.evaluate(expected["tokens"][: int(position) + 1], 1)[0]
        errors.append(np.abs(logits[row["ids"]] - row["logits"]).max())
    return max(errors)


@pytest.mark.parametrize("family", FAMILIES)
def test_ids_and_logits_match_the_reference(load, tmp_path, family):
    folder = write_checkpoint(tmp_path / family, family, shards=2 if family == "qwen3" else 1)
    convert(str(folder), "F16", tmp_path / "out.gguf", Monitor())
    assert largest_logit_error(load, tmp_path / "out.gguf", family) < 0.02


@pytest.mark.parametrize("family", GRANITES)
def test_granite_matches_the_reference(load, tmp_path, family):
    folder, tokens = write_checkpoint(tmp_path / family, family), list(range(3, 270, 11))
    convert(str(folder), "F32", tmp_path / "out.gguf", Monitor())
    logits = target_sequence(load(tmp_path / "out.gguf")).evaluate(tokens, len(tokens))
    assert np.abs(logits - granite_logits(folder, tokens)).max() < 0.02


def test_quantising_a_mixture_leaves_its_router_in_full_precision(load, tmp_path):
    folder, output = write_checkpoint(tmp_path / "checkpoint", "granitemoe"), tmp_path / "out.gguf"
    convert(str(folder), "Q4_0", output, Monitor())
    types = {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(output).tensors}
    assert types["blk.1.ffn_gate_inp.weight"] == "F32"
    assert types["blk.1.ffn_gate_exps.weight"] == types["blk.1.ffn_up_exps.weight"] == "Q4_0"
    assert generate(load(output), max_tokens=3).finished.reason != "error"


def test_experts_of_another_size_than_the_config_says_are_refused(tmp_path):
    path = write_checkpoint(tmp_path / "checkpoint", "granitemoe") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"intermediate_size": 64}))
    with pytest.raises(InputError, match=r"input_linear\.weight does not have the shape"):
        convert(str(path.parent), "Q8_0", tmp_path / "out.gguf", Monitor())


@pytest.mark.real
def test_real_weights_match_the_reference_within_quantisation(load, real_pair):
    assert largest_logit_error(load, real_pair[0], "smollm2") < 1.0


@pytest.mark.parametrize("quant", ["Q8_0", "Q4_0", "q4_k_m"])
def test_each_quantisation_runs(load, tmp_path, quant):
    folder, output = write_checkpoint(tmp_path / "checkpoint", "qwen2"), tmp_path / "né w.gguf"
    draftscope("models", "convert", folder, "--quant", quant, "--output", output)
    assert open_model(output).profile.quantisation == quant.upper()
    assert (
        generate(load(output), max_tokens=3).started.rendered_prompt == "<|im_start|>Hi<|im_end|>"
    )
    assert {path.name for path in tmp_path.iterdir()} <= {"checkpoint", output.name, "home"}


def test_a_gguf_can_be_requantised(pair, tmp_path):
    convert(str(pair[0]), "Q4_0", tmp_path / "model.gguf", Monitor())
    assert open_model(tmp_path / "model.gguf").profile.quantisation == "Q4_0"


def test_what_a_killed_conversion_left_is_removed_and_a_live_one_s_is_not(pair, tmp_path):
    for name in ("dead", "live"):
        (tmp_path / f".converting-{name}").mkdir()
        (tmp_path / f".converting-{name}/quantised.tmp").touch()
    with filelock.FileLock(tmp_path / ".converting-live/.lock"):
        convert(str(pair[0]), "Q4_0", tmp_path / "out.gguf", Monitor())
    assert {path.name for path in tmp_path.iterdir()} == {".converting-live", "out.gguf"}


@pytest.mark.parametrize("stage", ["converting", "quantising"])
def test_a_disk_that_fills_meanwhile_is_named(pair, tmp_path, stage):
    source = (
        write_checkpoint(tmp_path / "checkpoint", "qwen2") if stage == "converting" else pair[0]
    )
    (tmp_path / "out").mkdir()
    job = ("models", "convert", source, "--output", tmp_path / "out/model.gguf")
    assert "ulimit -f" in draftscope(*job, shell="ulimit -f 60; {}", status=1).stderr
    assert list((tmp_path / "out").iterdir()) == []


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        ("config.json", lambda data: data.replace(b'"qwen2"', b'"mamba"'), "'mamba'"),
        ("config.json", lambda data: data[:40], "damaged"),
        ("tokenizer.json", lambda data: data.replace(b'"Split"', b'"Metaspace"'), "another kind"),
        ("tokenizer.json", None, "tokenizer.json is missing"),
        ("model.safetensors", lambda data: data[:-9], "cut short"),
        ("model.safetensors", lambda _: b"version https://git-lfs", "damaged"),
    ],
)
def test_a_bad_checkpoint_is_explained_and_the_old_output_kept(tmp_path, file, damage, cause):
    path, output = write_checkpoint(tmp_path / "checkpoint", "qwen2") / file, tmp_path / "out.gguf"
    output.write_bytes(b"earlier")
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(InputError, match=cause):
        convert(str(path.parent), "Q8_0", output, Monitor())
    assert output.read_bytes() == b"earlier"


@pytest.mark.parametrize("stage", ["Converting", "Quantising"])
def test_a_cancel_leaves_nothing_behind(tmp_path, stage):
    folder, cancel = write_checkpoint(tmp_path / "checkpoint", "qwen2"), threading.Event()
    monitor = Monitor(lambda progress: progress.stage.startswith(stage) and cancel.set(), cancel)
    with pytest.raises(CancelledError):
        convert(str(folder), "Q8_0", tmp_path / "out.gguf", monitor)
    assert list(tmp_path.iterdir()) == [folder]
