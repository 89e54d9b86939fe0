"""Files that people take for models, each with the words that its problem must contain."""

import struct

import gguf
import numpy as np

from .tiny import finish, random_model


def _other_kind(path, architecture, values, tensor="x.weight"):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_token_list(["a", "b"])
    for key, value in values.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    if tensor:
        writer.add_tensor(tensor, np.zeros(32, dtype=np.float32))
    finish(writer)


def _cut(path, keep):
    path.write_bytes(random_model(path).read_bytes()[:keep])


def _header(tensors, keys, rest=b""):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys) + rest


BAD_FILES = {
    "is empty": lambda path: path.touch(),
    "ends inside its header": lambda path: _cut(path, 300),
    "are missing": lambda path: _cut(path, -1000),
    "HTML web page": lambda path: path.write_text("\n<!doctype html><html>", "utf-8-sig"),
    "Git LFS pointer": lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"),
    "absurd number of tensors": lambda path: path.write_bytes(_header(2**60, 1)),
    "header of more than": lambda path: path.write_bytes(_header(1, 1, struct.pack("<Q", 2**62))),
    "signature": lambda path: path.write_bytes(b"PK\3\4" * 99),
    "projector": lambda path: _other_kind(path, "clip", {"general.type": "mmproj"}),
    "LoRA": lambda path: _other_kind(path, "llama", {"general.type": "adapter"}),
    "embedding": lambda path: random_model(path, values={"llama.pooling_type": 1}),
    "EAGLE-3 drafter head": lambda path: _other_kind(path, "eagle3", {}),
    "MTP drafter head": lambda path: _other_kind(
        path, "qwen35", {"qwen35.nextn_predict_layers": 1}, "blk.24.nextn.eh_proj.weight"
    ),
    "of a kind that Draftscope does not run": lambda path: _other_kind(
        path, "llama", {"llama.nextn_predict_layers": 1}, "blk.24.nextn.eh_proj.weight"
    ),
    "bare vocabulary": lambda path: _other_kind(path, "llama", {}, tensor=None),
}
