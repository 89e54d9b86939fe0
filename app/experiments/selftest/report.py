"""A self-test's result as plain text, to read and to paste into a message."""

import textwrap
from collections.abc import Iterator, Sequence

from ...system.units import counted, format_bytes
from .generated import AGREEMENT
from .results import LARGEST_ERROR, LogitsCheck, ModelTiming, SelfTest

WIDTH = 92


def verdict(result: SelfTest) -> str:
    if result.ok:
        return "All is right."
    return f"The self-test found {counted(len(result.problems), 'problem')}."


def report_text(result: SelfTest) -> str:
    sections = _opening, _logits, _passes, _loops, _threads
    return "\n\n".join(filter(None, ("\n".join(section(result)) for section in sections)))


def _opening(result: SelfTest) -> Iterator[str]:
    build, hardware = result.build, result.hardware
    yield f"{verdict(result)} It took {result.seconds:.0f} s."
    for finding in (*result.problems, *result.notes):
        yield from textwrap.wrap(finding, WIDTH, initial_indent="- ", subsequent_indent="  ")
    yield ""
    yield (
        f"Draftscope {build.draftscope}, llama-cpp-python {build.llama_cpp_python}, "
        f"Python {result.python}, {hardware.system} {result.system_version}"
    )
    yield (
        f"CPU: {hardware.processor}, {counted(hardware.usable_cores, 'usable core')}, "
        f"{format_bytes(hardware.memory_bytes)} of memory"
    )
    for gpu in (device for device in result.devices if not device.kernels):
        yield f"{gpu.name}: {gpu.description}, {format_bytes(gpu.memory_bytes)} of memory"
    yield "The models have real shapes and random weights. Stock is llama.cpp's own CPU kernels."


def _logits(result: SelfTest) -> Iterator[str]:
    rows = [
        (device.label, check.shape, _error(check), _exact_sizes(check))
        for device in result.devices
        for check in device.logits
    ]
    title = f"Logits against stock's on the CPU. Up to {LARGEST_ERROR:.0%} is rounding."
    yield from _table(title, ("Device", "Shape", "Error", "Exact batch sizes"), rows, (0, 1, 3))


def _error(check: LogitsCheck) -> str:
    return "NaN" if check.error is None else f"{check.error:.1%}"


def _exact_sizes(check: LogitsCheck) -> str:
    return "all" if check.batch_invariant else ", ".join(map(str, check.exact_sizes))


def _timings(result: SelfTest) -> list[tuple[str, ModelTiming]]:
    return [(device.label, timing) for device in result.devices for timing in device.timings]


def _passes(result: SelfTest) -> Iterator[str]:
    sizes = sorted({size for _, timing in _timings(result) for size in timing.pass_ms})
    rows = [
        (
            label,
            timing.shape,
            *(_ms(timing.pass_ms.get(size)) for size in sizes),
            _ms(sum(timing.settling_ms)),
        )
        for label, timing in _timings(result)
    ]
    title = "Milliseconds for a pass of so many tokens once it is steady, and for a change of size."
    yield from _table(title, ("Device", "Shape", *map(str, sizes), "Change"), rows, (0, 1))


def _loops(result: SelfTest) -> Iterator[str]:
    rows = []
    for label, timing in _timings(result):
        cells = [label, timing.shape, f"{timing.prompt_tokens_per_second:,.0f}", "", "", "", ""]
        if (loop := timing.loop) and loop.plain_tokens_per_second:
            cells[3:] = (
                f"{loop.plain_tokens_per_second:,.1f}",
                f"{loop.tokens_per_second:,.1f}",
                f"{loop.tokens_per_second / loop.plain_tokens_per_second:.2f}×",
                f"{loop.accepted_guesses} of {loop.checked_guesses}",
            )
        rows.append(cells)
    title = f"Tokens a second. The draft, of 135M parameters, is right {AGREEMENT:.0%} of the time."
    header = "Device", "Shape", "Prompt", "Alone", "With the draft", "Speed-up", "Accepted"
    yield from _table(title, header, rows, (0, 1))


def _threads(result: SelfTest) -> Iterator[str]:
    columns = sorted(
        {
            (size, kernels)
            for row in result.threads
            for kernels in row.pass_ms
            for size in row.pass_ms[kernels]
        }
    )
    rows = [
        (
            f"{row.threads}{' (default)' if row.threads == result.default_threads else ''}",
            *(_ms(row.pass_ms[kernels].get(size)) for size, kernels in columns),
        )
        for row in result.threads
    ]
    header = "Threads", *(f"{counted(size, 'token')}, {kernels}" for size, kernels in columns)
    yield from _table("Milliseconds for a pass on the CPU, by its threads.", header, rows, (0,))


def _ms(ms: float | None) -> str:
    return "-" if ms is None else f"{ms:.0f}" if ms >= 10 else f"{ms:.1f}"


def _table(
    title: str, header: Sequence[str], rows: Sequence[Sequence[str]], words: Sequence[int]
) -> Iterator[str]:
    """The columns in `words` are set to the left, and those of numbers to the right."""
    if not rows:
        return
    yield title
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        cells = (
            cell.ljust(widths[index]) if index in words else cell.rjust(widths[index])
            for index, cell in enumerate(row)
        )
        yield f"  {'  '.join(cells)}".rstrip()
