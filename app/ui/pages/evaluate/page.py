"""The Evaluate page: runs prompts on several configurations, and shows a heat map of speed-ups."""

from pathlib import Path

from msgspec.structs import replace
from PySide6.QtCore import Qt, QUrl, Signal
from PySide6.QtGui import QColor, QDesktopServices
from PySide6.QtWidgets import QHeaderView, QListWidget, QTableWidget, QTableWidgetItem

from ....experiments.bench.measurement import MAX_REPEATS, Benchmark, Trial
from ....experiments.bench.results import StoredResults
from ....experiments.bench.runner import Evaluation, evaluate, last_evaluation
from ....experiments.bench.summary import EVERYTHING, ReportTable, configurations_in
from ....experiments.configuration import ALONE, DEFAULT_TOKENS, Configuration
from ....gguf.model_file import model_name
from ....protocol.requests import Setup
from ....protocol.settings import SETTINGS, Setting
from ....system.writing import Inputs, write_output
from ...state.shared import WindowState
from ...state.task import Task, Work
from ...state.theme import Theme
from ...widgets.basics import NO_BAR, button, column, label, plain_tip, row, show_text, tabbed
from ...widgets.fields import NumberField
from ...widgets.page import Exportable, JobPage
from ...widgets.table import ObjectTable

DEFAULT_REPEATS, MOST_ROWS = 2, 1000
CONFIGURATION = Qt.ItemDataRole.UserRole
RUN_COLUMNS = ("Prompt", "Configuration", "Repeat", "Speed-up", "Tokens a pass", "Text")
DETAIL_COLUMNS = (
    "Category",
    "Configuration",
    "Tokens a pass",
    "Agreement",
    "By position",
    "Same text",
)
RUNS_TAB = "Runs (Enter opens a replay)"
PURPOSE = (
    "Runs each prompt on every ticked configuration and on the target alone. Results are saved as "
    "they arrive; start again with the same choices to resume."
)
EXPORTS = {"html": "The report, as a web page", "csv": "CSV, a row for each run"}
FIRST_RATIO = 2  # after the category and the count of trials
HOTTEST_TINT = 0.5


class HeatMap(QTableWidget):
    def __init__(self, theme: Theme) -> None:
        super().__init__(accessibleName="Speed-ups", tabKeyNavigation=False)
        self._theme = theme
        self._table: ReportTable | None = None
        self.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.setSelectionMode(QTableWidget.SelectionMode.SingleSelection)
        self.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.horizontalHeader().setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.verticalHeader().setMaximumWidth(160)
        self.verticalHeader().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        theme.changed.connect(lambda: self.show_table(self._table))

    @property
    def chosen(self) -> tuple[str | None, str | None]:
        """The selected cell's category and configuration."""
        if self._table and (cells := self.selectedIndexes()):
            row, column = cells[0].row(), cells[0].column()
            return self._table.rows[row][0], self._table.header[FIRST_RATIO + column]
        return None, None

    def show_table(self, table: ReportTable | None) -> None:
        if not table or not self._table or table.header != self._table.header:
            self.clearSelection()
        self._table, colours = table, self._theme.colours
        rows, names = (table.rows, table.header[FIRST_RATIO:]) if table else ([], [])
        self.setRowCount(len(rows))
        self.setColumnCount(len(names))
        self.setHorizontalHeaderLabels(names)
        for x, name in enumerate(names):
            self.horizontalHeaderItem(x).setToolTip(plain_tip(name))  # type: ignore[union-attr]
        self.setVerticalHeaderLabels([cells[0] for cells in rows])
        for y, cells in enumerate(rows):
            for x, text in enumerate(cells[FIRST_RATIO:]):
                heat = table.heat.get((y, FIRST_RATIO + x), 0.0) if table else 0.0
                colour = colours.accepted if heat > 0 else colours.corrected
                item = QTableWidgetItem(text)
                item.setTextAlignment(Qt.AlignmentFlag.AlignCenter)
                item.setBackground(QColor(colours.tint(colour, HOTTEST_TINT * abs(heat))))
                self.setItem(y, x, item)


