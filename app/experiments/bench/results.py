"""A benchmark's folder. Results are saved as they arrive, so an interrupted run resumes.

The ledger and the replays are the record. The CSV files follow from them, and are made again
whenever they are not as they were left. Nothing is deleted: replaced files move to earlier-….
"""

import shutil
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import filelock
from msgspec.structs import replace

from ...gguf.model_file import model_paths
from ...protocol.errors import DraftscopeError, InputError, warn
from ...runs.export.as_html import render_page
from ...runs.journal import journal_bytes
from ...runs.opening import open_session
from ...runs.session import Session
from ...runs.wording import setup_facts
from ...system.writing import Inputs, explaining_write_errors, protect, write_output
from ..configuration import ALONE
from .answer import AnswerSums
from .ledger import LEDGER, LedgerLine, fingerprints, read_ledger
from .measurement import Benchmark, Runs, Skipped, Trial
from .summary import summarise
from .tables import HEADERS, csv_lines

REPORT, REPLAYS = "report.html", "replays"


class StoredResults:
    """For reading only, so it needs no lock and no model."""

    def __init__(self, folder: Path, benchmark: Benchmark) -> None:
        self.folder, self.benchmark = folder, benchmark
        self.skipped: dict[int, str] = {}  # the reason, by prompt; resuming tries them again
        self.trials: list[Trial] = []
        self._lines: list[LedgerLine] = []  # those of the trials

    def read(self) -> None:
        for line in read_ledger(self.folder / LEDGER, self._content(LEDGER)):
            if line and isinstance(trial := line.outcome, Trial) and self._is_planned(trial):
                self._lines.append(line)
                self.trials.append(trial)

    def replay_path(self, trial: Trial, name: str) -> Path:
        number = list(trial.readings).index(name)
        return self.folder / REPLAYS / f"prompt{trial.prompt}-repeat{trial.repeat}-{number}.jsonl"

    def report(self) -> bytes:
        facts = self._lines[0].provenance
        titles = {name: title for name, title in self.benchmark.titles.items() if name != ALONE}
        if len(titles) > 1:
            facts = facts | {"draft": "; ".join(titles.values())}
        trials = list(self.trials)
        answer = AnswerSums(self.benchmark).add(trials)
        if not self.benchmark.peer:  # beside llama-server, "draftscope" says more
            trials = [trial.renamed(titles) for trial in trials]
        parts = {"tables": summarise(trials), "facts": facts, "skipped": dict(self.skipped)}
        return render_page("report.html", answer=answer, **parts)

    def _is_planned(self, trial: Trial) -> bool:
        has_prompt = trial.prompt in range(len(self.benchmark.prompts))
        return has_prompt and self.benchmark.contenders.keys() <= trial.readings.keys()

    def _content(self, name: str) -> bytes:
        path = self.folder / name
        return path.read_bytes() if path.exists() else b""


