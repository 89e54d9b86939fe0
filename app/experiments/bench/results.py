"""A benchmark's folder. Results are saved as they arrive, so an interrupted run resumes."""

import hashlib
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import filelock
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ...protocol.drafters import uses_draft_file
from ...protocol.errors import DraftscopeError
from ...runs.export.as_html import render_page
from ...runs.journal import journal_bytes
from ...runs.session import Session
from ...runs.wording import provenance
from ...system.files import csv_bytes, explaining_write_errors, write_bytes
from ...system.store import Versioned, require_known_version
from ..configuration import ALONE
from .measurement import Benchmark, Runs, Skipped, Trial
from .summary import plain_of, summarise

FORMAT_VERSION = 1
LEDGER, REPORT, REPLAYS = "trials.jsonl", "report.html", "replays"
KEY = ("prompt", "category", "repeat", "contender")
COLUMNS = {
    "runs.csv": (
        *(*KEY, "tokens", "tokens_per_second", "speed_up_ratio", "prompt_tokens", "prompt_ms"),
        *("request_ms", "drafted", "accepted", "tokens_per_pass", "agreement_share"),
        *("same_as_plain", "memory_bytes", "target", "draft", "settings", "build", "hardware"),
    ),
    "rounds.csv": (
        *(*KEY, "round", "drafted", "accepted"),
        *("draft_ms", "verify_ms", "end_ms", "draft_end"),
    ),
    "tokens.csv": (*KEY, "position", "id", "text", "origin", "round", "probability", "drafter"),
}


class LedgerLine(Struct, kw_only=True):
    """A line of the ledger. It is written last, so rows beyond `sizes` belong to no trial."""

    format_version: int = FORMAT_VERSION
    fingerprint: str
    outcome: Trial | Skipped
    sizes: dict[str, int]
    provenance: dict[str, str] = {}


def fingerprint(benchmark: Benchmark) -> str:
    """Leaves out the repeats, so that more can be added later."""
    models = (benchmark.setup.target, *(one.draft for one in benchmark.configurations))
    stamps = [os.stat(model).st_mtime_ns for model in models if model and os.path.exists(model)]
    identity = msgspec.json.encode([replace(benchmark, repeats=0), stamps])
    # A ledger that names no kernels was measured on the stock ones, and resumes on them.
    identity = identity.replace(b',"kernels":"stock"', b"")
    return hashlib.sha256(identity).hexdigest()[:16]


