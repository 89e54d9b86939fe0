"""Makes a GGUF at a chosen quantisation from a repository, a checkpoint folder or a GGUF."""

import tempfile
from pathlib import Path

from ..client.process import run_apart
from ..gguf.model_file import open_model
from ..protocol.errors import InputError
from ..protocol.events import Progress
from ..protocol.pipe import Quantise
from ..system.files import check_output_file, explaining_write_errors, require_free_space
from ..system.progress import Monitor
from .convert.checkpoint import write_gguf
from .hub.checkpoints import checkpoint_folder
from .hub.reference import parse_reference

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
    check_output_file(output)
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
    # Working beside the output makes the last step a rename, which a loaded file survives.
    with (
        explaining_write_errors(output),
        tempfile.TemporaryDirectory(prefix=".converting-", dir=output.parent) as scratch,
    ):
        if source.is_dir():
            unquantised = Path(scratch, "unquantised.tmp")
            write_gguf(source, name, unquantised, monitor)
            source = unquantised
        result = Path(scratch, "quantised.tmp")
        _quantise(source, quant, result, f"Quantising {name} to {quant}", monitor)
        result.replace(output)


def _quantise(source: Path, quant: str, result: Path, stage: str, monitor: Monitor) -> None:
    model = open_model(source)
    expected_bytes = int(model.profile.parameters * QUANTISATIONS[quant] / 8)
    require_free_space(result.parent, expected_bytes)
    job = Quantise(source=str(model.path.absolute()), output=str(result.absolute()), quant=quant)
    for _ in run_apart(job, monitor):
        written_bytes = min(result.stat().st_size if result.exists() else 0, expected_bytes)
        monitor.report(Progress(stage, written_bytes, expected_bytes, "bytes"))
