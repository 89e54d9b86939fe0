"""Closed streams, limits, odd paths and odd names."""

import json
import os
import shutil
import signal
import subprocess
from functools import partial

import pytest

from app.runs.opening import open_session
from tests.support.running import COMMAND, draftscope


@pytest.fixture
def generate(pair):
    return "generate", "--target", pair[0], "--max-tokens", 4, "--temperature", 0


def test_the_prompt_can_be_piped_in(generate, home):
    draftscope(*generate, "--prompt-file", "-", stdin="¿Qué?\r\n".encode())
    [session] = home.glob("sessions/*")
    assert open_session(session).runs[0].request.prompt == "¿Qué?\n"
    closed = draftscope(*generate, "--prompt-file", "-", shell="{} <&-", status=2)
    assert "Standard input is closed" in closed.stderr


@pytest.mark.parametrize(("shell", "cause"), [("{} >&-", "closed"), ("{} >/dev/full", "is full")])
def test_a_result_that_cannot_be_printed_is_a_failure(generate, shell, cause):
    for command in ((*generate, "--prompt", "Hi"), ["--version"], ["models", "list", "--json"]):
        errors = draftscope(*command, shell=shell, status=1).stderr
        assert "standard output" in errors
        assert cause in errors


@pytest.mark.parametrize("shell", ["{} 2>&-", "{} 2>/dev/full", "{} <&-"])
def test_the_other_streams_are_not_needed(generate, shell):
    expected = draftscope(*generate, "--prompt", "Hi").stdout
    assert draftscope(*generate, "--prompt", "Hi", shell=shell).stdout == expected
    assert draftscope(*generate, shell=shell, status=2).stdout == b""


@pytest.mark.posix
def test_ctrl_c_during_the_imports_is_quiet():
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
    options = {"stderr": subprocess.PIPE, "env": environment, "preexec_fn": heed}
    with subprocess.Popen([*COMMAND, "doctor"], **options) as process:
        next(line for line in process.stderr if b"msgspec" in line)
        process.send_signal(signal.SIGINT)
        assert [line for line in process.stderr if not line.startswith(b"import time")] == []
    assert process.returncode == 130


@pytest.mark.posix
def test_a_home_whose_path_is_not_utf_8(generate, tmp_path, monkeypatch):
    home = tmp_path / os.fsdecode(b"caf\xe9")
    monkeypatch.setenv("DRAFTSCOPE_HOME", str(home))
    assert json.loads(draftscope("doctor", "--json").stdout)["folders"]["home"].endswith(
        "caf\ufffd"
    )
    draftscope(*generate, "--prompt", "Hi")
    [session] = home.glob("sessions/*")
    draftscope("export", session.stem, "--output", home / "out.md")
    converted = draftscope("models", "convert", generate[2], "--output", home / "out.gguf")
    assert os.path.isfile(converted.stdout.strip())
    assert "Set DRAFTSCOPE_HOME" in draftscope("models", "starter", status=2).stderr


@pytest.mark.posix
def test_escape_codes_in_a_file_s_name_stay_text(pair, tmp_path, home):
    (home / "models").mkdir(parents=True)
    model = shutil.copy(pair[1], home / "models/\x1b]0;title\x07\x9b31m.gguf")
    (home / "models/\x1b[2Jbroken.gguf").touch()
    (tmp_path / "set.txt").write_text("Hi")
    bench = ("bench", "--target", pair[0], "--prompts", tmp_path / "set.txt", "--out", tmp_path)
    bench += ("--draft", model, "--config", "speculation=lookup", "--max-tokens", 4, "--repeats", 1)
    for command, status in (
        (bench, 0),
        (["models", "list"], 0),
        (["models", "list", "--json"], 0),
        (["models", "drafts", pair[0], "--local"], 0),
        (["doctor", model], 2),
    ):
        result = draftscope(*command, status=status)
        shown = result.stdout.decode() + result.stderr
        assert "title" in shown
        assert not set(shown) & set("\x1b\x07\x9b"), command


@pytest.mark.parametrize("kilobytes", [30_000, 120_000, 2_000_000])
def test_a_limit_on_memory_is_named(generate, kilobytes):
    job = (*generate, "--prompt", "Hi", "--context", 2**23)
    result = draftscope(*job, shell=f"ulimit -v {kilobytes}; {{}}", status=1)
    assert "by `ulimit -v`" in result.stderr


def test_a_chat_on_a_full_disk_leaves_no_empty_session(generate, home):
    result = draftscope(*generate, "--prompt", "Hi", shell="ulimit -f 0; {}")
    assert result.stdout
    assert "The session was not saved" in result.stderr
    assert "ulimit -f" in result.stderr
    assert [path for path in home.rglob("*") if path.is_file()] == []
