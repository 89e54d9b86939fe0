"""The Models page: tabs for finding a model, its details beside them, and downloads below."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QStackedWidget, QWidget

from ....gguf.model_file import model_name
from ....models.automatic import AUTO
from ....models.catalogue import CatalogueEntry
from ....models.downloads import DownloadRequest
from ....models.hub.reference import Reference
from ....models.library import LibraryEntry
from ....protocol.errors import DraftscopeError
from ...state.downloads import Download
from ...state.shared import WindowState
from ...widgets.basics import column, framed, row, tabbed
from ...widgets.guidance import page_heading
from ...widgets.page import PAGE_MARGIN, Page
from .advisor import USUAL, Advisor
from .catalogue_tab import CatalogueTab
from .downloads_view import DownloadsView
from .library_tab import LibraryTab
from .search_tab import SearchTab

TAB_NAMES = ("On this computer", "Suggested", "Search the Hub")
PURPOSE = "Choose a model to chat with, or download one. Each shows which draft model suits it."
NARROWEST_PANEL, WIDEST_PANEL = 350, 440

Selected = LibraryEntry | CatalogueEntry | Reference | None


class ModelsPage(Page):
    pair_ready = Signal()

    def __init__(self, state: WindowState) -> None:
        super().__init__(state)
        self._preferences, self.queue = state.preferences, state.downloads
        self._awaited: tuple[Download | str, Download | str | None] | None = None
        self._failure: str | None = None  # what the banner says of the library
        self.library_tab, self.catalogue = LibraryTab(state), CatalogueTab(state)
        self.search = SearchTab()
        self.advisor, self.downloads = Advisor(state), DownloadsView(self.queue)
        self._tabs = self.library_tab, self.catalogue, self.search
        self.tabs = tabbed("Where to look", dict(zip(TAB_NAMES, self._tabs, strict=True)))
        for tab in self._tabs:
            tab.setContentsMargins(0, 8, 0, 0)
            tab.chosen.connect(partial(self._consider_from, tab))
        self._panels = QStackedWidget(minimumWidth=NARROWEST_PANEL, maximumWidth=WIDEST_PANEL)
        self._panels.addWidget(self.advisor)
        self._panels.addWidget(self.catalogue.panel)
        lists = column((framed(column(self.tabs, margin=(12, 6, 12, 8))), 1), self.downloads)
        body = row((lists, 5), (framed(column(self._panels, margin=1)), 3), spacing=10)
        parts = page_heading("Models", PURPOSE), self.notice, (body, 1)
        self.setLayout(column(*parts, spacing=12, margin=PAGE_MARGIN))
        self.tabs.currentChanged.connect(lambda at: self._consider(self._tabs[at].current))
        for source in (self.advisor, self.catalogue):
            source.pair_wanted.connect(self._get_pair)
        for asker in (self.advisor, self.library_tab):
            asker.search_wanted.connect(self._search_for)
        self.library_tab.chat_wanted.connect(lambda target: self._get_pair(target, USUAL))
        self.library_tab.suggestions_wanted.connect(
            partial(self.tabs.setCurrentWidget, self.catalogue)
        )
        self.queue.finished.connect(self._use_pair_if_here)
        state.preferences.changed.connect(self._withdraw_offer)
        state.library.failed.connect(self._show_failure)
        state.library.tried_again.connect(lambda: self.notice.withdraw(self._failure))

    def _consider_from(self, tab: QWidget, choice: Selected) -> None:
        """A finished download changes the library's list, whichever tab is in view."""
        if tab is self.tabs.currentWidget():
            self._consider(choice)

    def _consider(self, choice: Selected) -> None:
        if isinstance(choice, CatalogueEntry):
            self.advisor.consider(None)
            self._panels.setCurrentWidget(self.catalogue.panel)
        else:
            self.advisor.consider(choice)
            self._panels.setCurrentWidget(self.advisor)

    def _search_for(self, words: str) -> None:
        self.tabs.setCurrentWidget(self.search)
        self.search.search(words)

    def _show_failure(self, error: DraftscopeError) -> None:
        self._failure = str(error)
        self.notice.show_error(error)

    def _get_pair(self, target: DownloadRequest | str, draft: DownloadRequest | str | None) -> None:
        # The draft goes first: it is small, so a refusal shows before gigabytes are spent.
        second = self.queue.add(draft) if isinstance(draft, DownloadRequest) else draft
        first = self.queue.add(target) if isinstance(target, DownloadRequest) else target
        self._awaited = first, second
        self._use_pair_if_here()

    def _use_pair_if_here(self) -> None:
        """A download that ends while the user is at work elsewhere does not change their model."""
        awaited = self._awaited
        if not awaited or not all(model.path for model in awaited if isinstance(model, Download)):
            return
        self._awaited = None
        target, draft = (
            str(model.path) if isinstance(model, Download) else model for model in awaited
        )
        assert target
        if self.isVisible() or self._preferences.now.target is None:
            self._use_pair(target, draft)
        else:
            chat = partial(self._use_pair, target, draft)
            self.notice.tell(_ready_message(target), {"Chat with it": chat})

    def _use_pair(self, target: str, draft: str | None) -> None:
        if target != self._preferences.now.target:  # or its Tune would undo later changes
            self._preferences.choose_target(target)
        if draft == AUTO:
            self._preferences.choose_automatic_draft()
        elif draft != USUAL:
            self._preferences.choose_draft(draft)
        self.pair_ready.emit()

    def _withdraw_offer(self) -> None:
        if target := self._preferences.now.target:
            self.notice.withdraw(_ready_message(target))


def _ready_message(target: str) -> str:
    return f"{model_name(Path(target))} is ready."
