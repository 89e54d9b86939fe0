"""Writes a checkpoint folder as one unquantised GGUF, a tensor at a time."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import gguf
import numpy as np

from ...protocol.errors import InputError
from ...protocol.events import Progress
from ...system.progress import Monitor
from ...system.writing import require_free_space
from .config import llama3_rope_divisors, read_config, write_config, write_sampling
from .tensors import Tensor, list_tensors
from .vocabulary import write_vocabulary


@contextmanager
def explaining_damage(folder: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(
            f"{error.filename} is missing. Give a folder with config.json, tokenizer.json and "
            "every safetensors file of the model."
        ) from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"The checkpoint in {folder} is damaged ({error}). Download it again."
        ) from error


def write_gguf(folder: Path, name: str, output: Path, monitor: Monitor) -> None:
    with explaining_damage(folder):
        config = read_config(folder)
        writer = gguf.GGUFWriter(output, config.model_type)
        writer.add_name(name)
        write_config(writer, config)
        write_sampling(writer, folder)
        write_vocabulary(writer, folder, config.vocab_size)
        tensors = list_tensors(folder, config)

    total_bytes = sum(tensor.stored_bytes for tensor in tensors)
    require_free_space(output.parents[1], total_bytes)
    computed = {}
    if config.rope.kind == "llama3":
        computed["rope_freqs.weight"] = llama3_rope_divisors(config)
    for key, values in computed.items():
        writer.add_tensor_info(key, values.shape, values.dtype, values.nbytes)
    for tensor in tensors:
        add_tensor_info(writer, tensor, tensor.stored_type)
    with closing(writer):
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for values in computed.values():
            writer.write_tensor_data(values)
        done_bytes = 0
        for tensor in tensors:
            monitor.update(Progress(f"Converting {name}", done_bytes, total_bytes, "bytes"))
            writer.write_tensor_data(tensor.read())
            done_bytes += tensor.stored_bytes


def add_tensor_info(
    writer: gguf.GGUFWriter, tensor: Tensor, kind: gguf.GGMLQuantizationType
) -> int:
    """Returns the bytes that it will take."""
    size_bytes = tensor.bytes_as(kind)
    # Any dtype but uint8 makes the writer take the shape as elements rather than bytes.
    writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), size_bytes, kind)
    return size_bytes
