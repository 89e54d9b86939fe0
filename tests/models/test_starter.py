from pathlib import Path

import pytest

from app.gguf.model_file import open_model
from app.models.starter import DRAFT, TARGET
from tests.support.checkpoints import write_checkpoint
from tests.support.running import draftscope, draftscope_json


@pytest.mark.parametrize("mirror", [False, True])
def test_a_ready_file_is_taken_and_a_missing_one_converted(hub, pair, tmp_path, home, mirror):
    hub.is_mirror = mirror
    ready = {"other-Q4_0.gguf": b"no", "smollm2.q8_0.gguf": pair[0].read_bytes()}
    hub.add(f"unsloth/{TARGET.name}-GGUF", ready)
    files = write_checkpoint(tmp_path / "checkpoint", "llama3").iterdir()
    hub.add(f"HuggingFaceTB/{DRAFT.name}", {path.name: path.read_bytes() for path in files})

    paths = draftscope_json("models", "starter")

    assert Path(paths["target"]).read_bytes() == pair[0].read_bytes()
    assert open_model(Path(paths["draft"])).profile.quantisation == "Q8_0"
    assert not list(home.rglob("*.safetensors"))
    hub.requests.clear()
    assert draftscope_json("models", "starter") == paths
    assert hub.requests == []


def test_generate_uses_the_starter_pair_by_default(hub, pair):
    for model, path in zip((TARGET, DRAFT), pair, strict=True):
        hub.add(f"unsloth/{model.name}-GGUF", {f"{model.name}-Q8_0.gguf": path.read_bytes()})
    options = ("--speculation", "model", "--draft-tokens", 2, "--max-tokens", 9)
    assert "guesses accepted" in draftscope("generate", "--prompt", "Hi", *options).stderr


def test_offline_mode_is_explained(hub):
    assert "HF_HUB_OFFLINE" in draftscope("models", "starter", status=1, HF_HUB_OFFLINE="1").stderr
    assert hub.requests == []
