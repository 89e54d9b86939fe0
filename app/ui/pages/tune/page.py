"""The Tune page: searches for the fastest set-up on this machine, and applies it."""

from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QWidget

from ....experiments.configuration import Configuration
from ....experiments.prompts import interleave_categories
from ....experiments.tune import applied
from ....experiments.tune.ranking import HEADER, Findings, RankedEntrant
from ....experiments.tune.search import MAX_TRIALS, Search
from ....experiments.tune.state import Tuning
from ....gguf.model_file import model_name
from ....protocol.errors import reported_to
from ....protocol.requests import Setup
from ....system.units import counted, format_duration
from ....system.writing import Inputs, csv_bytes, write_output
from ...state.shared import WindowState
from ...state.task import Work
from ...widgets.basics import button, choice, column, label, row, select, tabbed
from ...widgets.cards import Badge, Card
from ...widgets.guidance import NextStep, link, page_heading
from ...widgets.page import Exportable, JobPage
from ...widgets.set_ups import heading_of, meaning_of
from ...widgets.table import CardTable
from .other_programs import OtherPrograms

BUDGETS = {counted(minutes, "minute"): 60 * minutes for minutes in (1, 3, 10, 30)}
EXPORTS = {"json": "JSON, as `tune --json` prints it", "csv": "CSV of the table"}
PURPOSE = "Finds the fastest set-up for your target on this computer, in the time that you give it."
PLAN = (
    "Tune times your target alone, tries every draft model in your library that suits it, and "
    "races the best three. One click then applies the winner."
)
STOPPING = "Stopping early gives the best so far."
APPLY_TIP = "The chat then uses this set-up whenever you choose this target."
FORGET_TIP = "This target goes back to your own settings."
APPLIED = Badge("Applied", "check", "It returns whenever you choose this target.", "good")
STATUSES = {
    "predicted": Badge("Predicted", "calculator", "Worked out from its guesses, and not raced."),
    "dropped": Badge("Left the race", "flag-off", "It was clearly slower, or its draft failed."),
}


