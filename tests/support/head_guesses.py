"""The runs whose guesses are compared with llama-server's."""

from . import tiny
from .running import LONG_PROMPT, ROOT

FIXTURE = ROOT / "tests/fixtures/head-guesses.json"
PROMPT = LONG_PROMPT[:40]
OPTIONS = {"max_tokens": 80, "speculation": "head", "draft_tokens": 3, "raw": True}
# With these seeds the target's two best logits stay 0.03 apart, and rounding moves that gap by
# 0.001. The heads with a KV cache are often right, so their prefill of accepted tokens is tested.
MODELS = {
    "qwen35": {"seed": 0, "spread": 0.1},
    "mimo2": {"seed": 2, "spread": 0.1},
    "gemma4 file": {"seed": 23},
    "llama eagle3": {"seed": 1},
    "llama dflash": {"seed": 1},
}


def compared_model(folder, kind):
    """F32, since quantised noise flips guesses that are not near a tie."""
    return tiny.model_with_head(folder, kind, **MODELS[kind])
