import json
import subprocess
import sys

import llama_cpp
import pytest
from msgspec.structs import replace

from app.client import doctor
from app.llama.devices import remote_devices
from app.protocol.errors import InputError
from app.runs.opening import open_session
from app.system.progress import Monitor
from tests.support import tiny
from tests.support.counting import SCRIPT, counting_model_with_head
from tests.support.rpc import free_address, rpc_server
from tests.support.running import COMMAND, ROOT, draftscope, draftscope_json

needs_rpc = pytest.mark.skipif(not llama_cpp.llama_supports_rpc(), reason="built without RPC")


@needs_rpc
@pytest.mark.parametrize(
    ("architecture", "layers"), [("llama", ()), ("llama", ("--gpu-layers", 2)), ("qwen35", ())]
)
def test_two_servers_give_the_same_tokens_and_the_draft_stays_here(tmp_path, architecture, layers):
    target, draft = (
        tiny.random_model(tmp_path / f"{n}.gguf", architecture=architecture, quant="Q8_0", noise=n)
        for n in (0, 0.1)
    )
    job = ("generate", "--target", target, "--draft", draft, "--prompt", "Hi", "--seed", 1)
    job += ("--max-tokens", 60, "--threads", 1)
    here = draftscope(*job, "--speculation", "off").stdout
    with rpc_server() as (first, _), rpc_server() as (second, _):
        remote = ("--rpc", first, "--rpc", second, *layers, "--log", tmp_path / "log.json")
        assert draftscope(*job, *remote, "--draft-tokens", 3).stdout == here
        devices = draftscope_json("doctor", "--rpc", f"{first},{second}")["devices"]
    remote = [device["description"] for device in devices if device["kind"] == "remote"]
    assert remote == [first, second]
    [run] = json.loads((tmp_path / "log.json").read_bytes())["runs"]
    assert run["engine"]["target"]["gpu_layers"] == (2 if layers else 3)
    assert run["engine"]["target"]["devices"][:2] == ["RPC0", "RPC1"]
    assert not any("RPC" in device for device in run["engine"]["draft"]["devices"])
    assert 0 < run["stats"]["accepted"] < run["stats"]["drafted"]


@needs_rpc
@pytest.mark.parametrize("kind", ["qwen35", "mimo2 file", "gemma4 file"])
def test_a_head_drafts_for_a_remote_target(tmp_path, kind):
    target, head = counting_model_with_head(tmp_path, kind)
    job = ("generate", "--target", target, "--prompt", "Hi", "--temperature", 0, "--max-tokens", 25)
    job += ("--speculation", "head", "--draft-tokens", 3, *(("--draft", head) if head else ()))
    with rpc_server() as (server, _):
        there = draftscope(*job, "--rpc", server, "--threads", 1, "--log", tmp_path / "log.json")
    assert there.stdout.strip() == SCRIPT[1:26]
    [run] = json.loads((tmp_path / "log.json").read_bytes())["runs"]
    assert run["engine"]["target"]["devices"][0] == "RPC0"
    guesses = [
        (guess["drafter"], guess["outcome"])
        for round_ in run["rounds"]
        for guess in round_["guesses"]
    ]
    assert guesses == [("head", "accepted")] * 18


@needs_rpc
def test_a_server_that_dies_is_named_and_the_session_is_whole(pair, home):
    with rpc_server() as (first, _), rpc_server() as (second, engine):
        job = ["generate", "--target", pair[0], "--prompt", "Hi", "--context", "60000"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen([*COMMAND, *job, "--rpc", f"{first},{second}"], **pipes) as client:
            written = client.stdout.read(20)
            engine.kill()
            written += client.stdout.read()
            assert b"An RPC server went away" in client.stderr.read()
    [run] = open_session(next(home.glob("sessions/*"))).runs
    assert (client.returncode, run.finish_reason, run.text.encode()) == (1, "error", written)


@needs_rpc
def test_an_absent_server_and_a_bad_address_are_explained(pair):
    job, address = ("generate", "--target", pair[0], "--prompt", "Hi", "--rpc"), free_address()
    assert f"{address} cannot be reached" in draftscope(*job, address, status=1).stderr
    assert "HOST:PORT" in draftscope(*job, "nowhere", status=2).stderr
    with rpc_server() as (taken, _):
        assert "Could not listen" in draftscope("rpc-server", taken, status=1).stderr


def test_a_build_without_rpc_says_how_to_get_one(monkeypatch):
    monkeypatch.setattr(llama_cpp, "llama_supports_rpc", lambda: False)
    with pytest.raises(InputError, match="GGML_RPC=ON"):
        remote_devices([free_address()])


def test_doctor_lists_the_prompt_cache_and_its_size(home):
    (folder := home / "prompt-cache").mkdir(parents=True)
    (folder / "0-key.owner").write_bytes(bytes(3000))
    found = draftscope_json("doctor")
    assert (found["folders"]["prompt_cache"], found["prompt_cache_bytes"]) == (str(folder), 3000)
    assert f"prompt cache: {folder} (3 kB)" in draftscope("doctor").stdout.decode()


def test_doctor_says_when_a_gpu_goes_unused(monkeypatch, home):
    assert draftscope_json("doctor")["folders"]["home"] == str(home)
    monkeypatch.setattr(doctor, "gpu_makers", lambda: ["NVIDIA"])
    found = doctor.diagnose(Monitor())
    if doctor.survey((), Monitor()).gpu_backends:
        pytest.skip("this is a GPU build")
    assert found.summary == "CPU-only build, although an NVIDIA GPU is present"
    assert "--backend cuda" in found.advice


def test_doctor_blames_the_driver_when_a_gpu_build_finds_no_device(monkeypatch):
    found = doctor.survey((), Monitor())
    found = replace(found, build=replace(found.build, gpu_offload=False), gpu_backends=("Vulkan",))
    found = replace(found, gpu_problem="Install the driver.")
    monkeypatch.setattr(doctor, "survey", lambda *_: found)
    monkeypatch.setattr(doctor, "gpu_makers", lambda: ["AMD"])
    diagnosis = doctor.diagnose(Monitor())
    assert diagnosis.summary == "Vulkan build with no GPU to use, although an AMD GPU is present"
    assert "driver" in diagnosis.advice


@needs_rpc
@pytest.mark.parametrize("layers", [-1, 2])
@pytest.mark.parametrize("architecture", ["qwen35", "lfm2", "mamba"])
def test_a_long_draft_s_checkpoints_stay_on_the_device(tmp_path, architecture, layers):
    """In a process of its own, since llama.cpp aborts once a server that it knew is gone."""
    target, draft = (
        tiny.random_model(tmp_path / f"{n}.gguf", architecture=architecture, noise=n)
        for n in (0, 0.1)
    )
    with rpc_server() as (server, _):
        command = [sys.executable, "-m", "tests.support.long_drafts", target, draft, server, layers]
        plain, drafted, saved = json.loads(subprocess.check_output(map(str, command), cwd=ROOT))
    assert drafted == plain
    assert saved["on the device"] > 10 > saved["in RAM"]
