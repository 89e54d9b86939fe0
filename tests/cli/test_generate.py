import json
import os
import signal
import subprocess

import jsonschema
import psutil
import pytest

from app.runs.opening import open_session
from tests.support.bad_files import BAD_FILES
from tests.support.running import COMMAND, ROOT, draftscope, has_ended, wait_until

SCHEMA = json.loads((ROOT / "docs/export.schema.json").read_text())


def logged(tmp_path, *arguments):
    result = draftscope("generate", *arguments, "--log", tmp_path / "log.json")
    export = json.loads((tmp_path / "log.json").read_bytes())
    jsonschema.validate(export, SCHEMA)
    return result, export["runs"]


@pytest.fixture
def endless(pair):
    """A `generate` that has begun to write, with its engine's process."""
    arguments = ["--target", pair[0], "--draft", pair[1], "--context", "60000", "--prompt", "Hi"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "generate", *arguments], **pipes) as process:
        assert process.stderr.readline().startswith(b"Note: The target was trained on 2,048")
        assert process.stdout.read(20)
        yield process, psutil.Process(process.pid).children()[0]
        process.kill()


def test_stdout_is_exactly_the_logged_text(pair, tmp_path, home):
    models = ("--target", pair[0], "--draft", pair[1])
    result, [run] = logged(
        tmp_path, *models, "--prompt", "Hi", "--max-tokens", 60, "--draft-tokens", 3
    )
    assert (
        result.stdout.decode() == run["text"] == "".join(token["text"] for token in run["tokens"])
    )
    assert (len(run["tokens"]), run["finish_reason"]) == (60, "length")
    assert run["stats"]["drafted"] == sum(len(round_["drafted"]) for round_ in run["rounds"]) > 0
    assert str(pair[0].parent) not in json.dumps(run)

    [stored] = (home / "sessions").iterdir()
    draftscope("export", stored, "--format", "json", "--output", tmp_path / "exported.json")
    assert (tmp_path / "exported.json").read_bytes() == (tmp_path / "log.json").read_bytes()

    seed = run["request"]["options"]["sampling"]["seed"]
    again = ("--prompt", "Hi", "--max-tokens", 60, "--seed", seed, "--speculation", "off")
    assert draftscope("generate", *models, *again).stdout == result.stdout


def test_compare_reports_a_measured_speed_up_and_sameness(pair, tmp_path):
    arguments = ("--target", pair[0], "--prompt", "Hi", "--max-tokens", 20, "--compare")
    result, [run, alone] = logged(tmp_path, *arguments)
    assert "Identical to the target alone, in all 20 tokens" in result.stderr
    assert result.stdout.decode() == run["text"]
    speeds = [reply["stats"]["tokens_per_second"] for reply in (run, alone)]
    most = run["stats"]["tokens_per_pass"]
    assert run["stats"]["speed_up"] == pytest.approx(min(speeds[0] / speeds[1], most))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_prompt_file_reads_alike_however_it_was_saved(pair, tmp_path, encoding):
    text = "Résumé of the café’s menu:\nsoup"
    (tmp_path / "prompt.txt").write_text(text, encoding, newline="\r\n")
    arguments = (
        "--target",
        pair[0],
        "--prompt-file",
        tmp_path / "prompt.txt",
        "--raw",
        "--max-tokens",
        1,
    )
    assert logged(tmp_path, *arguments)[1][0]["prompt_tokens"] == list(text.encode())


