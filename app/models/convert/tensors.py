"""A checkpoint's weights, under llama.cpp's names and in its row order."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import msgspec
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray

from ...protocol.errors import InputError
from .config import ARCHITECTURES, USE_READY_GGUF, Config, read_json_text

INDEX_FILE = "model.safetensors.index.json"
F32 = gguf.GGMLQuantizationType.F32
# Granite's experts: for each, the rows of its gate and then those of its up projection.
FUSED_EXPERTS = re.compile(r"model\.layers\.(\d+)\.block_sparse_moe\.input_linear\.weight")
VISION_PARTS = ("model.vision_model.", "model.connector.")


class Index(msgspec.Struct):
    weight_map: dict[str, str]


@dataclass(frozen=True)
class Tensor:
    name: str
    source: LocalTensor
    rotary_heads: int | None = None
    half: int | None = None  # 0 or 1: it is that half of each expert's rows in the source

    @property
    def shape(self) -> tuple[int, ...]:
        if self.half is None:
            return self.source.shape
        experts, rows, columns = self.source.shape
        return experts, rows // 2, columns

    @property
    def stored_type(self) -> gguf.GGMLQuantizationType:
        """Matrices keep their type. llama.cpp wants vectors and the experts' router as F32."""
        is_matrix = len(self.shape) > 1 and not self.name.endswith("ffn_gate_inp.weight")
        return self._source_type if is_matrix else F32

    @property
    def stored_bytes(self) -> int:
        return self.bytes_as(self.stored_type)

    def bytes_as(self, kind: gguf.GGMLQuantizationType) -> int:
        block_elements, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        return int(np.prod(self.shape)) // block_elements * block_bytes

    @property
    def _source_type(self) -> gguf.GGMLQuantizationType:
        return gguf.GGMLQuantizationType[self.source.dtype]

    def values(self) -> NDArray[Any]:
        """As F32, in the source's order."""
        data = np.asarray(self.source.mmap_bytes())
        return gguf.quants.dequantize(data, self._source_type).reshape(self.shape)

    def read(self) -> NDArray[Any]:
        data = np.asarray(self.source.mmap_bytes())
        if self.stored_type != self._source_type:
            data = gguf.quants.dequantize(data, self._source_type)
        if self.half is not None:
            return np.ascontiguousarray(data.reshape(self.shape[0], 2, -1)[:, self.half])
        rows = data.reshape(self.shape[0], -1)
        if self.rotary_heads is None:
            return rows
        # In Transformers, RoPE pairs row i of a head with row i + head_size / 2. llama.cpp pairs
        # adjacent rows, so the two halves are interleaved.
        halves = np.arange(len(rows)).reshape(self.rotary_heads, 2, -1)
        return rows[halves.transpose(0, 2, 1).ravel()]


def weight_files(folder: Path) -> list[Path]:
    if not (folder / INDEX_FILE).exists():
        return [folder / "model.safetensors"]
    index = msgspec.json.decode(read_json_text(folder / INDEX_FILE), type=Index)
    return [folder / name for name in sorted(set(index.weight_map.values()))]


def list_tensors(folder: Path, config: Config) -> list[Tensor]:
    names = gguf.get_tensor_name_map(ARCHITECTURES[config.model_type], config.num_hidden_layers)
    tensors = []
    for original, source in _sources(folder):
        tied = original == "lm_head.weight" and config.tie_word_embeddings
        is_vision = config.can_see and original.startswith(VISION_PARTS)
        if tied or is_vision or original.endswith("rotary_emb.inv_freq"):
            continue
        name = original.replace("model.text_model.", "model.")  # SmolVLM's
        if not (found := _tensors_in(name, source, names, config)):
            raise _unknown_tensor(original, source)
        tensors += found
    return tensors


def list_vision_tensors(folder: Path, layers: int) -> list[Tensor]:
    names, tensors = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, layers), []
    for original, source in _sources(folder):
        if original.startswith(VISION_PARTS):
            if not (name := names.get_name(original, try_suffixes=(".weight", ".bias"))):
                raise _unknown_tensor(original, source)
            tensors.append(Tensor(name, source))
    return tensors


def _sources(folder: Path) -> Iterator[tuple[str, LocalTensor]]:
    for file in weight_files(folder):
        for original, source in SafetensorsLocal(file).tensors.items():
            if source.dtype not in ("F32", "F16", "BF16"):
                raise _unknown_tensor(original, source)
            if source.data_range.offset + source.data_range.size > file.stat().st_size:
                raise InputError(f"{file} is cut short. Download it again.")
            yield original, source


def _unknown_tensor(original: str, source: LocalTensor) -> InputError:
    return InputError(
        f"The converter does not know the {source.dtype} tensor {original!r}. {USE_READY_GGUF}"
    )


def _tensors_in(
    original: str, source: LocalTensor, names: gguf.TensorNameMap, config: Config
) -> list[Tensor]:
    """Empty for a tensor that llama.cpp has no place for."""
    if fused := FUSED_EXPERTS.fullmatch(original):
        expected = config.num_local_experts, 2 * config.intermediate_size, config.hidden_size
        if tuple(source.shape) != expected:
            raise ValueError(f"{original} does not have the shape that config.json gives")
        return [
            Tensor(f"blk.{fused[1]}.ffn_{part}_exps.weight", source, half=half)
            for half, part in enumerate(("gate", "up"))
        ]
    name = names.get_name(original, try_suffixes=(".weight", ".bias"))
    return [Tensor(name, source, _rotary_heads(name, config))] if name else []


def _rotary_heads(name: str, config: Config) -> int | None:
    if config.model_type not in ("llama", "smollm3", "granite", "granitemoe"):
        return None
    heads = {"attn_q": config.num_attention_heads, "attn_k": config.key_heads}
    return heads.get(name.split(".")[-2])
