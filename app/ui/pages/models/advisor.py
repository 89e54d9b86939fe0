"""For the selected model: which file, which draft, and whether they fit."""

from functools import partial
from operator import attrgetter

from PySide6.QtCore import QTimer, Signal
from PySide6.QtGui import QResizeEvent, QShowEvent
from PySide6.QtWidgets import QStackedWidget, QWidget

from ....gguf.memory import FreeMemory, context_for, estimate_bytes
from ....gguf.pairing import OWN_HEAD
from ....models.advice import Advice
from ....models.automatic import AUTO, NO_DRAFT, STILL_GUESSES
from ....models.downloads import DownloadRequest
from ....models.hub.reference import Reference, search_words
from ....models.inspection import InspectedModel
from ....models.library import LibraryEntry
from ....models.rating import WORTHWHILE_GAIN, measured_on, short_measurement
from ....models.shortlist import (
    DraftRanking,
    Shortlist,
    shortlist_local,
    shortlist_remote,
    with_hub_drafts,
)
from ....models.suggestion import Suggestion
from ....protocol.errors import DraftscopeError
from ....system.units import format_bytes, format_parameters
from ...state.shared import WindowState
from ...state.task import Task, Work
from ...widgets.basics import (
    STRETCH,
    Choice,
    button,
    column,
    label,
    plain_tip,
    scrolling,
    set_tone,
    show_text,
)
from ...widgets.cards import Badge, Card
from ...widgets.guidance import EmptyView, NextStep, NextSteps
from ...widgets.model_cards import FITS, model_badges
from ...widgets.table import CardTable
from .projector_note import ProjectorNote
from .summary import ModelSummary, name_chat_button, wrapping_label

USUAL = "\0usual"  # in place of a draft: the one that the target had, or else the automatic one
FEWEST_ROWS = 2  # of drafts, in a low window
IN_USE = Badge("In use", "check", "It guesses for this target in the chat.", "accent")
HINT = "Select a model to see whether it fits, and which draft model would speed it up."
PAIRINGS = {  # by the verdict; the tooltip has its reason in full
    "compatible": "It has the same tokens as the target, so its guesses are checked directly.",
    "mapped": "It has nearly the same tokens as the target, and works at full speed.",
    "translated": "It is of another family, so its guesses are translated for the target.",
}


def _card(draft: Advice | str) -> Card:
    if isinstance(draft, str):
        return Card(draft, "Guesses come from earlier text")
    if draft.measured_on:
        speed_up = f"Measured {short_measurement(draft.speed_up, draft.measured_on)}"
    elif draft.speed_up >= WORTHWHILE_GAIN:
        speed_up = f"About {draft.speed_up:.1f}× (an estimate)"
    else:
        speed_up = "No gain expected"
    size = format_bytes(draft.size_bytes)
    return Card(draft.name, f"{speed_up} · {size if draft.path else f'{size} to download'}")


def _reason(draft: Advice, *, is_suggested: bool) -> str:
    """Each kind of work has its own figure, since code gains far more than prose."""
    is_head = draft.reason == OWN_HEAD.reason
    sentences = [draft.reason if is_head or is_suggested else PAIRINGS[draft.verdict]]
    if draft.verdict != "translated" and not (draft.llama_cpp_accepts or is_suggested):
        sentences.append("llama.cpp itself would refuse this pair.")
    if parts := [f"{kind.speed_up:.2f}× on {measured_on([kind])}" for kind in draft.measured_on]:
        sentences.append(f"Its speed-up was {', '.join(parts)}.")
    return " ".join(sentences)


def _pays(draft: Advice | str) -> bool:
    return isinstance(draft, Advice) and draft.pays


def _is_same_file(draft: Advice, other: Advice | str | None) -> bool:
    place = attrgetter("path", "repository", "file")
    return isinstance(other, Advice) and place(draft) == place(other)


