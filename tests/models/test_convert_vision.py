"""SmolVLM through the converter. Its encoder is held against a reference in NumPy."""

import json
import threading
from contextlib import closing
from functools import partial

import gguf
import numpy as np
import pytest

from app.gguf.projectors import projector_beside
from app.llama.projector import Projector
from app.models.conversion import convert
from app.protocol.errors import CancelledError, InputError
from app.system.progress import Monitor
from tests.support.checkpoints import write_checkpoint, write_vision_checkpoint
from tests.support.real_vision import picture_of_text, real_vlm_fixture  # noqa: F401
from tests.support.running import draftscope, generate, ids, origins, target_sequence
from tests.support.siglip_reference import siglip_rows
from tests.support.vision import picture, showing


@pytest.fixture
def checkpoint(tmp_path):
    return write_vision_checkpoint(tmp_path / "checkpoint")


@pytest.mark.parametrize(
    ("quant", "tolerance"), [("F32", 0.002), ("F16", 0.003), ("BF16", 0.02), ("Q4_0", 0.04)]
)
def test_the_encoder_matches_the_reference(load, runtime, checkpoint, tmp_path, quant, tolerance):
    path = convert(str(checkpoint), quant, tmp_path / "out.gguf", Monitor())
    pixels = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    weights = load(tmp_path / "out.gguf").pair.target.weights
    with closing(Projector(runtime, path, weights.handle, 1, use_gpu=False)) as projector:
        *tiles, _overview = projector.encode(64, 64, pixels.tobytes(), lambda: None)
    corners = [(0, 0), (0, 32), (32, 0), (32, 32)]
    expected = [siglip_rows(checkpoint, pixels[y : y + 32, x : x + 32]) for y, x in corners]
    assert np.linalg.norm(np.subtract(tiles, expected)) < tolerance * np.linalg.norm(expected)


def test_the_language_model_is_that_of_the_same_weights_alone(load, checkpoint, tmp_path):
    logits = []
    for folder in (checkpoint, write_checkpoint(tmp_path / "text", "llama3")):
        convert(str(folder), "F32", output := tmp_path / f"{folder.name}.gguf", Monitor())
        logits.append(target_sequence(load(output)).evaluate(list(range(3, 200, 7)), 1).copy())
    assert np.array_equal(*logits)
    assert [path.name for path in tmp_path.glob("mmproj*")] == ["mmproj-checkpoint.gguf"]


def test_the_command_writes_both_and_prints_the_model(load, checkpoint, tmp_path):
    output, projector = tmp_path / "né w.gguf", tmp_path / "mmproj-né w.gguf"
    result = draftscope("models", "convert", checkpoint, "--quant", "Q4_K_M", "--output", output)
    assert result.stdout.decode().splitlines() == [str(output)]
    assert projector.name in result.stderr
    types = {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(projector).tensors}
    assert types["v.blk.1.ffn_up.weight"] == types["mm.model.fc.weight"] == "Q8_0"
    assert types["v.blk.1.ffn_down.weight"] == "F16"
    assert types["v.patch_embd.weight"] == types["v.position_embd.weight"] == "F32"
    engine = load(output)
    plain, seen = (
        generate(engine, messages=[showing("Hi", *images)], max_tokens=2)
        for images in ((), (picture(0, 64, 64),))
    )
    assert len(seen.started.prompt_tokens) > len(plain.started.prompt_tokens) + 5 * 16


def test_a_repository_s_preprocessor_is_fetched_too(hub, checkpoint, tmp_path):
    hub.add("maker/eyes", {path.name: path.read_bytes() for path in checkpoint.iterdir()})
    projector = convert("maker/eyes", "Q8_0", tmp_path / "out.gguf", Monitor())
    assert projector_beside(tmp_path / "out.gguf") == projector == tmp_path / "mmproj-out.gguf"


def test_requantising_brings_the_projector_along(checkpoint, tmp_path):
    first = convert(str(checkpoint), "F16", tmp_path / "a.gguf", Monitor())
    (tmp_path / "elsewhere").mkdir()
    convert(str(tmp_path / "a.gguf"), "Q4_0", output := tmp_path / "elsewhere/b.gguf", Monitor())
    assert projector_beside(output).read_bytes() == first.read_bytes()


def test_a_text_model_written_over_it_does_not_get_the_old_projector(checkpoint, tmp_path):
    convert(str(checkpoint), "Q8_0", output := tmp_path / "out.gguf", Monitor())
    assert projector_beside(output)
    convert(str(write_checkpoint(tmp_path / "text", "llama3")), "Q8_0", output, Monitor())
    assert projector_beside(output) is None


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (None, "preprocessor_config.json is missing"),
        ({"scale_factor": 4}, r"mm\.model\.fc\.weight does not have the shape"),
        ({"vision_config": {"hidden_size": "wide"}}, "damaged"),
        ({"text_config": {"model_type": "mamba"}}, "'mamba'"),
    ],
)
def test_a_bad_checkpoint_is_explained_and_nothing_written(checkpoint, tmp_path, change, cause):
    config = checkpoint / "config.json"
    if change:
        config.write_text(json.dumps(json.loads(config.read_text()) | change))
    else:
        (checkpoint / "preprocessor_config.json").unlink()
    with pytest.raises(InputError, match=cause):
        convert(str(checkpoint), "Q8_0", tmp_path / "out.gguf", Monitor())
    assert list(tmp_path.iterdir()) == [checkpoint]


def test_a_cancel_after_the_projector_leaves_neither_file(checkpoint, tmp_path):
    cancel = threading.Event()
    monitor = Monitor(lambda progress: "Quantising" in progress.stage and cancel.set(), cancel)
    with pytest.raises(CancelledError):
        convert(str(checkpoint), "Q8_0", tmp_path / "out.gguf", monitor)
    assert list(tmp_path.iterdir()) == [checkpoint]


@pytest.mark.posix
def test_two_files_cannot_go_down_one_pipe(checkpoint):
    result = draftscope("models", "convert", checkpoint, "--output", "/dev/stdout", status=2)
    assert (result.stdout, "projector" in result.stderr) == (b"", True)


@pytest.mark.real
def test_real_smolvlm_reads_a_picture_alike_with_and_without_a_draft(load, real_vlm, real_pair):
    """SmolLM2 cannot see the saying, and guesses its end from its start."""
    saying = "The quick brown fox jumps over the lazy dog"
    messages = [showing("What does the text say?", picture_of_text(saying))]
    ask = partial(generate, load(real_vlm, real_pair[0]), messages=messages, max_tokens=40)
    drafted, alone = ask(draft_tokens=3), ask(speculation="off")
    assert saying.lower() in alone.answer.lower()
    assert ids(drafted) == ids(alone)
    assert ("a" in origins(drafted), "a" in origins(alone)) == (True, False)
