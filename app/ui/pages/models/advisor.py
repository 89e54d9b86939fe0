"""For the chosen target: which file, which draft, and whether they fit."""

from functools import partial
from operator import attrgetter

from PySide6.QtCore import Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QFrame

from ....gguf.memory import context_for, estimate_bytes
from ....models.advice import Advice
from ....models.automatic import AUTO
from ....models.downloads import DownloadRequest
from ....models.hub.reference import Reference
from ....models.inspection import InspectedModel
from ....models.library import LibraryEntry
from ....models.rating import measured_on, short_measurement
from ....models.shortlist import (
    DraftRanking,
    Shortlist,
    shortlist_local,
    shortlist_remote,
    with_hub_drafts,
)
from ....models.suggestion import Suggestion
from ....protocol.errors import DraftscopeError
from ....system.units import counted, format_bytes, format_parameters
from ...state.shared import WindowState
from ...state.task import Task, Work
from ...widgets.basics import Choice, button, column, framed, label, set_tone, show_text
from ...widgets.table import ObjectTable

COLUMNS = ("Drafts, best first", "Speed-up", "To fetch")
NO_DRAFT = "No draft model"
LOOKUP_ONLY = "Lookup alone copies guesses from the conversation. It helps with edits, and is free."


def _cells(draft: Advice | str) -> list[str]:
    if isinstance(draft, str):
        return [draft, "", ""]
    download = "nothing" if draft.path else format_bytes(draft.size_bytes)
    if draft.measured_on:
        return [draft.name, short_measurement(draft.speed_up, draft.measured_on), download]
    return [draft.name, draft.speed_up_text, download]


def _measurement(draft: Advice) -> str:
    """Each kind of work has its own figure, since code gains far more than prose."""
    parts = [f"{kind.speed_up:.2f}× on {measured_on([kind])}" for kind in draft.measured_on]
    return f"\nMeasured over the target alone: {', '.join(parts)}." if parts else ""


def _pays(draft: Advice | str) -> bool:
    return isinstance(draft, Advice) and draft.pays


def _is_same_file(draft: Advice, other: Advice | str | None) -> bool:
    place = attrgetter("path", "repository", "file")
    return isinstance(other, Advice) and place(draft) == place(other)


