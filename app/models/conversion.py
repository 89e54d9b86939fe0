"""Makes a GGUF at a chosen quantisation from a repository, a checkpoint folder or a GGUF."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from ..client.process import run_apart
from ..gguf.model_file import model_paths, open_model
from ..protocol.errors import CancelledError, DraftscopeError, InputError
from ..protocol.events import Progress
from ..protocol.pipe import Quantise
from ..system.progress import Monitor
from ..system.writing import (
    check_output,
    explaining_write_errors,
    require_free_space,
    scratch_parent,
    write_output,
)
from .convert.checkpoint import write_gguf
from .hub.checkpoints import checkpoint_folder
from .hub.reference import parse_reference

SCRATCH_PREFIX, LOCK = ".converting-", ".lock"
# Typical bits per weight, for the progress bar and the check of free space.
QUANTISATIONS = {
    "F32": 32.0,
    "F16": 16.0,
    "BF16": 16.0,
    "Q8_0": 8.5,
    "Q6_K": 6.6,
    "Q5_K_M": 5.8,
    "Q5_K_S": 5.6,
    "Q5_0": 5.6,
    "Q4_K_M": 5.0,
    "Q4_K_S": 4.7,
    "Q4_0": 4.7,
    "Q3_K_M": 4.1,
    "Q2_K": 3.2,
}


def convert(source: str, quant: str, output: Path, monitor: Monitor) -> None:
    quant, path = quant.strip().upper(), Path(source).expanduser()
    if quant not in QUANTISATIONS:
        raise InputError(f"{quant} is not a known quantisation. Use {', '.join(QUANTISATIONS)}.")
    check_output(output, [])
    if path.suffix.lower() == ".safetensors" and path.is_file():
        path = path.parent
    if path.exists():
        _convert_local(path, path.resolve().name, quant, output, monitor)
    elif (reference := parse_reference(source)) and not reference.file:
        convert_repository(reference.repository, quant, output, monitor)
    else:
        raise InputError(
            f"{source} does not exist. Give a checkpoint folder, a GGUF file or a repository id "
            "such as HuggingFaceTB/SmolLM2-135M-Instruct."
        )


def convert_repository(repository: str, quant: str, output: Path, monitor: Monitor) -> None:
    with checkpoint_folder(repository, monitor) as folder:
        _convert_local(folder, repository.partition("/")[2], quant, output, monitor)


def _convert_local(source: Path, name: str, quant: str, output: Path, monitor: Monitor) -> None:
    inputs = model_paths(source)
    if source.is_dir():  # a GGUF in the folder is an earlier output, and may be replaced
        inputs = [file for file in source.iterdir() if file.suffix.lower() != ".gguf"]
    check_output(output, inputs)
    with explaining_write_errors(output), _scratch_folder(scratch_parent(output)) as scratch:
        if source.is_dir():
            with _recovering_errno(unquantised := scratch / "unquantised.tmp"):
                write_gguf(source, name, unquantised, monitor)
            source = unquantised
        with _recovering_errno(result := scratch / "quantised.tmp"):
            _quantise(source, quant, result, f"Quantising {name} to {quant}", monitor)
        write_output(output, result, inputs)


@contextmanager
def _scratch_folder(parent: Path) -> Iterator[Path]:
    """A locked temporary folder. Any unlocked one is a killed conversion's, and is deleted."""
    parent.mkdir(parents=True, exist_ok=True)
    for earlier in parent.glob(f"{SCRATCH_PREFIX}*/"):
        with suppress(OSError):  # includes filelock's Timeout, for a folder that is in use
            with filelock.FileLock(earlier / LOCK, blocking=False):
                pass
            shutil.rmtree(earlier)
    with (
        tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=parent) as scratch,
        filelock.FileLock(Path(scratch, LOCK)),
    ):
        yield Path(scratch)


@contextmanager
def _recovering_errno(file: Path) -> Iterator[None]:
    """NumPy and llama.cpp drop the errno of a failed write. Writing once more raises it again."""
    try:
        yield
    except (DraftscopeError, OSError) as error:
        if file.exists() and not isinstance(error, CancelledError):
            with file.open("ab") as more:
                more.write(bytes(2**20))
        raise


def _quantise(source: Path, quant: str, result: Path, stage: str, monitor: Monitor) -> None:
    model = open_model(source)
    expected_bytes = int(model.profile.parameters * QUANTISATIONS[quant] / 8)
    require_free_space(result.parents[1], expected_bytes)
    job = Quantise(os.fsencode(model.path.absolute()), os.fsencode(result.absolute()), quant)
    for _ in run_apart(job, monitor):
        written_bytes = min(result.stat().st_size if result.exists() else 0, expected_bytes)
        monitor.report(Progress(stage, written_bytes, expected_bytes, "bytes"))