class Results:
    """Holds its folder against other instances until it is closed."""

    def __init__(self, folder: Path, benchmark: Benchmark) -> None:
        self.folder, self.benchmark = folder, benchmark
        self.set_aside: Path | None = None  # where another benchmark's results went
        self.trials: list[Trial] = []
        self.skipped: dict[int, str] = {}  # the reason, by prompt
        self._provenance: dict[str, str] = {}
        self._fingerprint = fingerprint(benchmark)
        self._lock = filelock.FileLock(folder / ".lock", blocking=False)
        with explaining_write_errors(folder):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire()
            except filelock.Timeout as error:
                raise DraftscopeError(
                    f"Another benchmark is writing to {folder}. Wait, or choose another folder."
                ) from error
            for line in self._resume():
                self._note(line)

    def pending(self) -> list[tuple[int, int]]:
        """Pairs of repeat and prompt."""
        done, skipped = {(trial.repeat, trial.prompt) for trial in self.trials}, self.skipped
        prompts = [index for index in range(len(self.benchmark.prompts)) if index not in skipped]
        planned = ((repeat, index) for repeat in range(self.benchmark.repeats) for index in prompts)
        return [one for one in planned if one not in done]

    def replay_path(self, trial: Trial, name: str) -> Path:
        number = list(trial.readings).index(name)
        return self.folder / REPLAYS / f"prompt{trial.prompt}-repeat{trial.repeat}-{number}.jsonl"

    def add(self, outcome: Trial | Skipped, runs: Runs) -> None:
        if isinstance(outcome, Trial):
            for name, run in runs.items():
                write_bytes(self.replay_path(outcome, name), journal_bytes(Session.of([run])))
            for file, rows in rows_of(outcome, runs).items():
                self._append(file, csv_bytes(rows))
        entry = LedgerLine(
            fingerprint=self._fingerprint,
            outcome=outcome,
            sizes={file: (self.folder / file).stat().st_size for file in COLUMNS},
            provenance=provenance(runs[next(iter(self.benchmark.contenders))]) if runs else {},
        )
        self._append(LEDGER, msgspec.json.encode(entry) + b"\n")
        self._note(entry)

    def write_report(self) -> None:
        if trials := self.trials:
            facts = self._provenance
            if len(names := self.benchmark.contenders) > 2:
                facts = facts | {"draft": "; ".join(name for name in names if name != ALONE)}
            tables = summarise(trials)
            page = render_page("report.html", tables=tables, facts=facts, skipped=self.skipped)
            write_bytes(self.folder / REPORT, page)

    def close(self) -> None:
        self._lock.release()

    def _note(self, line: LedgerLine) -> None:
        self._provenance = self._provenance or line.provenance
        if isinstance(line.outcome, Trial):
            self.trials.append(line.outcome)
        else:
            self.skipped[line.outcome.prompt] = line.outcome.reason

    def _append(self, name: str, content: bytes) -> None:
        with explaining_write_errors(self.folder / name), (self.folder / name).open("ab") as file:
            file.write(content)

    def _resume(self) -> list[LedgerLine]:
        ledger, entries, whole_bytes = self.folder / LEDGER, [], 0
        with suppress(FileNotFoundError, ValueError):  # a crash can tear the last line
            for line in ledger.read_bytes().split(b"\n")[:-1]:
                version = msgspec.json.decode(line, type=Versioned).format_version
                require_known_version(ledger, version, FORMAT_VERSION)
                entries.append(msgspec.json.decode(line, type=LedgerLine))
                whole_bytes += len(line) + 1
        sizes = entries[-1].sizes | {LEDGER: whole_bytes} if entries else {}
        files = {self.folder / name: sizes.get(name, 0) for name in (*COLUMNS, LEDGER)}
        intact = all(path.is_file() and path.stat().st_size >= size for path, size in files.items())
        if entries and intact and entries[0].fingerprint == self._fingerprint:
            for path, size in files.items():
                os.truncate(path, size)
            return entries
        self._start_afresh()
        return []

    def _start_afresh(self) -> None:
        headers = {file: csv_bytes([header]) for file, header in COLUMNS.items()}
        paths = (self.folder / name for name in (*COLUMNS, LEDGER, REPORT, REPLAYS))
        for path in filter(Path.exists, paths):
            if path.stat().st_size != len(headers.get(path.name, b"")) or path.is_dir():
                self.set_aside = self.set_aside or self.folder / f"earlier-{time.time_ns()}"
                self.set_aside.mkdir(exist_ok=True)
                path.rename(self.set_aside / path.name)
        for file, header in headers.items():
            write_bytes(self.folder / file, header)


def rows_of(trial: Trial, runs: Runs) -> dict[str, list[Sequence[object]]]:
    rows: dict[str, list[Sequence[object]]] = {file: [] for file in COLUMNS}
    for name, reading in trial.readings.items():
        key, run = (trial.prompt, trial.category, trial.repeat, name), runs.get(name)
        source = provenance(run or runs[ALONE])
        if name == ALONE or (run and not any(map(uses_draft_file, run.started.guess_ms))):
            source["draft"] = "none"
        rows["runs.csv"].append(
            (
                *(*key, len(reading.token_ids), round(reading.tokens_per_second, 3)),
                round(trial.speed_up(name, plain_of(name)), 4) or "",
                *(len(runs[ALONE].started.prompt_tokens), reading.prompt_ms),
                *(round(reading.request_ms, 3), reading.drafted, reading.accepted),
                round(reading.tokens_per_pass, 3),
                "" if reading.agreement is None else round(reading.agreement, 4),
                *(trial.matches_plain(name, plain_of(name)), reading.memory_bytes),
                *source.values(),
            )
        )
        if run is None:
            continue
        for index, one in enumerate(run.rounds):
            times = one.draft_ms, one.verify_ms, one.end_ms, one.draft_end
            rows["rounds.csv"].append((*key, index, len(one.drafted), one.accepted, *times))
        for index, token in enumerate(run.tokens):
            guess = run.guess_for(index)
            facts = token.id, token.text, token.origin, token.round, token.probability
            rows["tokens.csv"].append((*key, index, *facts, guess.drafter if guess else ""))
    return rows
