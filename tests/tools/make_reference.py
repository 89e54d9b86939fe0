"""Writes reference.json: token ids and logits from Hugging Face's own implementation.

It needs torch and transformers, which nothing else does:  python -m tests.tools.make_reference
"""

import json
import tempfile
from pathlib import Path

import torch
import transformers
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

from tests.support.checkpoints import FAMILIES, write_checkpoint

TEXTS = [
    "In 1234 the king(a poet) said IT'S 12345 things.\n\nHe was  singing   the end.",
    "def f(x):\n\treturn x**2  # naïve 日本語 🦊\r\n",
    "<think> the 1 thing",
]
LOGIT_TEXT = " ".join(TEXTS[:2])
KEPT_LOGITS = 12


def reference(folder):
    tokenizer = Tokenizer.from_file(str(Path(folder, "tokenizer.json")))
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokens = tokenizer.encode(LOGIT_TEXT).ids
    logits = model(torch.tensor([tokens])).logits[0]
    rows = {}
    for position in (0, len(tokens) // 2, len(tokens) - 1):
        values, ids = logits[position].topk(KEPT_LOGITS)
        rows[position] = {"ids": ids.tolist(), "logits": [round(x, 4) for x in values.tolist()]}
    return {"ids": [tokenizer.encode(text).ids for text in TEXTS], "tokens": tokens, "rows": rows}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        models = {name: reference(write_checkpoint(Path(scratch, name), name)) for name in FAMILIES}
    wanted = ["config.json", "tokenizer*.json", "model.safetensors"]
    real = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=wanted)
    models["smollm2"] = reference(real)
    content = {"transformers": transformers.__version__, "texts": TEXTS, "models": models}
    (Path(__file__).parents[1] / "fixtures/reference.json").write_text(json.dumps(content) + "\n")
