"""Every weight type, instruction set and awkward shape: right, and always the same bits."""

import hashlib
import shutil
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from app.kernels import build
from tests.kernels.cases import all_cases
from tests.kernels.encoder_cases import encoder_cases
from tests.support.kernel_runner import run_operations

CROSS_COMPILER, EMULATOR = "aarch64-linux-gnu-g++", "qemu-aarch64"
SANITISERS = ("-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
NATIVE, ARM = build.instruction_sets(), build.INSTRUCTION_SETS["aarch64"]
BUILDS = {
    "native": (build.default_compiler(), NATIVE),
    "clang": (["clang++"], NATIVE),
    "sanitised": (build.default_compiler(), NATIVE, *SANITISERS),
}
if "avx2" in NATIVE:
    BUILDS["emulated"] = [CROSS_COMPILER], ARM, "-static"
    # Many processors with AVX-512 have AVX-VNNI's one instruction only in their own encoding.
    AS_AVXVNNI = (*NATIVE["avx512vnni"], "-UKERNELS_avx512vnni", "-DKERNELS_avxvnni")
    BUILDS["avxvnni re-encoded"] = build.default_compiler(), NATIVE | {"avx512vnni": AS_AVXVNNI}
TARGETS = [
    (kind, isa)
    for kind, (_, instruction_sets, *_) in BUILDS.items()
    for isa in (["avx512vnni"] if "re-encoded" in kind else instruction_sets)
]


@pytest.fixture(scope="module")
def cases():
    return all_cases() | encoder_cases()


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    @cache
    def compiled(kind):
        if kind == "emulated" and not (shutil.which(CROSS_COMPILER) and shutil.which(EMULATOR)):
            pytest.skip("Arm needs Debian's g++-aarch64-linux-gnu and qemu-user")
        if kind == "clang" and not shutil.which("clang++"):
            pytest.skip("Clang is not installed")
        program = tmp_path_factory.mktemp("runner") / kind
        build.compile_kernels(Path(__file__).with_name("runner.cpp"), program, *BUILDS[kind])
        return [EMULATOR, "-cpu", "max", program] if kind == "emulated" else [program]

    return compiled


@pytest.fixture(scope="module")
def digests():
    """Of each matrix product, from the first instruction set that ran it."""
    return {}


@pytest.mark.parametrize(("kind", "isa"), TARGETS)
def test_the_table(cases, runner, digests, kind, isa):
    operations = [
        operation
        for case in cases.values()
        for operation in (case.operation, *(variant for variant, _ in case.variants))
    ]
    results = run_operations([*runner(kind), isa], operations)
    if results is None:
        pytest.skip(f"this processor lacks {isa}")
    results, faults = iter(results), []
    for name, case in cases.items():
        result = next(results)
        if not (np.abs(result - case.expected) <= case.tolerance).all():
            faults.append(f"{name}: not the reference's values")
        for index, (_, part) in enumerate(case.variants):
            if next(results).tobytes() != result[part].tobytes():
                faults.append(f"{name}: other bits in variant {index}")
        digest = hashlib.sha256(result.tobytes()).digest()
        if case.operation.packed and digests.setdefault(name, digest) != digest:
            faults.append(f"{name}: other bits than on another instruction set")
    assert faults == []


@pytest.mark.skipif(not shutil.which("clang++"), reason="Clang is not installed")
def test_clang_finds_no_warning_in_the_plugin_or_in_the_arm_kernels():
    """A Mac has both Clang and Arm, and a warning would leave it on stock."""
    units = [(build.FOLDER / "plugin.cpp", '-DSOURCE_DIGEST=""')]
    if shutil.which(CROSS_COMPILER):  # whose headers Clang finds
        arm = "--target=aarch64-linux-gnu"
        units.append((build.FOLDER / "dispatch.cpp", arm))
        for name, flags in ARM.items():
            units.append(
                (build.FOLDER / "isa.cpp", arm, f"-DISA={name}", f"-DKERNELS_{name}", *flags)
            )
    for unit in units:
        subprocess.run(
            ["clang++", *build.FLAGS, *build.WARNINGS, "-fsyntax-only", *unit], check=True
        )


def test_plugging_in_never_mixes_two_heaps(tmp_path):
    source, program = Path(__file__).with_name("foreign_vector.cpp"), tmp_path / "program"
    command = [*build.default_compiler(), "-std=c++17", f"-I{build.FOLDER}", source, "-o", program]
    subprocess.run(command, check=True)
    assert subprocess.run([program]).returncode == 0
