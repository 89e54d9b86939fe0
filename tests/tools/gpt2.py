"""Converts GPT-2, a draft with another tokenizer: python -m tests.tools.gpt2 OUTPUT.gguf"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from gguf.utility import SafetensorsLocal
from huggingface_hub import hf_hub_download

from app.models.convert.vocabulary import write_vocabulary
from tests.support.tiny import finish

FILES = ("tokenizer.json", "config.json", "model.safetensors")


def main(output):
    *_, config_file, weights = (Path(hf_hub_download("openai-community/gpt2", f)) for f in FILES)
    config, writer = json.loads(config_file.read_bytes()), gguf.GGUFWriter(output, "gpt2")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_block_count(config["n_layer"])
    writer.add_context_length(config["n_ctx"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    write_vocabulary(writer, weights.parent, config["vocab_size"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, config["n_layer"])
    for original, source in SafetensorsLocal(weights).tensors.items():
        if original.endswith(".attn.bias"):  # the causal mask
            continue
        data = np.asarray(source.mmap_bytes()).view(np.float32).reshape(source.shape)
        data = np.ascontiguousarray(data.T if ".c_" in original else data)  # Conv1D is transposed
        kind = gguf.GGMLQuantizationType[
            "Q8_0" if data.ndim > 1 and "wpe" not in original else "F32"
        ]
        name = names.get_name(original, try_suffixes=(".weight", ".bias"))
        writer.add_tensor(name, gguf.quants.quantize(data, kind), raw_dtype=kind)
    finish(writer)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
