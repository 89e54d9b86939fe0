"""The record that a benchmark resumes from: a line for each trial, each readable by itself."""

import codecs
import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ...gguf.model_file import identify
from ...system.store import Versioned, require_known_version
from .measurement import Benchmark, Skipped, Trial

FORMAT_VERSION = 1
LEDGER = "trials.jsonl"
# A ledger from before a setting existed was measured with these values, and resumes with them.
LATER_DEFAULTS = re.compile(
    rb',("kernels":"stock"|"reasoning":"auto"|"cache_type":"f16"|"window_cache":false'
    rb'|"cpu_experts":null|"projector":"auto"'
    rb'|"prompt_cache_mb":\d+)'  # any cap, which changes no measurement
)


class LedgerLine(Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    fingerprint: str
    outcome: Trial | Skipped
    sizes: dict[str, int]  # each CSV file's bytes, with this trial's rows appended
    provenance: dict[str, str] = {}
    by_content: str = ""  # a second fingerprint, which survives copying a model back into place

    def encoded(self) -> bytes:
        return msgspec.json.encode(self) + b"\n"

    def has_either(self, fingerprints: tuple[str, str]) -> bool:
        by_time, by_content = fingerprints
        return self.fingerprint == by_time or self.by_content == by_content


def fingerprint(benchmark: Benchmark, *, by_content: bool = False) -> str:
    """Identifies a benchmark for resuming. It leaves out the repeats, so more can be added."""
    models = [Path(model) for model in benchmark.models if os.path.exists(model)]
    stamps = [
        identify(model).fingerprint if by_content else model.stat().st_mtime_ns for model in models
    ]
    identity = msgspec.json.encode([replace(benchmark, repeats=0), stamps])
    identity = LATER_DEFAULTS.sub(b"", identity)
    return hashlib.sha256(identity).hexdigest()[:16]


def fingerprints(benchmark: Benchmark) -> tuple[str, str]:
    """By the files' times, and by their content."""
    return fingerprint(benchmark), fingerprint(benchmark, by_content=True)


def has_trials_of(folder: Path, benchmark: Benchmark) -> bool:
    """Whether the benchmark would resume there."""
    try:
        lines = read_ledger(folder / LEDGER, (folder / LEDGER).read_bytes())
        first = next(filter(None, lines), None)
    except OSError:
        return False
    return first is not None and first.has_either(fingerprints(benchmark))


def read_ledger(path: Path, content: bytes) -> Iterator[LedgerLine | None]:
    """Yields None for a damaged line. A last line that a crash cut short is just left out."""
    for line in content.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True):
        try:
            version = msgspec.json.decode(line, type=Versioned).format_version
            require_known_version(path, version, FORMAT_VERSION)
            yield msgspec.json.decode(line, type=LedgerLine)
        except (ValueError, RecursionError):
            is_torn = line.startswith(b'{"format_version"'[: len(line)]) and line[-1:] != b"\n"
            if line.strip() and not is_torn:
                yield None
