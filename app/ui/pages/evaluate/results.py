"""An evaluation's tables: the speed-ups, every run, and what lies behind them."""

from PySide6.QtCore import QUrl, Signal
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QLayout, QWidget

from ....experiments.bench.measurement import Trial
from ....experiments.bench.results import REPORT, StoredResults
from ....experiments.bench.runner import Evaluation
from ....experiments.bench.summary import EVERYTHING, configurations_in
from ....experiments.configuration import ALONE
from ...state.theme import Theme
from ...widgets.basics import column, label, row, tabbed
from ...widgets.guidance import NextStep, link
from ...widgets.icons import icon_button
from ...widgets.set_ups import heading_of
from ...widgets.table import ObjectTable
from .heat_map import HeatMap, category_heading

MOST_ROWS, PROMPT_CHARACTERS = 1000, 300
RUN_COLUMNS = ("Prompt", "Set-up", "Repeat", "Speed-up", "Tokens a pass", "Text")
DETAIL_COLUMNS = ("Set-up", "Prompts", "Tokens a pass", "Agreement", "By position", "Same text")
SPEED_UPS_NOTE = (
    "Speed-up over the target alone, with its 95% interval. Double-click a cell for its runs."
)
DETAILS_NOTE = (
    "Agreement is the share of all tokens that the drafter would guess right, at any draft length. "
    "By position is how often the first to fourth guess of a round was accepted. Same text counts "
    "the replies that had the same text as the target alone."
)


class ResultTables(QWidget):
    replay_wanted = Signal(object)  # a session's path

    def __init__(self, theme: Theme) -> None:
        super().__init__()
        self.results: StoredResults | None = None
        self.trials: list[Trial] = []
        self._titles: dict[str, str] = {}
        self.heat_map = HeatMap(theme)
        spare = ["Repeat", "Tokens a pass", "Text"]
        self.runs = ObjectTable("Runs", RUN_COLUMNS, lambda run: self._run_cells(*run), spare)
        self.details = ObjectTable("Details", DETAIL_COLUMNS, self._detail_cells, ["By position"])
        self._narrowed = label(role="small", minimumWidth=1)
        self._all_runs = link(NextStep("Show all", self.heat_map.clearSelection, "list"))
        self.open_button = link(NextStep("Open in the chat", self._open_run, "message-square"))
        runs_footer = row((self._narrowed, 1), self._all_runs, self.open_button)
        self._runs_tab = _tab(self.runs, runs_footer)
        tabs = {
            "Speed-ups": _tab(self.heat_map, label(SPEED_UPS_NOTE, "small", wordWrap=True)),
            "Runs": self._runs_tab,
            "Guesses": _tab(self.details, label(DETAILS_NOTE, "small", wordWrap=True)),
        }
        self.tabs = tabbed("Results", tabs)
        self.report_button = link(NextStep("Open the report", self._open_report, "file-text"))
        folder = icon_button("folder-open", self._open_folder, "Open the folder with the CSV files")
        corner = QWidget()
        corner.setLayout(row(self.report_button, folder, spacing=0))
        self.tabs.setCornerWidget(corner)
        self.setLayout(column(self.tabs))
        self.heat_map.itemSelectionChanged.connect(self._list_runs)
        self.heat_map.activated.connect(lambda: self.tabs.setCurrentWidget(self._runs_tab))
        self.runs.view.activated.connect(self._open_run)
        self.runs.chosen.connect(lambda run: self.open_button.setEnabled(run is not None))
        self.open_button.setEnabled(False)

    def extend(self, steps: list[Evaluation]) -> None:
        latest = steps[-1]
        if latest.results is not self.results:
            self.results, self.trials = latest.results, []
            titles = latest.results.benchmark.titles.items()
            self._titles = {name: heading_of(title) for name, title in titles}
            self.heat_map.clearSelection()
            self._list_runs()
        self.heat_map.show_table(latest.speed_ups, self._titles)
        self.details.fill(latest.details.rows, "")
        new_trials = [trial for step in steps for trial in step.new_trials]
        self.trials += new_trials
        self.runs.rows.append(self._chosen_runs(new_trials), MOST_ROWS)

    def open_slowest(self, name: str) -> None:
        """The run in which this contender gained least."""
        timed = [trial for trial in self.trials if trial.speed_ratio(name)]
        if self.results and timed:
            slowest = min(timed, key=lambda trial: trial.speed_ratio(name))
            self.replay_wanted.emit(self.results.replay_path(slowest, name))

    def _chosen_runs(self, trials: list[Trial]) -> list[tuple[Trial, str]]:
        category, chosen = self.heat_map.chosen
        return [
            (trial, name)
            for trial in trials
            for name in configurations_in(trial)
            if category in (None, EVERYTHING, trial.category) and chosen in (None, name)
        ]

    def _list_runs(self) -> None:
        category, name = self.heat_map.chosen
        self._all_runs.setVisible(name is not None)
        self._narrowed.setText("")
        if category and name:
            self._narrowed.setText(f"{self._titles[name]}, on {category_heading(category)}")
        self.runs.fill(self._chosen_runs(self.trials)[-MOST_ROWS:], "Each run appears here.")

    def _run_cells(self, trial: Trial, name: str) -> list[str]:
        assert self.results
        prompt = self.results.benchmark.prompts[trial.prompt].text[:PROMPT_CHARACTERS]
        return [
            *(prompt, self._titles[name], str(trial.repeat + 1)),
            f"{trial.speed_up(name):.2f}×" if trial.speed_up(name) else "–",
            f"{trial.readings[name].tokens_per_pass:.2f}",
            "same" if trial.matches_plain(name, ALONE) else "differs",
        ]

    def _detail_cells(self, cells: list[str]) -> list[str]:
        category, name, *figures = cells
        return [self._titles.get(name, name), category, *figures]

    def _open_run(self) -> None:
        if self.results and self.runs.current:
            self.replay_wanted.emit(self.results.replay_path(*self.runs.current))

    def _open_report(self) -> None:
        if self.results:
            QDesktopServices.openUrl(QUrl.fromLocalFile(self.results.folder / REPORT))

    def _open_folder(self) -> None:
        if self.results:
            QDesktopServices.openUrl(QUrl.fromLocalFile(self.results.folder))


def _tab(table: QWidget, footer: QLayout | QWidget) -> QWidget:
    tab = QWidget()
    tab.setLayout(column((table, 1), footer, spacing=4, margin=(0, 4, 0, 0)))
    return tab
