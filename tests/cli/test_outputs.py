"""No command writes over what it was given."""

import json
import shutil

import pytest

from tests.support import tiny
from tests.support.checkpoints import write_checkpoint
from tests.support.running import ROOT, draftscope

SESSION = ROOT / "tests/fixtures/v1/session.jsonl"
GENERATE = "generate --target t-00001-of-00002.gguf --max-tokens 3"


@pytest.fixture
def given(tmp_path, home, pair, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (home / "sessions").mkdir(parents=True)
    shutil.copy(SESSION, home / "sessions/chat.jsonl")
    shutil.copy(pair[1], "d.gguf")
    tiny.random_model(tmp_path / "t.gguf", shard_tensors=11)
    write_checkpoint(tmp_path / "checkpoint", "qwen2")
    (tmp_path / "runs.csv").write_text("prompt\nHi\n")
    (tmp_path / "link").symlink_to("d.gguf")
    return lambda: {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "export chat --output home/sessions/chat.jsonl",
        f"{GENERATE} --prompt-file runs.csv --log ./runs.csv",
        f"{GENERATE} --prompt-file - --log runs.csv",
        f"{GENERATE} --prompt Hi --log t-00002-of-00002.gguf",
        f"{GENERATE} --prompt Hi --draft d.gguf --speculation off --log link",
        "models convert d.gguf --quant Q4_0 --output link",
        "models convert t-00001-of-00002.gguf --output t-00002-of-00002.gguf",
        "models convert checkpoint --output checkpoint/model.safetensors",
        "bench --target d.gguf --prompts runs.csv --out .",
    ],
)
def test_an_input_is_never_the_output(given, command):
    before = given()
    result = draftscope(*command.split(), shell="{} < runs.csv", status=2)
    assert "is one of the inputs" in result.stderr
    assert given() == before


def test_standard_output_is_appended_to(given, tmp_path):
    (tmp_path / "log").write_text("earlier\n")
    draftscope("export", "chat", "--output", "/dev/stdout", shell="{} >> log")
    earlier, export = (tmp_path / "log").read_text().splitlines()
    assert (earlier, json.loads(export)["format_version"]) == ("earlier", 1)


@pytest.mark.posix
def test_a_conversion_can_be_piped_or_repeated_in_its_checkpoint_s_folder(given, tmp_path):
    piped = draftscope("models", "convert", "checkpoint", "--output", "/dev/stdout").stdout
    (tmp_path / "checkpoint/out.gguf").write_text("an earlier result")
    draftscope("models", "convert", "checkpoint", "--output", "checkpoint/out.gguf")
    assert piped == (tmp_path / "checkpoint/out.gguf").read_bytes()