class Results(StoredResults):
    """Locks its folder against other processes until it is closed."""

    def __init__(self, folder: Path, benchmark: Benchmark, inputs: Inputs = ()) -> None:
        super().__init__(folder, benchmark)
        self._sizes: dict[str, int] = {}  # as we left the files
        self._inputs = [*inputs, *model_paths(*benchmark.models)]
        self._fingerprints = fingerprints(benchmark)
        self._lock = filelock.FileLock(folder / ".lock", blocking=False)
        for name in (*HEADERS, LEDGER, REPORT):
            protect(folder / name, self._inputs)
        with explaining_write_errors(folder), ExitStack() as undo:
            folder.mkdir(parents=True, exist_ok=True)
            try:
                undo.enter_context(self._lock)
            except filelock.Timeout as error:
                raise DraftscopeError(
                    f"Another benchmark is writing to {folder}. Wait, or choose another folder."
                ) from error
            self._resume()
            undo.pop_all()

    def pending(self) -> list[tuple[int, int]]:
        """The (repeat, prompt) pairs that have yet to run."""
        done, skipped = {(trial.repeat, trial.prompt) for trial in self.trials}, self.skipped
        prompts = [index for index in range(len(self.benchmark.prompts)) if index not in skipped]
        planned = ((repeat, index) for repeat in range(self.benchmark.repeats) for index in prompts)
        return [pair for pair in planned if pair not in done]

    def add(self, outcome: Trial | Skipped, runs: Runs) -> None:
        """Writes the replays and the ledger first, so a kill leaves only the CSV files short."""
        if isinstance(outcome, Skipped):
            self.skipped[outcome.prompt] = outcome.reason
            return
        for name, run in runs.items():
            replay = journal_bytes(Session.of([run]))
            write_output(self.replay_path(outcome, name), replay, self._inputs)
        rows = csv_lines(outcome, runs)
        line = LedgerLine(
            fingerprint=self._fingerprints[0],
            by_content=self._fingerprints[1],
            outcome=outcome,
            sizes={file: self._sizes[file] + len(rows[file]) for file in rows},
            provenance=setup_facts(runs[next(iter(self.benchmark.contenders))]),
        )
        self._append(LEDGER, line.encoded())
        self._lines.append(line)
        self.trials.append(outcome)
        for file, content in rows.items():
            self._append(file, content)

    def write_report(self) -> None:
        if self.trials:
            write_output(self.folder / REPORT, self.report(), self._inputs)

    def close(self) -> None:
        self._lock.release()

    def _append(self, name: str, content: bytes) -> None:
        with explaining_write_errors(self.folder / name), (self.folder / name).open("ab") as file:
            file.write(content)
        self._sizes[name] += len(content)

    def _resume(self) -> None:
        ledger = self._content(LEDGER)
        lines = list(read_ledger(self.folder / LEDGER, ledger))
        lines = [line for line in lines if not (line and isinstance(line.outcome, Skipped))]
        ours: dict[tuple[int, int], tuple[LedgerLine, Trial]] = {}
        for line in lines:
            if line and isinstance(trial := line.outcome, Trial) and self._is_ours(line, trial):
                ours.setdefault((trial.repeat, trial.prompt), (line, trial))
        kept = list(ours.values())
        is_whole = bool(kept) and len(kept) == len(lines) and ledger.endswith(b"\n")
        if not (is_whole and kept[-1][0].sizes == self._sizes_on_disk(*HEADERS)):
            kept = self._rebuild(kept, len(lines))
        self._lines, self.trials = [line for line, _ in kept], [trial for _, trial in kept]
        self._sizes = self._sizes_on_disk(*HEADERS, LEDGER)

    def _is_ours(self, line: LedgerLine, trial: Trial) -> bool:
        return line.has_either(self._fingerprints) and self._is_planned(trial)

    def _rebuild(
        self, ours: list[tuple[LedgerLine, Trial]], line_count: int
    ) -> list[tuple[LedgerLine, Trial]]:
        """Remakes the CSV files from the replays, and returns the trials that are whole.

        The ledger is replaced last, so that this can be killed and done again.
        """
        tables, kept = {file: bytearray(header) for file, header in HEADERS.items()}, []
        names, replays = self.benchmark.contenders, set()
        for line, trial in ours:
            paths = {name: self.replay_path(trial, name) for name in names}
            with suppress(InputError, IndexError):  # without its replays, it is run again
                runs = {name: open_session(path).runs[0] for name, path in paths.items()}
                if all(run.finished for run in runs.values()):
                    for file, content in csv_lines(trial, runs).items():
                        tables[file] += content
                    sizes = {file: len(table) for file, table in tables.items()}
                    kept.append((replace(line, sizes=sizes), trial))
                    replays |= set(paths.values())
        outdated = [name for name in tables if not tables[name].startswith(self._content(name))]
        if loses_lines := len(kept) < line_count:
            found = [path for path in (self.folder / REPLAYS).glob("*") if path not in replays]
            outdated += [f"{REPLAYS}/{path.name}" for path in found]
        if (loses_lines or not kept) and (self.folder / REPORT).exists():
            outdated.append(REPORT)
        if outdated or loses_lines:
            self._set_aside(outdated, with_ledger=loses_lines, resumes=bool(ours))
        for file, table in tables.items():
            write_output(self.folder / file, bytes(table), self._inputs)
        ledger = b"".join(line.encoded() for line, _ in kept)
        write_output(self.folder / LEDGER, ledger, self._inputs)
        return kept

    def _set_aside(self, names: list[str], *, with_ledger: bool, resumes: bool) -> None:
        aside = self.folder / f"earlier-{time.time_ns()}"
        aside.mkdir()
        if with_ledger:
            shutil.copy(self.folder / LEDGER, aside)
        for name in names:
            (aside / name).parent.mkdir(exist_ok=True)
            (self.folder / name).rename(aside / name)
        warn(
            f"Files in {self.folder} were edited or damaged, so they were made again, and any "
            f"trial that was lost runs again. As they were, they are in {aside}."
            if resumes
            else f"{self.folder} held other results. They are now in {aside}."
        )

    def _sizes_on_disk(self, *names: str) -> dict[str, int]:
        paths = [self.folder / name for name in names]
        return {path.name: path.stat().st_size for path in paths if path.exists()}