class Advisor(QStackedWidget):
    # Paths or DownloadRequests. The draft may also be None, AUTO or USUAL.
    pair_wanted = Signal(object, object)
    search_wanted = Signal(str)

    def __init__(self, state: WindowState) -> None:
        super().__init__()
        self._library, self._preferences = state.library, state.preferences
        self._navigation = state.navigation
        self._choice: LibraryEntry | Reference | None = None
        self._shortlist: Shortlist | None = None
        self._suggestion: Suggestion | None = None
        self.empty, self.files = EmptyView(), Choice("Quantisation", least_characters=12)
        self.files.setToolTip(
            "A smaller file is faster and needs less memory, but writes less well."
        )
        self.projector = ProjectorNote(state.downloads)
        self.summary = ModelSummary(lambda: self._ask_for(USUAL), self.projector, self.files)
        self.drafts = CardTable("Draft models", self._marked_card)
        self.drafts.setFixedHeight(0)  # until it has rows
        self.reason, self.warnings = wrapping_label(), wrapping_label(tone="warning")
        self.memory = wrapping_label("small")
        self.pair_button, self.steps = button("", self._take_pair), NextSteps()
        self._drafting = QWidget()
        heading = label("Draft models for it, best first", "section")
        verdict = self.reason, self.warnings, self.memory, self.pair_button, self.steps
        self._drafting.setLayout(column(heading, self.drafts, *verdict, spacing=8))
        self._details = scrolling(
            column(self.summary, self._drafting, STRETCH, spacing=14, margin=14)
        )
        self.addWidget(self.empty)
        self.addWidget(self._details)
        self.task = Task(self, succeeded=self._show_shortlist, failed=self._show_failure)
        self._ranking = Task(self, succeeded=self._show_ranking, failed=self._show_failure)
        self.files.activated.connect(self._rank)
        self.drafts.chosen.connect(self._show_pair)
        self._placement = self._preferences.now.placement
        self._preferences.changed.connect(self._follow_settings)
        self.consider(None)

    def showEvent(self, event: QShowEvent) -> None:
        """Replies may have measured a draft meanwhile."""
        self._rank()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._fit_drafts()

    def consider(self, choice: LibraryEntry | Reference | None) -> None:
        entries, self._choice = self._library.entries, choice
        self.task.abandon()
        if choice is None:
            self._show_message("", HINT)
        elif isinstance(choice, Reference):
            work = partial(shortlist_remote, choice, entries, self._placement.context)
            self._start(choice.repository, "Asking the Hub for its files…", work)
        elif choice.problem:
            self._show_message(choice.name, choice.problem, self._remedy(choice))
        else:
            self._start(choice.name, "Reading it…", partial(shortlist_local, choice, entries))

    def _remedy(self, entry: LibraryEntry) -> NextStep:
        if entry.pairs_with:  # only a head has a problem and partners too
            pair = partial(self.pair_wanted.emit, entry.pairs_with[0], entry.path)
            return NextStep("Chat with its model", pair, "message-square")
        search = partial(self.search_wanted.emit, search_words(entry.name))
        return NextStep("Search the Hub", search, "search")

    def _follow_settings(self) -> None:
        if self._preferences.now.placement != self._placement:
            self._placement = self._preferences.now.placement
            if self.isVisible():
                self._rank()

    def _needed_bytes(self, target: InspectedModel) -> int:
        return estimate_bytes(target.profile, None, self._placement.context, self._placement.cache)

    def _ask_hub(self) -> None:
        if shortlist := self._shortlist:
            work = partial(with_hub_drafts, shortlist)
            self._start(self._target.name, "Asking the Hub for draft models…", work)

    def _start(self, title: str, message: str, work: Work) -> None:
        self._show_message(title, message)
        self.task.start(work)

    def _show_message(self, title: str, message: str, *steps: NextStep) -> None:
        self._shortlist = None
        self._ranking.abandon()
        self.drafts.fill([], "")
        self.empty.tell(message, title, steps)
        self.setCurrentWidget(self.empty)

    def _show_failure(self, error: DraftscopeError) -> None:
        again = NextStep("Try again", partial(self.consider, self._choice), "refresh-cw")
        self._show_message(self.empty.title.text(), str(error), again)

    def _show_shortlist(self, shortlist: Shortlist) -> None:
        self._shortlist = shortlist
        self.files.clear()
        for target in shortlist.targets:
            model = target.profile
            free = shortlist.free.usable_for(model, self._placement)
            fit = FITS[free.fit(self._needed_bytes(target))].text
            self.files.addItem(f"{model.quantisation} · {format_bytes(model.stored_bytes)} · {fit}")
        self.files.setCurrentIndex(shortlist.chosen)
        self.files.setVisible(shortlist.targets[0].repository is not None)
        self._drafting.hide()
        self._rank()
        self.setCurrentWidget(self._details)

    @property
    def _target(self) -> InspectedModel:
        assert self._shortlist
        return self._shortlist.targets[self.files.currentIndex()]

    @property
    def _missing_bytes(self) -> int:
        return self._target.profile.stored_bytes if self._target.repository else 0

    def _rank(self) -> None:
        """Comparing vocabularies takes long enough to belong off the UI thread."""
        if shortlist := self._shortlist:
            target, placement, model = self._target, self._placement, self._target.profile
            facts = f"{format_parameters(model.parameters)} parameters"
            facts += f" · a context of up to {model.context:,} tokens" if model.context else ""
            badges = model_badges(model, shortlist.free, placement)
            self.summary.show_model(target.name, facts, badges)
            self.projector.describe(target)
            self.summary.offer_chat(self._missing_bytes)
            self._ranking.start(lambda _: shortlist.ranked(target, placement))

    def _show_ranking(self, ranking: DraftRanking) -> None:
        ranked, before = ranking.with_suggestion, self.drafts.current
        self._suggestion = ranking.suggestion
        self.drafts.fill([*ranked, NO_DRAFT], "")
        kept = (at for at, draft in enumerate(ranked) if _is_same_file(draft, before))
        paying = (at for at, draft in enumerate(ranked) if draft.pays)
        self._drafting.show()
        self.drafts.choose(next(kept, next(paying, len(ranked))))

    def _marked_card(self, draft: Advice | str) -> Card:
        setup, card = self._preferences.setup, _card(draft)
        if setup and self._shortlist and isinstance(draft, Advice) and draft.path:
            is_in_use = (setup.target, setup.draft) == (self._target.file, draft.path)
            return card._replace(badges=[IN_USE] if is_in_use else [])
        return card

    def _is_suggested(self, draft: Advice) -> bool:
        return self._suggestion is not None and draft is self._suggestion.advice

    def _show_pair(self, draft: Advice | str | None) -> None:
        if draft is None or self._shortlist is None:
            return
        model = self._target.profile
        free = self._shortlist.free.usable_for(model, self._placement)
        if isinstance(draft, Advice):
            reason = _reason(draft, is_suggested=self._is_suggested(draft))
            warnings, needed_bytes, tip = draft.warnings, draft.memory_bytes, draft.reason
        else:
            reason = self._without_a_draft()
            warnings, needed_bytes, tip = [], self._needed_bytes(self._target), ""
        self.reason.setText(reason)
        self.reason.setToolTip(plain_tip(tip))
        show_text(self.warnings, "\n".join([*warnings, *self._shortlist.problems[:1]]))
        context = context_for(model.context, self._placement.context)
        needs = free.describe(needed_bytes, model)
        self.memory.setText(f"{needs} That is for a context of {context:,} tokens.")
        fits = free.fit(needed_bytes) == "fits"
        set_tone(self.memory, "" if fits else "warning")
        self._name_pair_button(draft)
        self.steps.offer(self._next_steps(self._shortlist, free, fits=fits), "next")
        QTimer.singleShot(0, self, self._fit_drafts)  # once the new text is laid out

    def _fit_drafts(self) -> None:
        """The list takes the height that the verdict leaves, so that the buttons stay in view."""
        rows, row_height = len(self.drafts.rows.objects), self.drafts.view.sizeHintForRow(0)
        if rows and (content := self._details.widget()):
            room = self.drafts.height() + self.height() - content.heightForWidth(self.width())
            self.drafts.setFixedHeight(min(max(room, FEWEST_ROWS * row_height), rows * row_height))

    def _without_a_draft(self) -> str:
        if self._target.profile.has_head:
            return "Its built-in head guesses for it, so it needs no draft model."
        drafts = self.drafts.rows.objects
        if any(map(_pays, drafts)):
            return STILL_GUESSES
        if any(isinstance(draft, Advice) and draft.fit == "too large" for draft in drafts):
            return f"No draft model that would help fits in the memory beside it. {STILL_GUESSES}"
        if any(isinstance(draft, Advice) and draft.gain_is == "measured" for draft in drafts):
            return "In your replies, guesses copied from earlier text did as well as a draft model."
        return f"No draft model is expected to speed it up. {STILL_GUESSES}"

    def _name_pair_button(self, draft: Advice | str) -> None:
        missing_bytes = self._missing_bytes
        if isinstance(draft, str):
            texts = "Chat without a draft model", "Download it alone and chat"
        elif draft.path:
            texts = "Chat with this draft model", "Download the target and chat"
        else:
            what = "both" if missing_bytes else "this draft"
            texts = "", f"Download {what} and chat"
            missing_bytes += draft.size_bytes
        name_chat_button(self.pair_button, missing_bytes, *texts)

    def _next_steps(self, shortlist: Shortlist, free: FreeMemory, *, fits: bool) -> list[NextStep]:
        target, steps = self._target, []
        if free.fit(target.profile.size_bytes) != "fits":  # no setting would make it fit
            search = partial(self.search_wanted.emit, search_words(target.name))
            smaller = self.files.showPopup if target.repository else search
            return [NextStep("Find a smaller file", smaller, "search")]
        if not shortlist.asked_hub or shortlist.problems:
            tip = "Looks for draft models on Hugging Face."
            steps.append(NextStep("Find more drafts", self._ask_hub, "search", tip))
        if not fits:
            context = partial(self._navigation.settings_wanted.emit, "context")
            steps.append(NextStep("Shorten the context", context, "settings"))
        elif not target.repository:
            tip = "Makes it the target, and opens Tune, which races its draft models."
            steps.append(NextStep("Measure in Tune", self._tune, "gauge", tip))
        return steps

    def _tune(self) -> None:
        self._preferences.choose_target(self._target.file)
        self._navigation.page_wanted.emit("Tune")

    def _take_pair(self) -> None:
        advice = self.drafts.current
        if not isinstance(advice, Advice):
            # Where no draft would help yet, "no draft" is no choice of the user's.
            self._ask_for(None if any(map(_pays, self.drafts.rows.objects)) else AUTO)
        elif self._suggestion and self._is_suggested(advice):
            self._ask_for(self._suggestion.wanted)
        else:
            wanted = _request(advice.name, advice.repository, advice.file, with_projector=False)
            self._ask_for(advice.path or wanted)

    def _ask_for(self, draft: DownloadRequest | str | None) -> None:
        target = self._target
        can_see = target.profile.can_see
        wanted = _request(target.name, target.repository, target.file, with_projector=can_see)
        self.pair_wanted.emit(wanted if target.repository else target.file, draft)


def _request(
    name: str, repository: str | None, file: str, *, with_projector: bool
) -> DownloadRequest:
    return DownloadRequest(
        name=name, repository=repository or "", file=file, with_projector=with_projector
    )
