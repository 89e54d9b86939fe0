"""The Evaluate page: measures the chosen set-ups on a set of prompts, and says which is fastest."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from msgspec.structs import replace
from PySide6.QtCore import Signal

from ....experiments.bench.answer import BenchAnswer
from ....experiments.bench.forecast import forecast
from ....experiments.bench.measurement import MAX_REPEATS, Benchmark
from ....experiments.bench.results import REPORT, StoredResults
from ....experiments.bench.runner import Evaluation, evaluate, last_evaluation
from ....experiments.configuration import DEFAULT_TOKENS, Configuration
from ....experiments.tune.applied import tuned_for
from ....gguf.model_file import model_name
from ....protocol.errors import InputError, reported_to
from ....protocol.requests import Setup
from ....protocol.settings import SETTINGS, Setting
from ....system.units import counted
from ....system.writing import Inputs, write_output
from ...state.shared import WindowState
from ...state.task import Task, Work
from ...widgets.fields import NumberField
from ...widgets.guidance import NextStep, link, page_heading
from ...widgets.page import Exportable, JobPage
from .results import ResultTables
from .set_ups import SetUpList

DEFAULT_REPEATS = 2
REPEATS = Setting(
    "Repeats", "More repeats narrow the intervals.", 1, MAX_REPEATS, str(DEFAULT_REPEATS)
)
PURPOSE = "Measures the set-ups that you choose on your prompts, with intervals, for a report."
PLAN = (
    "Every prompt runs on each ticked set-up and on the target alone. You get the answer in a "
    "sentence, the speed-ups by kind of prompt, and every reply to look into."
)
STOPPING = "You can stop, and go on later."
NO_SET_UP = "Tick at least one set-up to measure against the target alone."
USE_TIP = "The chat then uses this set-up whenever you choose this target."
SLOWEST_TIP = "Opens the reply in which the leading set-up gained least."
EXPORTS = {"html": "The report, as a web page", "csv": "CSV, a row for each run"}


class EvaluatePage(JobPage):
    replay_wanted = Signal(object)  # a session's path

    def __init__(self, state: WindowState) -> None:
        super().__init__(state, "evaluate", "flask-conical")
        self._latest: Evaluation | None = None
        stored = state.desk.now.evaluate
        limit = SETTINGS["max_tokens"].setting._replace(least=2, unset=str(DEFAULT_TOKENS))
        self.repeats = _number_field(REPEATS, stored.repeats)
        self.tokens = _number_field(limit, stored.max_tokens)
        self.form.addRow("Repeats", self.repeats)
        self.form.addRow("Token limit", self.tokens)
        self.set_ups, self.tables = SetUpList(state), ResultTables(state.theme)
        other = "To have the fastest set-up found for you, use Tune"
        self.tune_link = link(NextStep(other, partial(self.go_to, "Tune"), "gauge"))
        heading = page_heading("Evaluate", PURPOSE, self.tune_link)
        self.lay_out(heading, self.tables, (self.set_ups, 100))
        self._forecasting = Task(self, succeeded=self._show_forecast)
        self._forecasting.failed.connect(lambda: self._show_forecast(""))  # Start will say why
        self.task.produced.connect(self._take)
        self.tables.replay_wanted.connect(self.replay_wanted)
        self.set_ups.changed.connect(self.follow_choices)
        for field in (self.repeats, self.tokens):
            field.textChanged.connect(self._keep_numbers)
        self.follow_choices()
        self.show_results()
        Task(self, succeeded=self._show_last, failed=self.fail).start(lambda _: last_evaluation())

    @property
    def can_export(self) -> bool:
        return bool(self.tables.trials)

    def exportable(self) -> Exportable:
        assert self.tables.results
        results = self.tables.results

        def write(suffix: str, path: Path, inputs: Inputs) -> None:
            table = results.folder / "runs.csv"
            content = results.report() if suffix == "html" else table.read_bytes()
            write_output(path, content, [*inputs, table])

        return Exportable("evaluation", EXPORTS, write)

    def work_for(self, setup: Setup) -> Work:
        plan, client = self._planner(setup), self.state.client
        return lambda monitor: evaluate(plan(), client, monitor)

    def follow_choices(self) -> None:
        super().follow_choices()
        now = self.state.preferences.now
        if now.target:
            plan = self._planner(Setup(target=now.target, placement=now.placement))
            self._forecasting.start(lambda monitor: forecast(plan(), monitor))
        else:
            self._forecasting.abandon()
            self._show_forecast("")

    def show_results(self) -> None:
        latest = self._latest
        self._show_plan()
        if latest is None or latest.answer is None:
            self.show_verdict("", "", [])
            return
        results, answer = latest.results, latest.answer
        target = model_name(Path(results.benchmark.setup.target))
        basis = [f"For {target}.", answer.detail]
        basis += [f"Prompt {index + 1} was skipped. {why}" for index, why in latest.skipped]
        if self.is_busy:
            self.show_verdict("Still measuring…", answer.sentence, [])
        else:
            if left := self._trials_left(results):
                basis.append(f"It has {counted(left, 'trial')} left to run.")
            self.show_verdict(answer.sentence, " ".join(basis), self._next_steps(results, answer))
        # The report is written when a run ends, so a crash leaves none.
        has_report = not self.is_busy and (results.folder / REPORT).exists()
        self.tables.report_button.setEnabled(has_report)

    def _planner(self, setup: Setup) -> Callable[[], Benchmark]:
        """Takes the choices now. Call its result in the background, since it reads the prompts."""
        now, read = self.state.preferences.now, self.prompts.reader()
        options = self.state.chat_settings.options
        planned = Benchmark(
            setup=setup,
            options=replace(options, max_tokens=self.tokens.value() or DEFAULT_TOKENS),
            configurations=self.set_ups.ticked,
            prompts=[],
            system=now.system_prompt,
            repeats=self.repeats.value() or DEFAULT_REPEATS,
        )

        def plan() -> Benchmark:
            if not planned.configurations:
                raise InputError(NO_SET_UP)
            return replace(planned, prompts=read())

        return plan

    def _trials_left(self, results: StoredResults) -> int:
        prompts = len(results.benchmark.prompts) - len(results.skipped)
        return max(0, prompts * results.benchmark.repeats - len(self.tables.trials))

    def _next_steps(self, results: StoredResults, answer: BenchAnswer) -> list[NextStep]:
        benchmark, steps = results.benchmark, []
        if answer.leader is None:
            return [NextStep("Change the token limit", self.tokens.setFocus, "pencil")]
        leader, has_gain = benchmark.contenders[answer.leader], answer.kind in ("winner", "tie")
        if has_gain:
            text = "Chat with it" if answer.kind == "winner" else "Chat with the first"
            use = partial(self._use, benchmark.setup.target, leader)
            steps.append(NextStep(text, use, "message-square", USE_TIP))
        if self._trials_left(results):
            steps.append(NextStep("Go on measuring", partial(self._run, benchmark), "play"))
        elif answer.kind not in ("winner", "slower") and benchmark.repeats < MAX_REPEATS:
            repeats = min(max(3, 2 * benchmark.repeats), MAX_REPEATS)
            more = partial(self._run, replace(benchmark, repeats=repeats))
            tip = "The trials so far are kept."
            steps.append(NextStep(f"Go on to {repeats:,} repeats", more, "repeat", tip))
        if not has_gain and answer.kind != "too few":
            steps.append(self.finding_a_draft)
        slowest = partial(self.tables.open_slowest, answer.leader)
        return [*steps, NextStep("Slowest run", slowest, "scan-search", SLOWEST_TIP)]

    def _use(self, target: str, set_up: Configuration) -> None:
        """It was measured with the threads that Tune found, so those stay."""
        with reported_to(self.fail):
            if tuned := tuned_for(target):
                set_up = replace(set_up, threads=tuned.threads, draft_threads=tuned.draft_threads)
            self.use_set_up(target, set_up, chat=True)

    def _run(self, benchmark: Benchmark) -> None:
        """Goes on with the results in view, whatever the form says now."""
        client = self.state.client
        self.repeats.set_value(benchmark.repeats)
        self.start(lambda monitor: evaluate(benchmark, client, monitor))

    def _keep_numbers(self) -> None:
        desk, numbers = self.state.desk, {"repeats": self.repeats, "max_tokens": self.tokens}
        values = {name: field.value() for name, field in numbers.items()}
        desk.update(evaluate=replace(desk.now.evaluate, **values))
        self.follow_choices()

    def _show_forecast(self, sentence: str) -> None:
        self.forecast.setText(sentence)
        self._show_plan()

    def _show_plan(self) -> None:
        title = "Measuring…" if self.is_busy else "Measure the set-ups that you choose"
        duration = f"{self.forecast.text()} {STOPPING}".strip()
        self.empty.tell(f"{PLAN}\n\n{duration}", title)

    def _show_last(self, last: Evaluation | None) -> None:
        if last and self._latest is None and not self.is_busy:
            self._take([last])

    def _take(self, steps: list[Evaluation]) -> None:
        """The last results stay until there are new ones."""
        latest, results = steps[-1], steps[-1].results
        if latest.answer:
            self._latest, self.has_news = latest, True
            self.tables.extend(steps)
            self.show_results()
        elif latest.skipped and len(results.skipped) == len(results.benchmark.prompts):
            self.fail(InputError(f"No prompt could run. {latest.skipped[0][1]}"))


def _number_field(setting: Setting, stored: int | None) -> NumberField:
    return NumberField(setting, None if setting.problem(stored) else stored)
