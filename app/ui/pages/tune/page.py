"""What is fastest on this machine?"""

from functools import partial

from msgspec.structs import asdict, replace
from PySide6.QtWidgets import QApplication, QPlainTextEdit

from ....experiments.prompts import dealt
from ....experiments.tune import applied
from ....experiments.tune.ranking import HEADER, Findings, RankedEntrant
from ....experiments.tune.search import Search
from ....experiments.tune.state import Tuning
from ....protocol.errors import reported_to
from ....protocol.requests import Setup
from ....system.units import counted
from ...state.shared import WindowState
from ...state.task import Work
from ...widgets.basics import STRETCH, button, choice, column, fixed_family, label, row, select
from ...widgets.page import JobPage
from ...widgets.table import ObjectTable

BUDGETS = {counted(minutes, "minute"): 60 * minutes for minutes in (1, 3, 10, 30)}
TOOLS = {"llama-server": "llama_server", "koboldcpp": "koboldcpp", "LM Studio": "lm_studio"}
CAVEAT = "The best fixed setting, as predicted: it cannot run our controller."
PURPOSE = (
    "Tries each draft in your library that suits the target, lookup alone and no speculation, "
    "then races the best. Close other programs first. Stopping early gives the best so far."
)


class TunePage(JobPage):
    def __init__(self, state: WindowState) -> None:
        super().__init__(state)
        self.findings: Findings | None = None
        self.budget, self.tools = choice("Time", BUDGETS), choice("Tool", TOOLS)
        select(self.budget, 180)
        self.form.addRow("Time", self.budget)
        self.verdict = label(role="title", wordWrap=True)
        self.notes = label(role="muted", wordWrap=True)
        self.table = ObjectTable("Set-ups", list(map(str.capitalize, HEADER)), RankedEntrant.cells)
        self.apply_button = button("Apply the winner", self._apply, tip="Stores it for this target")
        self.command = QPlainTextEdit(readOnly=True, accessibleName="Setting for another tool")
        self.command.setStyleSheet(f"font-family: '{fixed_family()}';")
        self.command.setFixedHeight(7 * self.fontMetrics().lineSpacing() + 24)
        self.copy_button = button("Copy", lambda: QApplication.clipboard().setText(self._line))
        caveat = label(CAVEAT, "muted", minimumWidth=1)
        copying = row(label("Copy for", "section"), self.tools, (caveat, 1), self.copy_button)
        top = row((self.verdict, 1), self.apply_button)
        results = column(top, (self.table, 1), self.notes, copying, self.command)
        self.lay_out("What is fastest here?", PURPOSE, STRETCH, results)
        self.task.produced.connect(lambda findings: self._show(findings[-1]))
        self.task.busy_changed.connect(lambda busy: self._show(None if busy else self.findings))
        self.tools.currentIndexChanged.connect(lambda: self.command.setPlainText(self._line))
        self._show(None)

    def work_for(self, setup: Setup) -> Work:
        now = self.state.preferences.now
        read = self.prompts.reader()
        seconds = self.budget.currentData()
        unset = replace(setup, placement=replace(setup.placement, threads=None, draft_threads=None))
        planned = partial(Tuning, unset, now.options, seconds=seconds, system=now.system_prompt)
        client = self.state.client
        return lambda monitor: Search(planned(dealt(read())), client, monitor).run()

    @property
    def _line(self) -> str:
        commands = self.findings.commands if self.findings else None
        return asdict(commands)[self.tools.currentData()] if commands else ""

    def _show(self, findings: Findings | None) -> None:
        self.findings, running = findings, self.task.is_busy
        self.verdict.setText("Measuring…" if running else findings.verdict if findings else "")
        self.notes.setText(" ".join(findings.notes) if findings else "")
        hint = "The set-ups appear here, fastest first."
        self.table.fill(findings.ranking if findings else [], hint)
        self.apply_button.setEnabled(bool(findings and findings.winner) and not running)
        self.apply_button.setText("Apply the winner")
        self.command.setPlainText(self._line)
        self.copy_button.setEnabled(bool(self._line))

    def _apply(self) -> None:
        if self.findings and self.findings.winner:
            with reported_to(self.notice.show_error):
                applied.apply(self.findings.target, self.findings.winner)
                self.state.preferences.choose_target(self.findings.target)
                self.apply_button.setText("✓ Applied")
