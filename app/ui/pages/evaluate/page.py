"""Which draft is best on these prompts?"""

from collections.abc import Callable
from contextlib import closing

from msgspec.structs import replace
from PySide6.QtCore import Qt, QUrl, Signal
from PySide6.QtGui import QColor, QDesktopServices
from PySide6.QtWidgets import (
    QHeaderView,
    QListWidget,
    QListWidgetItem,
    QTableWidget,
    QTableWidgetItem,
    QTabWidget,
)

from ....experiments.bench import summary
from ....experiments.bench.measurement import Benchmark, Trial
from ....experiments.bench.results import Results, fingerprint
from ....experiments.bench.summary import ReportTable
from ....experiments.configuration import ALONE, Configuration
from ....protocol.requests import MAX_CONTEXT, Setup
from ....system import paths
from ....system.progress import Monitor
from ...state.engine import SharedEngine
from ...state.library import LiveLibrary
from ...state.preferences import LivePreferences
from ...state.task import Work
from ...state.theme import Theme
from ...widgets.basics import button, column, label, row
from ...widgets.job_page import JobPage
from ...widgets.table import ObjectTable
from ..chat.drawer import OptionalNumber

DEFAULT_REPEATS, DEFAULT_TOKENS, MOST_ROWS = 2, 128, 1000
CONFIGURATION = Qt.ItemDataRole.UserRole
RUN_COLUMNS = ("Prompt", "Configuration", "Repeat", "Speed-up", "Per pass", "Text")
DETAIL_COLUMNS = ("Category", "Configuration", "Per pass", "Agreement", "By position", "Same text")
PURPOSE = (
    "Runs each prompt on every ticked configuration and on the target alone. Results are saved as "
    "they arrive; start again with the same choices to resume."
)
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

    def __init__(
        self, engine: SharedEngine, library: LiveLibrary, preferences: LivePreferences, theme: Theme
    ) -> None:
        super().__init__(engine, library, preferences)
        self.results: Results | None = None
        self._trials: list[Trial] = []
        self.repeats = OptionalNumber(str(DEFAULT_REPEATS), 1, 1000, None)
        self.tokens = OptionalNumber(str(DEFAULT_TOKENS), 2, MAX_CONTEXT, None)
        self.form.addRow("Repeats", self.repeats)
        self.form.addRow("Token limit", self.tokens)
        self.configurations = QListWidget(accessibleName="Configurations", spacing=2)
        self.configurations.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.heat_map, self.skipped = HeatMap(theme), label(role="muted", wrap=True)
        self.runs, self.details = (
            ObjectTable("Runs", RUN_COLUMNS),
            ObjectTable("Details", DETAIL_COLUMNS),
        )
        tabs = QTabWidget(documentMode=True)
        tabs.tabBar().setDrawBase(False)
        tabs.addTab(self.runs, "Runs (Enter opens a replay)")
        tabs.addTab(self.details, "Acceptance and sameness")
        self.folder_button = button("Open the report and CSV files", self._open_folder)
        top = row((label("Speed-up over the target alone", "title"), 1), self.folder_button)
        choices = column(label("Configurations", "section"), (self.configurations, 1), spacing=4)
        results = column(top, (self.heat_map, 1), (tabs, 1), self.skipped)
        self.lay_out("Which draft is best?", PURPOSE, (choices, 1), results)
        self.task.produced.connect(lambda batch: self._show(*batch[-1]))
        self.heat_map.itemSelectionChanged.connect(self._list_runs)
        self.runs.view.itemActivated.connect(lambda: self.replay_wanted.emit(self.runs.current))
        for signal in (library.changed, preferences.changed):
            signal.connect(self._offer)
        self._offer()
        self._show(None, [])

    def work_for(self, setup: Setup) -> Work:
        now, read = self._preferences.now, self.prompts.reader()
        planned = Benchmark(
            setup=setup,
            options=replace(now.options, max_tokens=self.tokens.value() or DEFAULT_TOKENS),
            configurations=[one for one, ticked in self._offered().items() if ticked],
            prompts=[],
            system=now.system_prompt,
            repeats=self.repeats.value() or DEFAULT_REPEATS,
        )

        def work(monitor: Monitor, emit: Callable[[object], None]) -> None:
            from ....experiments.bench.runner import run_benchmark  # slow to import

            benchmark = replace(planned, prompts=read())
            folder = paths.home() / "evaluations" / fingerprint(benchmark)
            with closing(Results(folder, benchmark)) as results:
                emit((results, results.trials))
                for _ in run_benchmark(results, self._engine.chat, monitor):
                    emit((results, results.trials))

        return work

    def _offered(self) -> dict[Configuration, bool]:
        items = map(self.configurations.item, range(self.configurations.count()))
        return {
            item.data(CONFIGURATION): item.checkState() == Qt.CheckState.Checked for item in items
        }

    def _offer(self) -> None:
        now, before = self._preferences.now, self._offered()
        sizes = {e.path: e.profile.parameters for e in self._library.entries if e.profile}
        partners = [p for e in self._library.entries if e.path == now.target for p in e.pairs_with]
        smaller = [path for path in partners if sizes[path] < sizes[now.target or ""]]
        drafts = [
            Configuration(draft=path) for path in dict.fromkeys([now.draft, *smaller]) if path
        ]
        offers = dict.fromkeys([*drafts, Configuration(speculation="lookup")], True)
        offers |= {replace(one, speculation="model", draft_tokens=3): False for one in drafts}
        if offers.keys() != before.keys():
            self.configurations.clear()
            for one, ticked in offers.items():
                item = QListWidgetItem(one.name, self.configurations)
                item.setData(CONFIGURATION, one)
                states = Qt.CheckState
                item.setCheckState(states.Checked if before.get(one, ticked) else states.Unchecked)

    def _show(self, results: Results | None, trials: list[Trial]) -> None:
        self.results, self._trials = results, trials
        self.folder_button.setEnabled(bool(trials))
        self.heat_map.show_table(summary.heat_map(trials) if trials else None)
        rows = summary.details(trials).rows if trials else []
        self.details.fill([(None, cells) for cells in rows], "")
        skipped = list(results.skipped.items()) if results else []
        self.skipped.setText(
            " ".join(f"Prompt {n + 1} was skipped. {why}" for n, why in skipped[:2])
        )
        self.skipped.setVisible(bool(skipped))
        self._list_runs()

    def _list_runs(self) -> None:
        rows, results, (category, chosen) = [], self.results, self.heat_map.chosen
        trials = summary.by_category(self._trials).get(category or summary.EVERYTHING, [])
        for trial in trials[-MOST_ROWS:]:
            for name in [chosen] if chosen else summary.configurations_in(trials):
                assert results
                cells = (
                    *(
                        results.benchmark.prompts[trial.prompt].text[:300],
                        name,
                        str(trial.repeat + 1),
                    ),
                    f"{trial.speed_up(name):.2f}" if trial.speed_up(name) else "–",
                    f"{trial.readings[name].tokens_per_pass:.2f}",
                    "same" if trial.matches_plain(name, ALONE) else "differs",
                )
                rows.append((results.replay_path(trial, name), cells))
        self.runs.fill(rows, "Each run appears here. Choose a cell above to narrow the list.")

    def _open_folder(self) -> None:
        if self.results:
            QDesktopServices.openUrl(QUrl.fromLocalFile(self.results.folder))
