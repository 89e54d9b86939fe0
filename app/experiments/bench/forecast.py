"""How long a benchmark will take, said before it starts."""

from pathlib import Path

from ...client.doctor import free_memory_quickly
from ...decoding.calibration import latest_calibration
from ...gguf.model_file import identify
from ...kernels.library import expected_kernels
from ...protocol.settings import STOCK
from ...system.progress import Monitor
from ...system.units import counted, format_duration
from ..configuration import DEFAULT_TOKENS
from .measurement import Benchmark

EXAMPLE_SPEED = 20  # tokens/s, for a target that has not been timed yet


def forecast(benchmark: Benchmark, monitor: Monitor) -> str:
    """It counts every reply at its full length and at the speed of the target alone."""
    replies = len(benchmark.prompts) * len(benchmark.contenders) * benchmark.repeats
    tokens = benchmark.options.max_tokens or DEFAULT_TOKENS
    speed = _known_speed(benchmark, monitor)
    duration = format_duration(replies * tokens / (speed or EXAMPLE_SPEED))
    pace = "at this target's speed" if speed else f"if the target writes {EXAMPLE_SPEED} tokens/s"
    amount = f"{replies:,} replies of up to {counted(tokens, 'token')}"
    return f"{amount}: roughly {duration} {pace}."


def _known_speed(benchmark: Benchmark, monitor: Monitor) -> float | None:
    placement = benchmark.setup.placement
    on_gpu = placement.gpu_layers != 0 and free_memory_quickly(monitor).vram_bytes
    kernels = STOCK if on_gpu else expected_kernels(placement.kernels)
    calibration = latest_calibration(identify(Path(benchmark.setup.target)), kernels)
    return 1000 / calibration.pass_ms[1] if calibration else None
