"""Whole vision encoders on our kernels: stock's rows up to rounding, and always the same bits."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from app.kernels import build
from tests.kernels.projectors import (
    GEMMA,
    QWEN,
    SIGLIP,
    Encoder,
    Type,
    encoding,
    exact_siglip,
    relative_error,
    write_projector,
)
from tests.kernels.test_models import logits
from tests.support import tiny
from tests.support.running import ROOT
from tests.support.vision import TILE_TOKENS

pytestmark = pytest.mark.skipif(not build.instruction_sets(), reason="no kernels for this system")

# As in the real ones, some heads fill no vector, and Q8_0 does not fit some feed-forwards.
ENCODERS = {
    "SigLIP": Encoder(SIGLIP, 128, 2, 288),
    "Qwen3.5": Encoder(QWEN, 288, 4, 336),
    "Gemma 4": Encoder(GEMMA, 160, 2, 320),
    "Gemma 4 with clamps": Encoder(GEMMA, 128, 2, 320, clamps=True),
    "a width that fills no vector": Encoder(SIGLIP, 72, 3, 100),
}
STORED = (Type.F16, Type.BF16, Type.Q8_0, Type.F32)
PIXELS = np.random.default_rng(0).integers(0, 256, (48, 96, 3), np.uint8)  # two of SigLIP's tiles
IN_ANOTHER_PROCESS = """
import sys, pathlib, numpy
from app.llama.runtime import Runtime
from tests.kernels.test_encoders import rows_of
target, output, *paths = map(pathlib.Path, sys.argv[1:])
runtime = Runtime()
numpy.savez(output, *(rows_of(runtime, target, path) for path in paths), isa=runtime.kernels.name)
"""


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    return tiny.random_model(tmp_path_factory.mktemp("target") / "model.gguf", **TILE_TOKENS)


def rows_of(runtime, target, path, kernels="auto", threads=1):
    with encoding(runtime, target, path, kernels, threads) as encode:
        return np.array(encode(PIXELS))


@pytest.mark.parametrize("stored", STORED, ids=lambda kind: kind.name)
@pytest.mark.parametrize("name", ENCODERS)
def test_rows_are_stocks_within_its_own_rounding(runtime, target, tmp_path, name, stored):
    """Stock's rounding is how far its rows move when the same weights are held as F32."""
    path = write_projector(tmp_path / "a.gguf", target, ENCODERS[name], stored)
    twin = write_projector(tmp_path / "b.gguf", target, ENCODERS[name], stored, held=Type.F32)
    stock, finer = (rows_of(runtime, target, file, "stock") for file in (path, twin))
    left_to_stock = runtime.kernels.stock_products()
    ours = rows_of(runtime, target, path)
    assert runtime.kernels.stock_products() == left_to_stock
    assert 0 < relative_error(ours, finer) < max(1.5 * relative_error(stock, finer), 1e-3)
    assert np.array_equal(ours, rows_of(runtime, target, path, threads=3))


@pytest.mark.parametrize("stored", STORED, ids=lambda kind: kind.name)
def test_the_error_against_float64_is_no_worse_than_stocks(runtime, target, tmp_path, stored):
    path = write_projector(tmp_path / "mmproj.gguf", target, ENCODERS["SigLIP"], stored)
    exact = [exact_siglip(path, tile) for tile in np.hsplit(PIXELS, 2)]
    ours, stock = (
        relative_error(rows_of(runtime, target, path, kernels)[:2], exact)
        for kernels in ("auto", "stock")
    )
    assert ours < 1.1 * stock < 0.02


@pytest.mark.parametrize("isa", build.instruction_sets())
def test_every_instruction_set_gives_stocks_rows(runtime, target, tmp_path, isa):
    paths = [
        write_projector(tmp_path / f"{index}.gguf", target, encoder)
        for index, encoder in enumerate(ENCODERS.values())
    ]
    command = [sys.executable, "-c", IN_ANOTHER_PROCESS, target, tmp_path / "rows.npz", *paths]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"DRAFTSCOPE_ISA": isa}, check=True)
    with np.load(tmp_path / "rows.npz") as found:
        if found["isa"] != isa:
            pytest.skip(f"this processor lacks {isa}")
        for index, path in enumerate(paths):
            stock = rows_of(runtime, target, path, "stock")
            assert 0 < relative_error(found[f"arr_{index}"], stock) < 2e-3


def test_stock_stays_stock(runtime, target, tmp_path, monkeypatch):
    path = write_projector(tmp_path / "mmproj.gguf", target, ENCODERS["Qwen3.5"])
    stock = rows_of(runtime, target, path, "stock")
    monkeypatch.setattr(runtime, "kernels", None)  # so nothing tells them of an encoder
    assert np.array_equal(stock, rows_of(runtime, target, path, "stock"))


def test_passes_between_an_encoders_layers_change_no_bit_of_either(runtime, load, target, tmp_path):
    engine = load(tiny.random_model(tmp_path / "model.gguf", quant="F16"), threads=2)
    alone, between = logits(engine, 20, [20]), []
    encoder = replace(ENCODERS["Gemma 4 with clamps"], layers=3)
    with encoding(runtime, target, write_projector(tmp_path / "a.gguf", target, encoder)) as encode:
        paused = encode(PIXELS, lambda: between.append(logits(engine, 20, [20])))
        assert np.array_equal(paused, encode(PIXELS))
    assert len(between) > encoder.layers
    assert all(np.array_equal(alone, each) for each in between)
