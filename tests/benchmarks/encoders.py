"""Vision encoders alone, on our kernels and on stock, in turns.

python -m tests.benchmarks.encoders shapes [--shape NAME]... [--type F16]... [--threads N]
python -m tests.benchmarks.encoders error SMOLVLM.gguf MMPROJ.gguf...

`shapes` times some layers of popular encoders' shapes, with random weights. `error` holds a real
Idefics3 projector's rows against the same weights in float64.
"""

import tempfile
import time
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from app.experiments.intervals import mean_ratio
from app.gguf.header import read_header
from app.llama.runtime import Runtime
from app.system.machine import usable_cores
from tests.benchmarks.pages import code_screenshot, prose_page
from tests.benchmarks.served import in_turns
from tests.kernels.projectors import (
    GEMMA,
    QWEN,
    Encoder,
    Type,
    encoding,
    exact_siglip,
    relative_error,
    write_projector,
)
from tests.support import tiny

KERNELS = ("auto", "stock")
SIZES = {"layers": 4, "patch": 16, "side": 48}
SHAPES = {  # with an image's height and width
    "qwen3.5-9b": (Encoder(QWEN, 1152, 16, 4304, **SIZES), (736, 1280)),
    "gemma4-e4b": (Encoder(GEMMA, 768, 12, 3072, clamps=True, **SIZES), (624, 1008)),
    "gemma4-31b": (Encoder(GEMMA, 1152, 16, 4304, **SIZES), (624, 1008)),
}


def seconds_of(encode, pixels):
    began = time.perf_counter()
    encode(pixels)
    return time.perf_counter() - began


def shapes(runtime: Runtime, options: Namespace, folder: Path) -> None:
    target = tiny.random_model(folder / "target.gguf")
    for name in options.shape or SHAPES:
        encoder, size = SHAPES[name]
        pixels = np.asarray(code_screenshot().resize(size[::-1]))
        for stored in options.type or ("F16", "BF16", "Q8_0"):
            path = write_projector(folder / "mmproj.gguf", target, encoder, Type[stored])
            with ExitStack() as loaded:
                ways = {
                    kernels: loaded.enter_context(
                        encoding(runtime, target, path, kernels, options.threads)
                    )
                    for kernels in KERNELS
                }
                gap = relative_error(*(encode(pixels) for encode in ways.values()))
                timers = {key: partial(seconds_of, way, pixels) for key, way in ways.items()}
                turns = [in_turns(timers, turn) for turn in range(options.repeats)]
            ours, stock = (median(turn[kernels] for turn in turns) for kernels in KERNELS)
            ratio = mean_ratio(turn["stock"] / turn["auto"] for turn in turns)
            figures = f"{ours:.2f} s against {stock:.2f} s, {ratio}; the rows differ by {gap:.1e}"
            print(f"{name}, {stored}: {figures}", flush=True)


def error(runtime: Runtime, options: Namespace, _folder: Path) -> None:
    """The image is one row of whole tiles, which mtmd crops without resampling."""
    target, *projectors = options.files
    for path in projectors:
        values = read_header(path).values
        tile, edge = values["clip.vision.image_size"], values["clip.vision.preproc_image_size"]
        halves = [
            np.asarray(page().resize((edge // 2, tile))) for page in (prose_page, code_screenshot)
        ]
        pixels = np.hstack(halves)
        exact = [exact_siglip(path, part) for part in np.hsplit(pixels, edge // tile)]
        for kernels in KERNELS:
            with encoding(runtime, target, path, kernels, options.threads) as encode:
                rows = encode(pixels)[: len(exact)]
            worst = max(map(relative_error, np.vstack(rows), np.vstack(exact)))
            whole = relative_error(rows, exact)
            print(f"{path.name}, {kernels}: {whole:.1e}, and {worst:.1e} in the worst row")


def main() -> None:
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    option = parser.add_argument
    option("what", choices=("shapes", "error"))
    option("files", type=Path, nargs="*")
    option("--shape", choices=SHAPES, action="append")
    option("--type", choices=("F16", "BF16", "Q8_0", "F32"), action="append")
    option("--threads", type=int, default=usable_cores())
    option("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        {"shapes": shapes, "error": error}[options.what](Runtime(), options, Path(folder))


if __name__ == "__main__":
    main()