@pytest.mark.posix
def test_bytes_that_are_not_text_in_an_argument_are_replaced(pair, tmp_path):
    arguments = ("--target", pair[0], "--prompt", os.fsdecode(b"a\xff"), "--raw", "--max-tokens", 1)
    assert logged(tmp_path, *arguments)[1][0]["rendered_prompt"] == "a\ufffd"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--temperature", "-1"], "Temperature is -1"),
        (["--top-p", "nan"], "Top-p is nan"),
        (["--repeat-penalty", "1e39"], "Repeat penalty is 1e+39"),
        (["--repeat-penalty", "1e-39"], "Repeat penalty is 1e-39"),
        (["--temperature", "1e308"], "Temperature is 1e+308"),
        (["--max-tokens", "0"], "Token limit is 0"),
        (["--draft-tokens", "many"], "auto or a number"),
        (["--draft-tokens", "65"], "0 to 64"),
        (["--stop", ""], "stop string is empty"),
        (["--threads", "0"], "threads is 0"),
        (["--draft", "nowhere.gguf"], "nowhere.gguf"),
        (["--speculation", "model"], "needs a draft"),
        (["--context", "8"], "has 21 tokens, and the context holds 8"),
        (["--prompt-file", "also.txt"], "in one way"),
        (["--log", "no/such/folder/log.json"], "does not exist"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_cause(pair, home, arguments, cause):
    result = draftscope("generate", "--target", pair[0], "--prompt", "Hi", *arguments, status=2)
    assert cause in result.stderr
    assert result.stdout == b""
    assert not (home / "sessions").exists()


def test_a_pair_that_cannot_work_is_explained_before_anything_loads(pair, tmp_path, home):
    BAD_FILES["EAGLE-3 drafter head"](draft := tmp_path / "d.gguf")
    result = draftscope(
        "generate", "--target", pair[0], "--draft", draft, "--prompt", "Hi", status=2
    )
    assert "EAGLE-3" in result.stderr
    assert not (home / "calibration").exists()


def test_a_model_that_llama_cpp_refuses_gives_its_reason(pair, tmp_path):
    (tmp_path / "odd.gguf").write_bytes(pair[0].read_bytes().replace(b"llama", b"alpac"))
    result = draftscope("generate", "--target", tmp_path / "odd.gguf", "--prompt", "Hi", status=2)
    assert "unknown model architecture: 'alpac'" in result.stderr


def test_the_commands_never_import_qt(pair):
    arguments = ("--target", pair[0], "--prompt", "Hi", "--max-tokens", 1)
    imports = draftscope("generate", *arguments, PYTHONPROFILEIMPORTTIME="1").stderr
    assert "app.cli.generate" in imports
    assert "PySide6" not in imports


def stored_run(home):
    return open_session(next((home / "sessions").iterdir())).runs[0]


@pytest.mark.posix
def test_ctrl_c_exits_with_130_and_keeps_the_session(endless, home):
    process, engine = endless
    process.send_signal(signal.SIGINT)
    _, errors = process.communicate()
    assert (process.returncode, errors) == (130, b"Cancelled.\n")
    assert stored_run(home).finished.reason == "cancelled"
    assert has_ended(engine.pid)


def test_the_engine_does_not_outlive_a_killed_parent(endless, home):
    process, engine = endless
    process.kill()
    wait_until(lambda: has_ended(engine.pid))
    assert stored_run(home).tokens


@pytest.mark.posix
def test_a_dead_engine_is_reported_and_the_session_kept(endless, home):
    process, engine = endless
    engine.send_signal(signal.SIGABRT)
    _, errors = process.communicate()
    assert (process.returncode, b"on SIGABRT" in errors) == (1, True)
    assert stored_run(home).finish_reason == "error"


def test_a_closed_pipe_ends_it_quietly(endless):
    process, engine = endless
    process.stdout.close()
    assert process.stderr.read() == b""
    wait_until(lambda: has_ended(engine.pid))


@pytest.mark.real
def test_real_weights_give_the_same_tokens_with_and_without_speculation(real_pair, tmp_path):
    edit = json.loads((ROOT / "resources/examples.json").read_text())[1]["prompt"]
    arguments = ("--target", real_pair[0], "--draft", real_pair[1], "--prompt", edit, "--compare")
    _, [run, alone] = logged(
        tmp_path, *arguments, "--temperature", 0, "--max-tokens", 140, "--draft-tokens", 3
    )
    assert [token["id"] for token in run["tokens"]] == [token["id"] for token in alone["tokens"]]
    assert "def " in run["text"]
    assert run["stats"]["accepted"] > 30


@pytest.mark.posix
def test_sigterm_stops_in_good_order_and_is_seen_to_have_ended_it(endless, home):
    process, _ = endless
    process.terminate()
    process.communicate()
    assert process.returncode == -signal.SIGTERM
    assert stored_run(home).finished.reason == "cancelled"


def test_odd_json_in_a_file_is_read_or_refused_with_its_cause(pair, tmp_path):
    (messages := tmp_path / "m.json").write_text('[{"role": "user", "content": "Hi \\ud83d"}]')
    asked = "generate", "--target", pair[0], "--max-tokens", 1, "--messages", messages
    draftscope(*asked, "--log", tmp_path / "log.json")
    assert (
        "Hi \ufffd"
        in json.loads((tmp_path / "log.json").read_bytes())["runs"][0]["rendered_prompt"]
    )
    (schema := tmp_path / "s.json").write_text('{"items":' * 400 + "{}" + "}" * 400)
    assert "nested 401 deep" in draftscope(*asked, "--json-schema", schema, status=2).stderr
