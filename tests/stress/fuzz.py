"""Fuzzes a parser with Atheris: python -m tests.stress.fuzz header|session|prompts SECONDS"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["app"]):
    from tests.stress.parsers import TARGETS, seeds

if __name__ == "__main__":
    name, seconds = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds(name, Path(scratch))):
            Path(corpus, str(number)).write_bytes(seed)
        flags = [f"-max_total_time={seconds}", "-timeout=10", "-print_final_stats=1"]
        atheris.Setup([name, corpus, *flags], lambda data: TARGETS[name](data, Path(scratch)))
        atheris.Fuzz()
