"""The Tune page: searches for the fastest set-up on this machine, and applies it."""

from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import asdict, replace
from PySide6.QtWidgets import QApplication, QPlainTextEdit

from ....experiments.prompts import interleave_categories
from ....experiments.tune import applied
from ....experiments.tune.ranking import HEADER, Findings, RankedEntrant
from ....experiments.tune.search import Search
from ....experiments.tune.state import Tuning
from ....gguf.model_file import model_name
from ....protocol.errors import reported_to
from ....protocol.requests import Setup
from ....system.units import counted
from ....system.writing import Inputs, csv_bytes, write_output
from ...state.shared import WindowState
from ...state.task import Work
from ...widgets.basics import STRETCH, button, choice, column, fixed_family, label, row, select
from ...widgets.page import Exportable, JobPage
from ...widgets.table import ObjectTable

BUDGETS = {counted(minutes, "minute"): 60 * minutes for minutes in (1, 3, 10, 30)}
TOOLS = {"llama-server": "llama_server", "koboldcpp": "koboldcpp", "LM Studio": "lm_studio"}
CAVEAT = "The best fixed setting, as predicted: it cannot run our controller."
COLUMNS = list(map(str.capitalize, HEADER))
EXPORTS = {"json": "JSON, as `tune --json` prints it", "csv": "CSV of the table"}
PURPOSE = (
    "Tries each draft in your library that suits the target, lookup alone and no speculation, "
    "then races the best. Close other programs first. Stopping early gives the best so far."
)


class TunePage(JobPage):
    def __init__(self, state: WindowState) -> None:
        super().__init__(state, "tune")
        self.findings: Findings | None = None
        self.budget, self.tools = choice("Time", BUDGETS), choice("Tool", TOOLS)
        select(self.budget, 180)
        self.form.addRow("Time", self.budget)
        self.verdict = label(role="title", wordWrap=True)
        self.notes = label(role="muted", wordWrap=True)
        self.table = ObjectTable("Set-ups", COLUMNS, RankedEntrant.cells, ["Trials"])
        self.apply_button = button("", self._apply, tip="Stores the selected row for this target")
        self.command = QPlainTextEdit(readOnly=True, accessibleName="Setting for another tool")
        self.command.setStyleSheet(f"font-family: '{fixed_family()}';")
        self.command.setFixedHeight(4 * self.fontMetrics().lineSpacing() + 24)
        self.copy_button = button("Copy", lambda: QApplication.clipboard().setText(self._line))
        caveat = label(CAVEAT, "small", wordWrap=True)
        copying = row(label("Copy for", "section"), self.tools, (caveat, 1), self.copy_button)
        top = row((self.verdict, 1), self.apply_button)
        results = column(top, (self.table, 1), self.notes, copying, self.command)
        self.lay_out("What is fastest here?", PURPOSE, STRETCH, results)
        self.task.produced.connect(lambda findings: self._keep(findings[-1]))
        self.task.busy_changed.connect(lambda: self._show(self.findings))
        self.table.chosen.connect(self._show_choice)
        self.tools.currentIndexChanged.connect(lambda: self.command.setPlainText(self._line))
        self._show(None)
        with reported_to(self.notice.show_error):
            self._show(applied.LastTune.load().findings)

    @property
    def can_export(self) -> bool:
        return bool(self.findings and self.findings.ranking)

    def exportable(self) -> Exportable:
        assert self.findings
        findings = self.findings

        def write(suffix: str, path: Path, inputs: Inputs) -> None:
            rows = [HEADER, *(entrant.cells() for entrant in findings.ranking)]
            content = csv_bytes(rows) if suffix == "csv" else msgspec.json.encode(findings) + b"\n"
            write_output(path, content, inputs)

        return Exportable("tune", EXPORTS, write)

    def work_for(self, setup: Setup) -> Work:
        now = self.state.preferences.now
        read = self.prompts.reader()
        seconds = self.budget.currentData()
        unset = replace(setup, placement=replace(setup.placement, threads=None, draft_threads=None))
        planned = partial(Tuning, unset, now.options, seconds=seconds, system=now.system_prompt)
        client = self.state.client
        return lambda monitor: Search(planned(interleave_categories(read())), client, monitor).run()

    @property
    def _line(self) -> str:
        commands = self.findings.commands if self.findings else None
        return asdict(commands)[self.tools.currentData()] if commands else ""

    def _keep(self, findings: Findings) -> None:
        """The last results stay until there are new ones."""
        if findings.ranking:
            with reported_to(self.notice.show_error):
                applied.LastTune(findings=findings).save()
        self._show(findings)

    def _show(self, findings: Findings | None) -> None:
        self.findings, running = findings, self.task.is_busy
        verdict = findings.verdict if findings else ""
        self.verdict.setText("Measuring…" if running else verdict)
        notes = (
            [f"Target: {model_name(Path(findings.target))}.", *findings.notes] if findings else []
        )
        self.notes.setText(" ".join(notes))
        ranking = findings.ranking if findings else []
        self.table.fill(ranking, "The set-ups appear here, fastest first.")
        self._show_choice(None)
        for place, entrant in enumerate(ranking):
            # The winner is preselected only if its gain is more than noise.
            configuration = entrant.configuration
            is_clear = entrant.ratio.is_surely_above_one or configuration.speculation == "off"
            if findings and configuration == findings.winner and is_clear and not running:
                self.table.choose(place)
        self.command.setPlainText(self._line)
        self.copy_button.setEnabled(bool(self._line))
        self.content_changed.emit()

    def _show_choice(self, chosen: RankedEntrant | None) -> None:
        self.apply_button.setEnabled(chosen is not None and not self.task.is_busy)
        self.apply_button.setText("Apply this row" if chosen else "Select a row to apply")

    def _apply(self) -> None:
        if self.findings and (chosen := self.table.current):
            with reported_to(self.notice.show_error):
                applied.apply(self.findings.target, chosen.configuration)
                self.state.preferences.choose_target(self.findings.target)
                self.apply_button.setText("✓ Applied")
