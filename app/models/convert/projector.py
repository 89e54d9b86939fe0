"""Writes a SmolVLM checkpoint's vision encoder and connector as a projector (mmproj)."""

from contextlib import closing
from pathlib import Path

import gguf
import msgspec
from gguf import GGMLQuantizationType as Type

from ...protocol.events import Progress
from ...system.progress import Monitor
from ...system.writing import require_free_space
from .checkpoint import add_tensor_info, explaining_damage
from .config import PREPROCESSOR_FILE, read_config, read_json_text
from .tensors import Tensor, list_vision_tensors

FILE_TYPES = {
    Type.F32: gguf.LlamaFileType.ALL_F32,
    Type.F16: gguf.LlamaFileType.MOSTLY_F16,
    Type.BF16: gguf.LlamaFileType.MOSTLY_BF16,
    Type.Q8_0: gguf.LlamaFileType.MOSTLY_Q8_0,
}


class EncoderConfig(msgspec.Struct):
    """With the defaults of Transformers, on which SmolVLM2's files rely."""

    hidden_size: int = 1152
    num_hidden_layers: int = 12
    num_attention_heads: int = 16
    image_size: int = 224
    patch_size: int = 32
    layer_norm_eps: float = 1e-6


class VisionConfig(msgspec.Struct):
    vision_config: EncoderConfig
    scale_factor: int = 2  # patches along the edge of the square that becomes one token


class Preprocessor(msgspec.Struct):
    image_mean: tuple[float, float, float]
    image_std: tuple[float, float, float]
    size: dict[str, int] = {}


def projector_type(quant: str) -> Type:
    """Never under 8 bits, as in llama.cpp's converter: an encoder is small beside its model."""
    return Type[quant] if quant in ("F32", "F16", "BF16") else Type.Q8_0


def write_projector(folder: Path, name: str, quant: str, output: Path, monitor: Monitor) -> None:
    wanted = projector_type(quant)
    with explaining_damage(folder):
        config = msgspec.json.decode(read_json_text(folder / "config.json"), type=VisionConfig)
        tensors = list_vision_tensors(folder, config.vision_config.num_hidden_layers)
        writer = gguf.GGUFWriter(output, "clip")
        writer.add_type(gguf.GGUFType.MMPROJ)
        writer.add_name(name)
        writer.add_file_type(FILE_TYPES[wanted])
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        _write_keys(writer, folder, config, {tensor.name: tensor.shape for tensor in tensors})

    types = [_type_of(tensor, wanted) for tensor in tensors]
    total_bytes = sum(
        add_tensor_info(writer, tensor, kind) for tensor, kind in zip(tensors, types, strict=True)
    )
    require_free_space(output.parents[1], total_bytes)
    with closing(writer):
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        stage, done_bytes = f"Converting {name}'s projector", 0
        for tensor, kind in zip(tensors, types, strict=True):
            monitor.update(Progress(stage, done_bytes, total_bytes, "bytes"))
            writer.write_tensor_data(data := gguf.quants.quantize(tensor.values(), kind))
            done_bytes += data.nbytes


def _write_keys(
    writer: gguf.GGUFWriter, folder: Path, config: VisionConfig, shapes: dict[str, tuple[int, ...]]
) -> None:
    encoder, width = config.vision_config, read_config(folder).hidden_size
    images = msgspec.json.decode(read_json_text(folder / PREPROCESSOR_FILE), type=Preprocessor)
    expected = {
        "mm.model.fc.weight": (width, encoder.hidden_size * config.scale_factor**2),
        "v.position_embd.weight": (
            (encoder.image_size // max(1, encoder.patch_size)) ** 2,
            encoder.hidden_size,
        ),
    }
    for name, shape in expected.items():  # mtmd would abort at the first image
        if tuple(shapes.get(name, ())) != shape:
            raise ValueError(f"{name} does not have the shape that config.json gives")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(gguf.VisionProjectorType.IDEFICS3)
    writer.add_vision_projection_dim(width)
    writer.add_vision_image_size(encoder.image_size)
    writer.add_vision_patch_size(encoder.patch_size)
    writer.add_vision_embedding_length(encoder.hidden_size)
    writer.add_vision_feed_forward_length(shapes["v.blk.0.ffn_up.weight"][0])
    writer.add_vision_block_count(encoder.num_hidden_layers)
    writer.add_vision_head_count(encoder.num_attention_heads)
    writer.add_vision_attention_layernorm_eps(encoder.layer_norm_eps)
    writer.add_vision_projector_scale_factor(config.scale_factor)
    writer.add_vision_use_gelu(True)
    writer.add_vision_image_mean(images.image_mean)
    writer.add_vision_image_std(images.image_std)
    writer.add_vision_preproc_image_size(images.size.get("longest_edge", encoder.image_size))


def _type_of(tensor: Tensor, wanted: Type) -> Type:
    """Vectors and embeddings stay exact. Rows that are no whole number of blocks get F16."""
    if len(tensor.shape) < 2 or "_embd." in tensor.name:
        return Type.F32
    return Type.F16 if tensor.shape[-1] % gguf.GGML_QUANT_SIZES[wanted][0] else wanted
