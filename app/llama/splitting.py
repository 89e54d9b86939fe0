"""Keeps llama.cpp's pre-tokenizers from crashing or hanging on a long run of like characters.

Many of them are a std::regex, which recurses once for each character of a match. Cutting the text
would change its ids, so it gets a stack to fit instead.
"""

import re
from collections.abc import Callable
from typing import TypeVar

from ..protocol.errors import PromptError
from ..system.stacks import on_stack_of

STACK_BYTES_PER_CHARACTER = 1024  # measured: at most 326 with libstdc++ 12 on x86-64
SHORT_TEXT = 500  # fits the stack of any thread
LONGEST_RUN = 250_000  # its stack is just under the 256 MiB that Python allows on Windows
# Every pattern's match is at most a run of one of these, or one of each.
RUNS = {
    r"[^\n,.!?]": "characters in a row with no line break, comma or full stop",
    r"[\W_]": "characters in a row with no letter or digit",
}
# These look ahead to a run's end from each of its characters. Measured: 0.3 to 4 s at the limit.
LONGEST_SLOW_RUN = 8000
SLOW_RUNS = {
    "deepseek-llm": (r"[^\S\r\n]", "spaces"),
    "superbpe": (r"\d", "digits"),
    "tekken-num3": (r"\d", "digits"),
}
Result = TypeVar("Result")


def refuse_long_runs(text: str, pre_tokenizer: str) -> None:
    for kind, words in RUNS.items() if len(text) > LONGEST_RUN else ():
        if lengths := _run_lengths(text, kind, LONGEST_RUN + 1):
            raise _refusal(f"{lengths[0]:,} {words}", LONGEST_RUN)
    if pre_tokenizer in SLOW_RUNS:
        kind, words = SLOW_RUNS[pre_tokenizer]
        lengths = _run_lengths(text, kind, 100)
        if sum(length**2 for length in lengths) > LONGEST_SLOW_RUN**2:
            found = f"runs of up to {max(lengths):,} {words}, {sum(lengths):,} in all"
            raise _refusal(found, LONGEST_SLOW_RUN)


def with_stack_for(text: str, call: Callable[[], Result]) -> Result:
    if len(text) <= SHORT_TEXT:
        return call()
    mebibytes = 2 + (min(len(text), LONGEST_RUN) * STACK_BYTES_PER_CHARACTER >> 20)
    return on_stack_of(mebibytes << 20, call)


def _run_lengths(text: str, kind: str, shortest: int) -> list[int]:
    return [len(run) for run in re.findall(f"(?<!{kind}){kind}{{{shortest},}}", text)]


def _refusal(found: str, limit: int) -> PromptError:
    return PromptError(
        f"The prompt has {found}, and the limit for this model's tokenizer is {limit:,} in a row. "
        "Break that part into lines, or leave it out."
    )
