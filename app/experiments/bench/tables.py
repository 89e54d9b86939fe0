"""A benchmark's CSV files."""

from collections.abc import Sequence

from ...protocol.drafters import uses_draft_file
from ...runs.wording import setup_facts
from ...system.writing import csv_bytes
from ..configuration import ALONE
from .measurement import Runs, Trial
from .summary import plain_of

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
HEADERS = {file: csv_bytes([header]) for file, header in COLUMNS.items()}


def csv_lines(trial: Trial, runs: Runs) -> dict[str, bytes]:
    """What a trial adds to each file."""
    return {file: csv_bytes(rows) for file, rows in _rows(trial, runs).items()}


def _rows(trial: Trial, runs: Runs) -> dict[str, list[Sequence[object]]]:
    rows: dict[str, list[Sequence[object]]] = {file: [] for file in COLUMNS}
    for name, reading in trial.readings.items():
        key, run = (trial.prompt, trial.category, trial.repeat, name), runs.get(name)
        source = setup_facts(run or runs[ALONE])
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
        for index, finished in enumerate(run.rounds):
            times = finished.draft_ms, finished.verify_ms, finished.end_ms, finished.draft_end
            rows["rounds.csv"].append(
                (*key, index, len(finished.drafted), finished.accepted, *times)
            )
        for index, token in enumerate(run.tokens):
            guess = run.guess_for(index)
            facts = token.id, token.text, token.origin, token.round, token.probability
            rows["tokens.csv"].append((*key, index, *facts, guess.drafter if guess else ""))
    return rows
