"""Writes a benchmark's tables as results arrive, and its report."""

from collections.abc import Sequence
from pathlib import Path

import jinja2
import msgspec

from ...core import paths
from ...core.csv_files import csv_bytes
from ...core.files import explaining_write_errors, write_bytes
from .measurement import OURS, Trial
from .summary import plain_of, summarise

KEY = ["prompt", "category", "repeat", "contender"]
COLUMNS = {
    "runs.csv": [
        *("tokens", "tokens_per_second", "prompt_tokens", "prompt_ms", "request_ms", "drafted"),
        *("accepted", "same_as_plain", "memory_bytes", "target", "draft", "settings", "hardware"),
    ],
    "rounds.csv": ["round", "drafted", "accepted", "draft_ms", "verify_ms", "end_ms", "draft_end"],
    "tokens.csv": ["position", "id", "text", "origin", "round", "probability"],
}


class Results:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.trials: list[Trial] = []

    def add(self, trial: Trial) -> None:
        for file, rows in _rows(trial).items():
            header = [] if self.trials else [KEY + COLUMNS[file]]
            path = self._folder / file
            with explaining_write_errors(path), path.open("ab" if self.trials else "wb") as table:
                table.write(csv_bytes([*header, *rows]))
        self.trials.append(trial)

    def write_report(self) -> None:
        run = self.trials[0].readings[OURS].run
        assert run
        source = paths.resource("bench-report.html").read_text("utf-8")
        page = jinja2.Template(source, autoescape=True).render(
            tables=summarise(self.trials),
            engine=run.started.engine,
            settings=_json(run.started.request.options),
            started_at=run.started.started_at,
        )
        write_bytes(self._folder / "report.html", page.encode())


def _rows(trial: Trial) -> dict[str, list[Sequence[object]]]:
    rows: dict[str, list[Sequence[object]]] = {file: [] for file in COLUMNS}
    ours = trial.readings[OURS].run
    assert ours
    engine = ours.started.engine
    for name, reading in trial.readings.items():
        key, run = [trial.prompt, trial.category, trial.repeat, name], reading.run
        rows["runs.csv"].append(
            [
                *(*key, len(reading.token_ids), round(reading.tokens_per_second, 3)),
                *(len(ours.started.prompt_tokens), reading.prompt_ms, round(reading.request_ms, 3)),
                *(reading.drafted, reading.accepted, trial.matches_plain(name, plain_of(name))),
                *(
                    reading.memory_bytes,
                    engine.target.file,
                    engine.draft.file if engine.draft else "",
                ),
                *(_json((run or ours).started.request.options), _json(engine.hardware)),
            ]
        )
        rows["rounds.csv"] += [
            [
                *key,
                index,
                len(r.drafted),
                r.accepted,
                r.draft_ms,
                r.verify_ms,
                r.end_ms,
                r.draft_end,
            ]
            for index, r in enumerate(run.rounds if run else ())
        ]
        rows["tokens.csv"] += [
            [*key, index, token.id, token.text, token.origin, token.round, token.probability]
            for index, token in enumerate(run.tokens if run else ())
        ]
    return rows


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
