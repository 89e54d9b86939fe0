"""The self-test through real engines, on small models. It must also fail when it should."""

import getpass
import json
import socket
import subprocess
import sys
import tempfile
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import msgspec
import numpy as np
import psutil
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from app.experiments.selftest import generated, measurements, runner
from app.experiments.selftest.report import report_text
from app.experiments.selftest.results import LARGEST_ERROR, DeviceResult, LogitsCheck
from app.experiments.selftest.shapes import REAL_SHAPES
from app.gguf.model_file import open_model
from app.llama.sequence import ModelSequence
from app.protocol.errors import CancelledError
from app.protocol.pipe import TraceLogits
from app.system.machine import usable_cores
from app.system.progress import Monitor
from app.worker.examining import trace_logits
from tests.support.running import ROOT, draftscope
from tests.support.self_test import ONE_SLICE, SMALL_SHAPES, quick_self_test

QUICK_COMMAND = (
    "from app.cli import root, selftest; from tests.support.self_test import quick_self_test; "
    "selftest.run_self_test = quick_self_test; root.main()"
)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary files").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def test_a_sound_machine_passes_and_nothing_is_left_or_told(scratch, home):
    stages = []
    found = runner.run_self_test(Monitor(stages.append), SMALL_SHAPES)
    assert (found.problems, found.ok) == ([], True)
    stock, ours, *_gpus = found.devices
    assert (stock.kernels, ours.kernels) == ("stock", found.build.kernels_used)
    assert [check.shape for check in ours.logits] == [shape.name for shape in REAL_SHAPES.slices]
    assert all(check.batch_invariant and 0 < check.error < LARGEST_ERROR for check in ours.logits)
    for device in found.devices:
        timing = device.timings[0]
        assert list(timing.pass_ms) == list(measurements.PASS_SIZES)
        assert timing.prompt_tokens == measurements.PROMPT_TOKENS
        assert 0 < timing.loop.accepted_guesses < timing.loop.checked_guesses
    assert [row.threads for row in found.threads] == sorted(
        runner.thread_counts(usable_cores(), found.default_threads)
    )
    assert all(set(row.pass_ms) == {"stock", ours.kernels} for row in found.threads)
    assert [stage.done for stage in stages] == sorted(stage.done for stage in stages)
    assert (list(scratch.iterdir()), home.exists()) == ([], False)
    told = report_text(found) + msgspec.json.encode(found).decode()
    personal = (
        str(scratch.parent),
        str(ROOT),
        f'"{socket.gethostname()}"',
        f"/{getpass.getuser()}",
    )
    assert [secret for secret in personal if secret in told] == []
    assert max(map(len, report_text(found).splitlines())) <= 120


@pytest.mark.parametrize("shape", SMALL_SHAPES.slices, ids=lambda shape: shape.architecture)
def test_a_rollback_that_leaves_guesses_behind_is_over_the_limit(
    load, tmp_path, monkeypatch, shape
):
    target = load(generated.write_model(tmp_path / "m.gguf", shape, Monitor())).pair.target

    def traced(with_rollback):
        data = trace_logits(target, TraceLogits(with_rollback)).logits
        return np.frombuffer(data, np.float32).reshape(-1, shape.vocabulary)

    reference = traced(False)
    assert measurements.logits_error(traced(True), reference) == 0
    monkeypatch.setattr(ModelSequence, "roll_back", lambda *_: None)
    assert measurements.logits_error(traced(True)[-1:], reference[-1:]) > LARGEST_ERROR


def test_a_few_wrong_logits_are_over_the_limit_and_rounding_is_not():
    random = np.random.default_rng(0)
    reference = random.normal(size=(6, 49_159))
    rows = reference + random.normal(0, 0.03, reference.shape)
    assert measurements.logits_error(rows, reference) == pytest.approx(0.03, rel=0.05)
    rows[3, -7:] = random.normal(size=7)
    assert measurements.logits_error(rows, reference) > LARGEST_ERROR


def test_a_draft_that_is_not_as_known_fails_the_loop(monkeypatch):
    monkeypatch.setattr(measurements, "miscounts", lambda size: np.zeros(size, bool))
    found = runner.run_self_test(Monitor(), ONE_SLICE._replace(slices=()))
    assert not found.ok
    assert "CPU, stock: the loop wrote a wrong token or misjudged a guess." in found.problems


def test_a_crash_costs_one_part_and_is_reported(monkeypatch):
    check_logits = measurements.check_logits

    def crashing(engine, *arguments):
        monkeypatch.setattr(measurements, "check_logits", check_logits)
        psutil.Process(engine.process.pid).kill()
        return check_logits(engine, *arguments)

    monkeypatch.setattr(measurements, "check_logits", crashing)
    found = quick_self_test(Monitor())
    [problem] = found.problems
    assert "on CPU, stock failed. The engine stopped unexpectedly" in problem
    assert [len(device.logits) for device in found.devices[:2]] == [0, 1]
    assert report_text(found).startswith("The self-test found 1 problem.")


