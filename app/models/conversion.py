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
from ..gguf.projectors import projector_beside
from ..protocol.errors import CancelledError, DraftscopeError, InputError
from ..protocol.events import Progress
from ..protocol.pipe import Quantise
from ..system.progress import Monitor
from ..system.writing import (
    check_output,
    explaining_write_errors,
    is_stream,
    require_free_space,
    scratch_parent,
    write_output,
)
from .convert.checkpoint import explaining_damage, write_gguf
from .convert.config import read_config
from .convert.projector import write_projector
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


def convert(source: str, quant: str, output: Path, monitor: Monitor) -> Path | None:
    """Returns the projector that it wrote beside the output, for a model that can see."""
    quant, path = quant.strip().upper(), Path(source).expanduser()
    if quant not in QUANTISATIONS:
        raise InputError(f"{quant} is not a known quantisation. Use {', '.join(QUANTISATIONS)}.")
    check_output(output, [])
    if path.suffix.lower() == ".safetensors" and path.is_file():
        path = path.parent
    if path.exists():
        return _convert_local(path, path.resolve().name, quant, output, monitor)
    if (reference := parse_reference(source)) and not reference.file:
        return convert_repository(reference.repository, quant, output, monitor)
    raise InputError(
        f"{source} does not exist. Give a checkpoint folder, a GGUF file or a repository id "
        "such as HuggingFaceTB/SmolLM2-135M-Instruct."
    )


def convert_repository(repository: str, quant: str, output: Path, monitor: Monitor) -> Path | None:
    with checkpoint_folder(repository, monitor) as folder:
        return _convert_local(folder, repository.partition("/")[2], quant, output, monitor)


def _convert_local(
    source: Path, name: str, quant: str, output: Path, monitor: Monitor
) -> Path | None:
    inputs = model_paths(source)
    if source.is_dir():  # a GGUF in the folder is an earlier output, and may be replaced
        inputs = [file for file in source.iterdir() if file.suffix.lower() != ".gguf"]
    check_output(output, inputs)
    if projector := _projector_output(source, output):
        check_output(projector, inputs)
    with explaining_write_errors(output), _scratch_folder(scratch_parent(output)) as scratch:
        if projector:
            with _recovering_errno(new_projector := scratch / "projector.tmp"):
                _make_projector(source, name, quant, new_projector, monitor)
        if source.is_dir():
            with _recovering_errno(unquantised := scratch / "unquantised.tmp"):
                write_gguf(source, name, unquantised, monitor)
            source = unquantised
        with _recovering_errno(result := scratch / "quantised.tmp"):
            _quantise(source, quant, result, f"Quantising {name} to {quant}", monitor)
        if projector:  # first, so that the model never appears without it
            write_output(projector, new_projector, inputs)
        write_output(output, result, inputs)
    return projector


def _projector_output(source: Path, output: Path) -> Path | None:
    if source.is_dir():
        with explaining_damage(source):
            can_see = read_config(source).can_see
        if can_see and is_stream(output):
            raise InputError(
                "This model can see, so its projector is written beside it, and "
                f"{output} is no file. Give the name of a file to write."
            )
    else:
        can_see = not is_stream(output) and projector_beside(source) is not None
    return output.with_name(f"mmproj-{output.name}") if can_see else None


def _make_projector(source: Path, name: str, quant: str, result: Path, monitor: Monitor) -> None:
    """A GGUF's is copied as it is, since llama.cpp's quantiser does not read projectors."""
    if source.is_dir():
        write_projector(source, name, quant, result, monitor)
    elif projector := projector_beside(source):
        require_free_space(result.parents[1], projector.stat().st_size)
        shutil.copyfile(projector, result)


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
