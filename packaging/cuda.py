"""Checks for all that a CUDA build needs, and gives its CMake options.

llama.cpp's CUDA kernels compile for many minutes before anything is linked or loaded.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from compilers import output_of, visual_studio

# One from each of the toolkit's packages that ggml-cuda needs. They can be installed apart.
HEADERS = ("cuda.h", "cuda_runtime.h", "cublas_v2.h", "cublasLt.h", "nvml.h", "cub/version.cuh")
TRIAL = (
    "".join(f"#include <{header}>\n" for header in HEADERS)
    + "int main() { return cuInit(0) + cublasCreate(nullptr) + cublasLtGetVersion(); }\n"
)
INSTALL = "Install NVIDIA's whole CUDA Toolkit"
REMEDIES = {  # by what nvcc says
    "unsupported gpu architecture": "This toolkit does not know the GPU. The newest cards need a "
    "newer one, and those before the RTX 20 series need CUDA 12.",
    "unsupported": "This toolkit does not know the C++ compiler. Install a newer toolkit, or name "
    "an older compiler in CUDAHOSTCXX.",
    "cublas": f"The toolkit lacks cuBLAS. {INSTALL}.",
    "nvml": f"The toolkit lacks NVML's header, which cuda-nvml-dev has. {INSTALL}.",
    "-lcuda": f"The toolkit lacks the driver's stub, libcuda. {INSTALL}.",
}


def nvcc() -> str:
    """The toolkit's installer does not put it on Linux's PATH."""
    roots = os.environ.get("CUDA_PATH"), os.environ.get("CUDA_HOME"), "/usr/local/cuda"
    folders = os.pathsep.join(str(Path(root, "bin")) for root in roots if root)
    return (
        os.environ.get("CUDACXX")
        or shutil.which("nvcc")
        or shutil.which("nvcc", path=folders)
        or ""
    )


def architectures() -> list[str]:
    """Those that the user names in one of CMake's two ways, or else those of the GPUs here."""
    flag = re.search(r"CMAKE_CUDA_ARCHITECTURES=(\S+)", os.environ.get("CMAKE_ARGS", ""))
    if named := re.findall(r"\d[\w-]*", flag[1] if flag else os.environ.get("CUDAARCHS", "")):
        return named
    listed = output_of("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
    return sorted({f"{major}{minor}-real" for major, minor in re.findall(r"(\d+)\.(\d)", listed)})


def problem() -> str | None:
    if not (toolkit := re.search(r"release (\d+)", output_of(nvcc(), "--version"))):
        return f"A cuda build needs nvcc, which was not found. {INSTALL}."
    if sys.platform == "win32" and not visual_studio():
        return (
            "On Windows a cuda build needs Visual Studio's C++ compiler, since nvcc cannot use "
            "MinGW-w64. Install its Build Tools, with the workload for desktop C++."
        )
    if not architectures():
        return (
            "A cuda build needs NVIDIA's driver, and nvidia-smi lists no GPU. Install the driver, "
            "or build for another machine's GPU by naming its architecture, as in CUDAARCHS=86."
        )
    driver = re.search(r"CUDA Version: (\d+)", output_of("nvidia-smi"))
    if driver and int(driver[1]) < int(toolkit[1]):
        return (
            f"The toolkit is CUDA {toolkit[1]}, but the driver runs only CUDA {driver[1]}. Update "
            f"the driver, or install a toolkit of CUDA {driver[1]}."
        )
    return _trial_problem()


def options() -> list[str]:
    compiler = Path(nvcc())
    chosen = [
        f"-DCMAKE_CUDA_ARCHITECTURES={';'.join(architectures())}",
        "-DGGML_CUDA_FA_QUANTS=f16-f16,q8_0-q8_0",  # the KV caches that Draftscope offers
        "-DGGML_CUDA_NCCL=OFF",  # layers are split among GPUs, which needs no collectives
    ]
    if sys.platform == "win32":  # Visual Studio then needs no integration installed by the toolkit
        return [*chosen, "-T", f"cuda={compiler.parents[1].as_posix()}"]
    return [*chosen, f"-DCMAKE_CUDA_COMPILER={compiler}"]


def _trial_problem() -> str | None:
    numbers = [architecture.partition("-")[0] for architecture in architectures()]
    command = [nvcc(), *(f"-gencode=arch=compute_{number},code=sm_{number}" for number in numbers)]
    if sys.platform == "win32":
        command += ["-ccbin", visual_studio(), "-Xcompiler", "/Zc:preprocessor"]
    elif host_compiler := os.environ.get("CUDAHOSTCXX"):
        command += ["-ccbin", host_compiler]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "trial.cu").write_text(TRIAL, "ascii")
        command += ["trial.cu", "-lcuda", "-lcublas", "-lcublasLt"]
        done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
    if not done.returncode:
        return None
    lines = f"{done.stdout}\n{done.stderr}".strip().splitlines() or ["no reason was given"]
    cause = next(
        (line for line in lines if re.search("error|fatal|cannot", line)), lines[0]
    ).strip()
    remedy = next((said for sign, said in REMEDIES.items() if sign in cause.lower()), f"{INSTALL}.")
    return f"A cuda build would fail, as a trial did ({cause}). {remedy}"