class TunePage(JobPage):
    def __init__(self, state: WindowState) -> None:
        super().__init__(state, "tune", "gauge")
        self.findings: Findings | None = None
        self._applied: Configuration | None = None  # what is stored for the findings' target
        self._was_stopped = False
        self.budget = choice("Time limit", BUDGETS)
        select(self.budget, state.desk.now.tune.seconds)
        self.form.addRow("Time limit", self.budget)
        self.table = CardTable("Set-ups", self._card)
        self.notes = label(role="small", wordWrap=True, minimumWidth=1)
        self.apply_button = button("", self._apply_or_forget)
        self.other_programs, ranking = OtherPrograms(state.desk), QWidget()
        footer = row((self.notes, 1), self.apply_button)
        ranking.setLayout(column((self.table, 1), footer, margin=(0, 6, 0, 0)))
        tabs = {"Set-ups, fastest first": ranking, "For other programs": self.other_programs}
        self.tabs = tabbed("Results", tabs)
        other = "To measure set-ups of your own choice, use Evaluate"
        self.evaluate_link = link(NextStep(other, partial(self.go_to, "Evaluate"), "flask-conical"))
        self.lay_out(page_heading("Tune", PURPOSE, self.evaluate_link), self.tabs)
        self.task.produced.connect(lambda findings: self._keep(findings[-1]))
        self.table.chosen.connect(self._show_choice)
        self.budget.currentIndexChanged.connect(self._keep_budget)
        with reported_to(self.fail):
            self.findings = applied.LastTune.load().findings
        self.follow_choices()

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

    def showEvent(self, event: QShowEvent) -> None:
        """Evaluate or a command may have applied another set-up meanwhile."""
        self.show_results()

    def stop(self) -> None:
        self._was_stopped = True
        super().stop()

    def work_for(self, setup: Setup) -> Work:
        now, read = self.state.preferences.now, self.prompts.reader()
        seconds, client = self.budget.currentData(), self.state.client
        unset = replace(setup, placement=replace(setup.placement, threads=None, draft_threads=None))
        options = self.state.chat_settings.options
        planned = partial(Tuning, unset, options, seconds=seconds, system=now.system_prompt)
        self._was_stopped = False
        return lambda monitor: Search(planned(interleave_categories(read())), client, monitor).run()

    def follow_choices(self) -> None:
        super().follow_choices()
        self._was_stopped = False  # other choices begin a new search
        self.forecast.setText(self._duration)
        self.show_results()

    def show_results(self) -> None:
        findings, before = self.findings, self.table.current
        title = "Tuning…" if self.is_busy else "Let Tune find what is fastest"
        self.empty.tell(f"{PLAN}\n\n{self._duration} {STOPPING}", title)
        if findings is None:
            self.show_verdict("", "", [])
            return
        with reported_to(self.fail):
            self._applied = applied.tuned_for(findings.target)
        target = model_name(Path(findings.target))
        if self.is_busy:
            self.show_verdict("Tuning…", f"For {target}. {STOPPING}", [])
        else:
            basis = f"For {target}, after {format_duration(findings.seconds)} of tuning."
            self.show_verdict(findings.verdict, basis, self._next_steps(findings))
        self.notes.setText(" ".join(findings.notes))
        self.other_programs.show_commands(findings.commands)
        self.table.fill(findings.ranking, "No set-up was measured.")
        stored = (row for row in findings.ranking if row.configuration == self._applied)
        chosen = before if before in findings.ranking else next(stored, findings.clear_winner)
        if chosen and not self.is_busy:
            self.table.choose(findings.ranking.index(chosen))
        self._show_choice(self.table.current)

    @property
    def _duration(self) -> str:
        return f"It takes up to {self.budget.currentText()}. Close other programs first."

    def _next_steps(self, findings: Findings) -> list[NextStep]:
        steps, winner = [], findings.winner
        is_applied = winner == self._applied
        if winner and winner.speculation != "off" and (findings.clear_winner or is_applied):
            text = "Chat with it" if is_applied else "Apply and chat"
            use = partial(self.use_set_up, findings.target, winner, chat=True)
            steps.append(NextStep(text, use, "message-square", APPLY_TIP))
        if self._was_stopped:
            steps.append(NextStep("Go on tuning", self.start_button.click, "play"))
        elif not findings.is_settled:
            steps.append(self._settling_step(findings))
        if winner and not winner.uses_draft:
            steps.append(self.finding_a_draft)
        return steps

    def _settling_step(self, findings: Findings) -> NextStep:
        """A longer tune helps only if this one ran out of time, and not of trials."""
        longer = [text for text, seconds in BUDGETS.items() if seconds > 1.5 * findings.seconds]
        if longer and all(entrant.trials < MAX_TRIALS for entrant in findings.ranking):
            again = partial(self._tune_again, findings.target, longer[0])
            return NextStep(f"Tune for {longer[0]}", again, "timer")
        return NextStep("Measure them in Evaluate", self.evaluate_link.click, "flask-conical")

    def _tune_again(self, target: str, budget: str) -> None:
        if target != self.state.preferences.now.target:
            self.state.preferences.choose_target(target)
        self.budget.setCurrentText(budget)
        self.start_button.click()

    def _card(self, entrant: RankedEntrant) -> Card:
        configuration, ratio = entrant.configuration, entrant.ratio
        facts = [f"{entrant.tokens_per_second:.1f} tokens/s"] if entrant.tokens_per_second else []
        if entrant.trials:
            facts.append(counted(entrant.trials, "trial"))
        if entrant.interval:
            facts.append(f"95% interval {ratio.low:.2f}–{ratio.high:.2f}")
        status = STATUSES.get(entrant.status) if configuration.speculation != "off" else None
        return Card(
            title=heading_of(configuration.title),
            detail=" · ".join(facts) or meaning_of(configuration),
            corner="No clear difference" if ratio.includes_one else f"{ratio.mean:.2f}×",
            marks=[APPLIED] if configuration == self._applied else [],
            badges=[status] if status else [],
            tip=meaning_of(configuration),
        )

    def _keep(self, findings: Findings) -> None:
        """The last results stay until there are new ones."""
        if findings.ranking:
            with reported_to(self.fail):
                applied.LastTune(findings=findings).save()
        elif self._was_stopped:
            return
        self.findings, self.has_news = findings, True
        self.show_results()

    def _keep_budget(self) -> None:
        desk = self.state.desk
        desk.update(tune=replace(desk.now.tune, seconds=self.budget.currentData()))
        self.follow_choices()

    def _show_choice(self, chosen: RankedEntrant | None) -> None:
        is_applied = chosen is not None and chosen.configuration == self._applied
        self.apply_button.setEnabled(chosen is not None and not self.is_busy)
        self.apply_button.setText("Stop using it" if is_applied else "Apply the selected one")
        self.apply_button.setToolTip(FORGET_TIP if is_applied else APPLY_TIP)

    def _apply_or_forget(self) -> None:
        if not (self.findings and (chosen := self.table.current)):
            return
        target, preferences = self.findings.target, self.state.preferences
        if chosen.configuration != self._applied:
            self.use_set_up(target, chosen.configuration, chat=False)
            return
        with reported_to(self.fail):
            applied.forget(target)
            if target == preferences.now.target:
                preferences.choose_target(target, automatic=False)  # restores the user's settings
                preferences.choose_automatic_draft()
        self.show_results()
