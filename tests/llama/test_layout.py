"""Weights on the CPU: too large for memory, or beside a device, which here is an RPC server."""

import json
import sys
from contextlib import closing
from dataclasses import replace

import llama_cpp
import msgspec
import numpy as np
import psutil
import pytest

from app.experiments.configuration import offload_flags
from app.gguf.model_file import open_model
from app.gguf.offload import Offload
from app.llama.devices import DeviceHandle, remote_devices
from app.llama.layout import choose_layout
from app.protocol.requests import Setup
from app.protocol.settings import PLAIN_CACHE
from app.runs.baseline import baseline_setup
from tests.support import tiny
from tests.support.offloading import (
    CONTEXT,
    cpu_work,
    just_enough_for,
    mixture,
    pretend_devices_have,
)
from tests.support.rpc import rpc_server
from tests.support.running import draftscope, generate, ids, target_sequence

needs_rpc = pytest.mark.skipif(not llama_cpp.llama_supports_rpc(), reason="built without RPC")
TOKENS = list(range(40))


def pretend_ram(monkeypatch, free_bytes):
    monkeypatch.setattr("app.llama.layout.available_bytes", lambda: free_bytes)


def logits(engine):
    with closing(target_sequence(engine)) as sequence:
        passes = TOKENS[:35], TOKENS[35:39], TOKENS[39:]
        return np.vstack([sequence.evaluate(tokens, len(tokens)).copy() for tokens in passes])


@pytest.mark.real
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("kernels", ["auto", "stock"])
def test_a_model_too_large_for_memory_is_never_copied(load, real_pair, monkeypatch, kernels):
    def anonymous_bytes():
        memory = psutil.Process().memory_info()
        return memory.rss - memory.shared

    def copied_share():
        """What closing it gives back, which pages that malloc had kept cannot hide."""
        with closing(load(path, kernels=kernels, gpu_layers=0, context=768).pair.target):
            loaded_bytes = anonymous_bytes()
        return (loaded_bytes - anonymous_bytes()) / path.stat().st_size

    path = real_pair[1]  # Q4_0, which stock repacks
    assert copied_share() > 0.9
    pretend_ram(monkeypatch, 2**19)
    assert copied_share() < 0.4


@pytest.mark.parametrize("architecture", ["llama", "qwen3moe", "qwen35"])
def test_a_mapped_model_has_the_packed_ones_bits_and_says_that_it_is_mapped(
    load, tmp_path, monkeypatch, architecture
):
    path = tiny.random_model(tmp_path / "m.gguf", architecture=architecture, quant="Q4_0")
    packed = load(path, gpu_layers=0)
    pretend_ram(monkeypatch, 2**19)
    mapped = load(path, gpu_layers=0)
    assert np.array_equal(logits(mapped), logits(packed))
    usual, slow = (generate(engine, max_tokens=1).started for engine in (packed, mapped))
    assert (slow.engine.build, slow.exact) == (usual.engine.build, usual.exact)
    assert (usual.notices, "does not fit" in slow.notices[0]) == ([], True)
    assert not slow.engine.is_timed_like(usual.engine)


@pytest.mark.parametrize(
    ("experts", "offload", "kind", "is_ours", "layout"),
    [
        (32, Offload(3, 1), "gpu", True, "packed"),
        (32, Offload(3, 1), "gpu", False, "plain"),
        (16, Offload(3, 1), "gpu", True, "plain"),
        (32, Offload(2, 2), "gpu", True, "plain"),
        (32, Offload(3, 0), "gpu", True, "plain"),
        (16, Offload(2, 0), "remote", True, "packed"),
    ],
)
def test_weights_stay_plain_where_a_gpu_reads_prompts_with_them(
    tmp_path, experts, offload, kind, is_ours, layout
):
    file, devices = open_model(mixture(tmp_path / "m.gguf", experts)), [DeviceHandle(0, kind)]
    chosen = choose_layout(file, offload, devices, CONTEXT, PLAIN_CACHE, on_our_kernels=is_ours)
    assert chosen == layout


def test_only_the_cpus_share_must_fit_in_ram_unless_the_gpu_uses_that_too(tmp_path, monkeypatch):
    file = open_model(mixture(tmp_path / "m.gguf", 32))
    file.__dict__["expert_bytes"] = dict.fromkeys((0, 1), 10**10)
    file.__dict__["profile"] = msgspec.structs.replace(file.profile, size_bytes=21 * 10**9)

    def layout(cpu_experts, kind):
        offload, devices = Offload(3, cpu_experts), [DeviceHandle(0, kind)]
        return choose_layout(file, offload, devices, CONTEXT, PLAIN_CACHE, on_our_kernels=True)

    pretend_ram(monkeypatch, 16 * 10**9)
    monkeypatch.setattr("app.llama.devices.gpu_backends", lambda: ("CUDA",))
    layouts = layout(1, "gpu"), layout(2, "gpu"), layout(1, "integrated")
    assert layouts == ("packed", "mapped", "mapped")


@needs_rpc
def test_a_small_device_keeps_attention_and_the_cpu_gets_experts(load, tmp_path, monkeypatch):
    path = mixture(tmp_path / "m.gguf", 32, quant="Q8_0")
    file, here = open_model(path), load(path, gpu_layers=0)
    pretend_devices_have(monkeypatch, just_enough_for(file, Offload(3, 1)))
    with rpc_server() as (address, _):
        as_gpus = [replace(device, kind="gpu") for device in remote_devices([address])]
        monkeypatch.setattr("app.worker.loader.local_gpus", lambda: as_gpus)
        engine = load(path)
        with closing(engine.pair.target) as target:
            assert offload_flags(target.info) == ["-ngl", "3", "--n-cpu-moe", "1"]
            with closing(target_sequence(engine)) as sequence:
                assert cpu_work(sequence, [1]) == (file.expert_bytes[0] * 2 // 32, 0)
            run = generate(engine, max_tokens=8)
        monkeypatch.setattr("app.worker.loader.local_gpus", list)
        with closing(load(path, rpc=(address,)).pair.target) as remote:
            assert offload_flags(remote.info) == ["-ngl", "2"]  # a trip a pass, not a layer
    assert ids(run) == ids(generate(here, max_tokens=8))
    assert baseline_setup(run, Setup(target=str(path))).placement.cpu_experts == 1


@needs_rpc
def test_the_flag_reaches_the_engine_and_the_log(tmp_path):
    path, log = mixture(tmp_path / "m.gguf", 4), tmp_path / "log.json"
    job = "generate", "--target", path, "--prompt", "Hi", "--max-tokens", 3, "--threads", 1
    with rpc_server() as (address, _):
        draftscope(*job, "--rpc", address, "--cpu-experts", 99, "--log", log)
    target = json.loads(log.read_bytes())["runs"][0]["engine"]["target"]
    assert (target["gpu_layers"], target["cpu_experts"]) == (3, 2)
    said = draftscope(*job, "--cpu-experts", "-1", status=2).stderr
    assert "--cpu-experts is '-1'. Give auto or a number." in said


def test_a_number_of_experts_that_changes_nothing_is_explained(load, pair, tmp_path):
    causes = {pair[0]: "has no experts", mixture(tmp_path / "m.gguf", 4): "No GPU is in use"}
    for path, cause in causes.items():
        [notice] = generate(load(path, cpu_experts=1, gpu_layers=0), max_tokens=1).started.notices
        assert cause in notice