def test_what_runs_out_of_time_is_not_called_right():
    found = quick_self_test(Monitor(), limit_seconds=0)
    assert not found.ok
    assert all(problem.endswith("its share of the time.") for problem in found.problems)
    assert any(note.startswith("Timing each number of threads") for note in found.notes)
    assert found.notes.count(runner.BUSY_ADVICE) == 1


def test_a_cancel_leaves_no_files(scratch):
    def cancel_at_the_first_check(progress):
        if progress.stage.startswith("Checking"):
            monitor.cancel.set()

    monitor = Monitor(cancel_at_the_first_check)
    with pytest.raises(CancelledError):
        quick_self_test(monitor)
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize(
    ("kernels", "error", "invariant", "said"),
    [
        ("", 0.02, False, []),
        ("", 0.3, False, ["differ from the CPU's by 30%"]),
        ("", None, False, ["not numbers"]),
        ("stock", 0, False, []),
        ("avx2", 0.02, False, ["depend on the batch"]),
    ],
)
def test_what_counts_as_a_problem(kernels, error, invariant, said):
    check = LogitsCheck(shape="S", error=error, exact_sizes=[1], batch_invariant=invariant)
    device = DeviceResult(name="D", description="", kernels=kernels, logits=[check])
    assert all(part in problem for part, problem in zip(said, device.problems(), strict=True))


def test_paths_in_a_failure_lose_their_folders(monkeypatch):
    monkeypatch.setattr(Path, "home", lambda: Path("/home/Ann Lee"))
    said = r"/home/Ann Lee/src/ggml.c:12: assert; C:\Users\ann\AppData\t.gguf, 3/4 done"
    assert runner.impersonal(said) == "ggml.c:12: assert; t.gguf, 3/4 done"


@pytest.mark.parametrize(
    ("rounds", "speed"),
    [
        ([(1, 0), (1, 900), (2, 1800), (3, 1900), (2, 2000)], 25),
        ([(1, 0), (11, 500)], 22),
        ([(1, 0)], 0),
        ([], 0),
    ],
)
def test_a_replys_speed_leaves_out_its_first_half(rounds, speed):
    assert measurements.later_speed(rounds) == speed


def test_thread_counts_begin_with_the_default_and_thin_out():
    assert runner.thread_counts(4, 3) == [3, 4, 2, 1]
    assert runner.thread_counts(26, 8)[:6] == [8, 26, 24, 20, 16, 15]


def test_the_shapes_have_the_real_models_sizes(tmp_path):
    assert generated.size_bytes(REAL_SHAPES.target) == pytest.approx(1.06e9, rel=0.1)
    draft = open_model(generated.write_model(tmp_path / "d.gguf", REAL_SHAPES.draft, Monitor()))
    untied_output = REAL_SHAPES.draft.vocabulary * REAL_SHAPES.draft.width
    assert draft.profile.parameters - untied_output == 134_515_008  # SmolLM2-135M's


def test_the_command_prints_one_json_value_and_exits_by_its_verdict():
    program = [sys.executable, "-c", QUICK_COMMAND]
    place = {"program": program, "PYTHONPATH": str(ROOT)}
    passed = draftscope("selftest", "--json", **place)
    assert json.loads(passed.stdout)["ok"] is True
    assert "% Timing each number of threads" in passed.stderr
    failed = draftscope("selftest", status=1, DRAFTSCOPE_ISA="none", **place)
    assert b"- Draftscope's faster CPU kernels are not in use." in failed.stdout


# It starts the command, since Typer imports some packages only then.
LIST_IMPORTS = """
import atexit, runpy, sys
before = set(sys.modules)
atexit.register(lambda: print(*set(sys.modules) - before))
import app.worker.main, rich.progress
runpy.run_module("app.cli.selftest", run_name="__main__")
"""


def with_requirements(names):
    found = set(names)
    for wanted in (Requirement(line) for name in names for line in requires(name) or ()):
        if not wanted.marker or wanted.marker.evaluate({"extra": ""}):
            found |= with_requirements([canonicalize_name(wanted.name)])
    return found


def test_the_offline_kit_has_every_package_that_the_self_test_imports(script):
    said = subprocess.check_output([sys.executable, "-c", LIST_IMPORTS, "--help"], cwd=ROOT)
    modules, owners = said.splitlines()[-1].decode().split(), packages_distributions()
    used = {owner for module in modules for owner in owners.get(module.partition(".")[0], ())}
    used = set(map(canonicalize_name, used))
    assert {"numpy", "typer"} <= used
    used -= {"draftscope", "llama-cpp-python", "attrs"}  # Rich uses the last if it is there
    offline = script("offline")
    assert used - set(offline.PACKAGES) - with_requirements(offline.WITH_REQUIREMENTS) == set()