class Advisor(QFrame):
    pair_wanted = Signal(object, object)  # paths or DownloadRequests; the draft also None or AUTO

    def __init__(self, state: WindowState) -> None:
        super().__init__(objectName="card")
        self.setMinimumWidth(360)
        self.setMaximumWidth(450)
        self._library, self._preferences = state.library, state.preferences
        self._shortlist: Shortlist | None = None
        self._suggestion: Suggestion | None = None
        self.title = label(role="title", wordWrap=True, minimumWidth=1)
        self.facts = label(role="muted", wordWrap=True)
        self.files = Choice("Quantisation", least_characters=12)
        self.drafts = ObjectTable(COLUMNS[0], COLUMNS, _cells, COLUMNS[2:])
        self.reason, self.memory = label(wordWrap=True), label(wordWrap=True)
        self.warnings = label(tone="warning", wordWrap=True)
        self.hub_button = button("Find drafts on the Hub", self._ask_hub)
        self.pair_button = button("", self._take_pair, "primary")
        actions = column(self.pair_button, self.hub_button, spacing=6)
        self._details = framed(column(self.reason, self.warnings, self.memory, actions), "bare")
        parts = (self.title, self.facts, self.files, (self.drafts, 1), self._details)
        self.setLayout(column(*parts, margin=14))
        self.task = Task(self, succeeded=self._show_shortlist, failed=self._show_failure)
        self._ranking = Task(self, succeeded=self._show_ranking, failed=self._show_failure)
        self.files.activated.connect(self._rank)
        self.drafts.chosen.connect(self._show_pair)
        self.consider(None)

    def showEvent(self, event: QShowEvent) -> None:
        """Replies may have measured a draft meanwhile."""
        self._rank()

    @property
    def _context(self) -> int | None:
        return self._preferences.now.placement.context

    def _needed_bytes(self, target: InspectedModel) -> int:
        cache = self._preferences.now.placement.cache
        return estimate_bytes(target.profile, None, self._context, cache)

    def consider(self, choice: LibraryEntry | Reference | None) -> None:
        entries, context = self._library.entries, self._context
        self.task.abandon()
        if choice is None:
            hint = "Select a model on the left, to see its drafts ranked for this machine."
            self._show_message("Drafts", hint)
        elif isinstance(choice, Reference):
            self._start(choice.repository, partial(shortlist_remote, choice, entries, context))
        elif choice.problem:
            self._show_message(choice.name, choice.problem)
        else:
            self._start(choice.name, partial(shortlist_local, choice, entries))

    def _ask_hub(self) -> None:
        if shortlist := self._shortlist:
            self._start(self.title.text(), partial(with_hub_drafts, shortlist))

    def _start(self, title: str, work: Work) -> None:
        self._show_message(title, "Reading headers…")
        self.task.start(work)

    def _show_message(self, title: str, message: str) -> None:
        self._shortlist = None
        self._ranking.abandon()
        self.title.setText(title)
        self.drafts.fill([], message)
        for part in (self.facts, self.files, self._details):
            part.hide()

    def _show_failure(self, error: DraftscopeError) -> None:
        self._show_message(self.title.text(), str(error))

    def _show_shortlist(self, shortlist: Shortlist) -> None:
        self._shortlist = shortlist
        self.files.clear()
        for target in shortlist.targets:
            model = target.profile
            fit = shortlist.free.fit(self._needed_bytes(target))
            self.files.addItem(f"{model.quantisation} · {format_bytes(model.size_bytes)} · {fit}")
        self.files.setCurrentIndex(shortlist.chosen)
        self.files.setVisible(shortlist.targets[0].repository is not None)
        self.hub_button.setVisible(not shortlist.asked_hub or bool(shortlist.problems))
        self._rank()

    @property
    def _target(self) -> InspectedModel:
        assert self._shortlist
        return self._shortlist.targets[self.files.currentIndex()]

    def _rank(self) -> None:
        """Comparing vocabularies takes long enough to belong off the UI thread."""
        if shortlist := self._shortlist:
            target, placement = self._target, self._preferences.now.placement
            self._ranking.start(lambda _: shortlist.ranked(target, placement))

    def _show_ranking(self, ranking: DraftRanking) -> None:
        model, ranked = self._target.profile, ranking.with_suggestion
        self._suggestion = ranking.suggestion
        drafts = counted(len(ranked), "draft") if ranked else "no draft would pay"
        self.facts.setText(
            f"{model.architecture} · {format_parameters(model.parameters)} parameters · {drafts}"
        )
        self.facts.show()
        before = self.drafts.current
        self.drafts.fill([*ranked, NO_DRAFT], "")
        kept = (at for at, draft in enumerate(ranked) if _is_same_file(draft, before))
        paying = (at for at, draft in enumerate(ranked) if draft.pays)
        self.drafts.choose(next(kept, next(paying, len(ranked))))

    def _is_suggested(self, draft: Advice) -> bool:
        return self._suggestion is not None and draft is self._suggestion.advice

    def _show_pair(self, draft: Advice | str | None) -> None:
        if draft is None or self._shortlist is None:
            return
        target, free = self._target, self._shortlist.free
        reason, warnings = LOOKUP_ONLY, []
        needed = self._needed_bytes(target)
        missing_bytes = target.profile.size_bytes if target.repository else 0
        if isinstance(draft, Advice):
            reason = draft.reason
            if draft.verdict != "translated" and not (
                draft.llama_cpp_accepts or self._is_suggested(draft)
            ):
                reason += " llama.cpp itself would refuse it."
            reason += _measurement(draft)
            warnings, needed = draft.warnings, draft.memory_bytes
            missing_bytes += 0 if draft.path else draft.size_bytes
        self.reason.setText(reason)
        show_text(self.warnings, "\n".join([*warnings, *self._shortlist.problems[:1]]))
        context = context_for(target.profile.context, self._context)
        needs = free.describe(needed, target.profile)
        self.memory.setText(f"{needs} Estimated for a context of {context:,} tokens.")
        set_tone(self.memory, "" if free.fit(needed) == "fits" else "warning")
        download = f"Download and use ({format_bytes(missing_bytes)})"
        self.pair_button.setText(download if missing_bytes else "Use in the chat")
        self._details.show()

    def _take_pair(self) -> None:
        target, advice = self._target, self.drafts.current
        draft: DownloadRequest | str | None = None
        if not isinstance(advice, Advice):
            # Where nothing pays yet, "no draft" is no choice of the user's.
            draft = None if any(map(_pays, self.drafts.rows.objects)) else AUTO
        elif self._suggestion and self._is_suggested(advice):
            draft = self._suggestion.wanted
        else:
            draft = advice.path or DownloadRequest(
                name=advice.name, repository=advice.repository or "", file=advice.file
            )
        wanted = target.repository and DownloadRequest(
            name=target.name, repository=target.repository, file=target.file
        )
        self.pair_wanted.emit(wanted or target.file, draft)