class EvaluatePage(JobPage):
    replay_wanted = Signal(object)  # a session's path

    def __init__(self, state: WindowState) -> None:
        super().__init__(state, "evaluate")
        self.results: StoredResults | None = None
        self._trials: list[Trial] = []
        self.repeats = NumberField(Setting("Repeats", "", 1, MAX_REPEATS, str(DEFAULT_REPEATS)))
        limit = SETTINGS["max_tokens"].setting._replace(least=2, unset=str(DEFAULT_TOKENS))
        self.tokens = NumberField(limit)
        self.form.addRow("Repeats", self.repeats)
        self.form.addRow("Token limit", self.tokens)
        self.configurations = QListWidget(accessibleName="Configurations", spacing=2)
        self.configurations.setHorizontalScrollBarPolicy(NO_BAR)
        self.configurations.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.heat_map, self.skipped = HeatMap(state.theme), label(role="muted", wordWrap=True)
        self.runs = ObjectTable("Runs", RUN_COLUMNS, lambda run: self._run_cells(*run), ["Repeat"])
        self.details = ObjectTable("Details", DETAIL_COLUMNS, list)
        tabs = tabbed("Results", {RUNS_TAB: self.runs, "Acceptance and sameness": self.details})
        self.folder_button = button("Open its folder", self._open_folder)
        self.source = label(role="muted", minimumWidth=1)
        title = column(label("Speed-up over the target alone", "title"), self.source, spacing=0)
        top = row((title, 1), self.folder_button)
        choices = column(label("Configurations", "section"), (self.configurations, 1), spacing=4)
        results = column(top, (self.heat_map, 1), (tabs, 1), self.skipped)
        self.lay_out("Which draft is best?", PURPOSE, (choices, 1), results)
        self.task.produced.connect(self._show)
        self.heat_map.itemSelectionChanged.connect(self._list_runs)
        self.runs.view.activated.connect(self._open_replay)
        for signal in (state.library.changed, state.preferences.changed):
            signal.connect(self._offer)
        self._offer()
        self._list_runs()
        self.folder_button.setEnabled(False)
        self.skipped.hide()
        reading = Task(self, succeeded=self._show_last, failed=self.notice.show_error)
        reading.start(lambda _: last_evaluation())

    @property
    def can_export(self) -> bool:
        return bool(self._trials)

    def exportable(self) -> Exportable:
        assert self.results
        results = self.results

        def write(suffix: str, path: Path, inputs: Inputs) -> None:
            table = results.folder / "runs.csv"
            content = results.report() if suffix == "html" else table.read_bytes()
            write_output(path, content, [*inputs, table])

        return Exportable("evaluation", EXPORTS, write)

    def _show_last(self, last: Evaluation | None) -> None:
        if last and self.results is None and not self.is_busy:
            self._show([last])

    def work_for(self, setup: Setup) -> Work:
        now, read = self.state.preferences.now, self.prompts.reader()
        planned = Benchmark(
            setup=setup,
            options=replace(now.options, max_tokens=self.tokens.value() or DEFAULT_TOKENS),
            configurations=[offer for offer, ticked in self._offered().items() if ticked],
            prompts=[],
            system=now.system_prompt,
            repeats=self.repeats.value() or DEFAULT_REPEATS,
        )
        client = self.state.client
        return lambda monitor: evaluate(replace(planned, prompts=read()), client, monitor)

    def _offered(self) -> dict[Configuration, bool]:
        items = map(self.configurations.item, range(self.configurations.count()))
        return {
            item.data(CONFIGURATION): item.checkState() == Qt.CheckState.Checked for item in items
        }

    def _offer(self) -> None:
        now, before = self.state.preferences.now, self._offered()
        paths = dict.fromkeys([now.draft, *self.state.library.smaller_partners(now.target)])
        drafts = [Configuration(draft=path) for path in paths if path]
        offers = dict.fromkeys([*drafts, Configuration(speculation="lookup")], True)
        offers |= {replace(draft, speculation="model", draft_tokens=3): False for draft in drafts}
        if offers.keys() != before.keys():
            self.configurations.clear()
            for offer, ticked_by_default in offers.items():
                self.configurations.addItem(offer.name)
                item = self.configurations.item(self.configurations.count() - 1)
                item.setData(CONFIGURATION, offer)
                ticked = before.get(offer, ticked_by_default)
                item.setCheckState(Qt.CheckState.Checked if ticked else Qt.CheckState.Unchecked)

    def _show(self, steps: list[Evaluation]) -> None:
        results, _, skipped, speed_ups, details = steps[-1]
        if results is not self.results:
            self.results, self._trials = results, []
            self._list_runs()
        self.heat_map.show_table(speed_ups)
        self.details.fill(details.rows, "")
        new_trials = [trial for step in steps for trial in step.new_trials]
        self._trials += new_trials
        self.runs.rows.append(self._chosen_runs(new_trials), MOST_ROWS)
        self.folder_button.setEnabled(bool(self._trials))
        self.content_changed.emit()
        self.source.setText(f"Target: {model_name(Path(results.benchmark.setup.target))}")
        reasons = (f"Prompt {index + 1} was skipped. {why}" for index, why in skipped)
        show_text(self.skipped, " ".join(reasons))

    def _chosen_runs(self, trials: list[Trial]) -> list[tuple[Trial, str]]:
        category, chosen = self.heat_map.chosen
        return [
            (trial, name)
            for trial in trials
            for name in configurations_in(trial)
            if category in (None, EVERYTHING, trial.category) and chosen in (None, name)
        ]

    def _list_runs(self) -> None:
        hint = "Each run appears here. Choose a cell above to narrow the list."
        self.runs.fill(self._chosen_runs(self._trials)[-MOST_ROWS:], hint)

    def _run_cells(self, trial: Trial, name: str) -> list[str]:
        assert self.results
        return [
            *(self.results.benchmark.prompts[trial.prompt].text[:300], name, str(trial.repeat + 1)),
            f"{trial.speed_up(name):.2f}" if trial.speed_up(name) else "–",
            f"{trial.readings[name].tokens_per_pass:.2f}",
            "same" if trial.matches_plain(name, ALONE) else "differs",
        ]

    def _open_replay(self) -> None:
        if self.results and self.runs.current:
            self.replay_wanted.emit(self.results.replay_path(*self.runs.current))

    def _open_folder(self) -> None:
        if self.results:
            QDesktopServices.openUrl(QUrl.fromLocalFile(self.results.folder))
