"""The models on this computer, with a filter."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import QPoint, Qt, QUrl, Signal
from PySide6.QtGui import QDesktopServices, QShowEvent
from PySide6.QtWidgets import QApplication, QFileDialog, QLineEdit, QMenu, QWidget

from ....models import traits
from ....models.library import ADDED, LibraryEntry, is_ours
from ....system.units import counted, format_bytes
from ...state.shared import WindowState
from ...widgets.basics import button, choice, column, confirm, label, row
from ...widgets.cards import Card
from ...widgets.guidance import NextStep
from ...widgets.icons import icon, icon_button, with_icon
from ...widgets.model_cards import FITS, library_card, loaded_paths
from ...widgets.table import CardTable

KINDS = {  # the badge that a model must have
    "All models": "",
    "Vision": traits.VISION.name,
    "Reasoning": traits.REASONING.name,
    "Tools": traits.TOOLS.name,
    "Experts": traits.EXPERTS.name,
    "Heads": traits.HEAD.name,
    "That fit": FITS["fits"].text,
}
ORDERS = {"By name": False, "By size": True}
EMPTY = (
    "Download one, or drop a GGUF file or a folder on this window. The models of LM Studio, "
    "Ollama, Jan, GPT4All and the Hugging Face cache appear by themselves."
)


class LibraryTab(QWidget):
    chosen = Signal(object)  # a LibraryEntry, or None
    chat_wanted = Signal(str)  # a target's path
    suggestions_wanted = Signal()
    search_wanted = Signal(str)

    def __init__(self, state: WindowState) -> None:
        super().__init__()
        self._state, self._library = state, state.library
        self._loaded = loaded_paths(state)
        self._followed_target: str | None = None
        self.words = QLineEdit(placeholderText="Filter", accessibleName="Filter the models")
        self.words.addAction(icon("search"), QLineEdit.ActionPosition.LeadingPosition)
        self.kinds, self.order = choice("Kind of model", KINDS), choice("Order", ORDERS)
        self.table = CardTable("Models on this computer", self._card, "boxes")
        self.table.view.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.total = label(role="small", minimumWidth=1)
        self.menu = QMenu(self)
        self.menu_button = icon_button("ellipsis", self._open_menu, "More for the selected model")
        adding = with_icon(button("Add a folder…", self._ask_for_folder, "flat"), "folder-plus")
        refreshing = icon_button("refresh-cw", self._library.refresh, "Look for models again")
        top = row((self.words, 1), self.kinds, self.order, spacing=6)
        footer = row((self.total, 1), adding, refreshing, self.menu_button, spacing=2)
        self.setLayout(column(top, (self.table, 1), footer, spacing=6))
        self.table.chosen.connect(self._show_choice)
        self.table.view.activated.connect(self._chat)
        self.table.view.customContextMenuRequested.connect(self._open_menu)
        choices = self.kinds.currentIndexChanged, self.order.currentIndexChanged
        for signal in (self.words.textChanged, *choices, self._library.changed):
            signal.connect(self._fill)
        state.preferences.changed.connect(self.table.refresh)
        state.engine.polled.connect(self._follow_engine)
        self.menu_button.setEnabled(False)
        self._fill()

    @property
    def current(self) -> LibraryEntry | None:
        return self.table.current

    def showEvent(self, event: QShowEvent) -> None:
        self._fill()

    def _card(self, entry: LibraryEntry) -> Card:
        return library_card(entry, self._state)

    def _matches(self, entry: LibraryEntry) -> bool:
        card, kind = self._card(entry), self.kinds.currentData()
        if kind and kind not in (badge.text for badge in card.badges):
            return False
        text = f"{card.title} {card.spoken} {entry.source}".casefold()
        return all(word in text for word in self.words.text().casefold().split())

    def _fill(self) -> None:
        entries, before = self._library.entries, self.current
        shown = list(filter(self._matches, entries))
        if self.order.currentData():
            shown.sort(key=_size_bytes, reverse=True)
        if shown != self.table.rows.objects or not shown:
            self.table.fill(shown, *self._if_empty())
        self.table.refresh()
        self._select(before)
        count = counted(len(entries), "model")
        if len(shown) < len(entries):
            count = f"{len(shown):,} of {count}"
        size = format_bytes(_total_bytes(shown))
        self.total.setText(f"{count} · {size}" if entries else "")

    def _if_empty(self) -> tuple[str, str, list[NextStep]]:
        if not self._library.is_listed:
            return "Looking for models…", "", []
        if not self._library.entries:
            suggested = NextStep("See suggested models", self.suggestions_wanted.emit, "sparkles")
            return EMPTY, "No models yet", [suggested]
        steps = [NextStep("Show all", self._clear_filter, "list")]
        if words := self.words.text().strip():
            steps.append(NextStep("Search the Hub", partial(self.search_wanted.emit, words)))
        return "None of your models matches the filter.", "", steps

    def _select(self, before: LibraryEntry | None) -> None:
        """A new target is selected once. Otherwise the selection stays, or goes to the first."""
        paths = [entry.path for entry in self.table.rows.objects]
        target, wanted = self._state.preferences.now.target, [before and before.path]
        if self.isVisible():  # a selection reads vocabularies, which can wait until it is seen
            wanted += [target, *paths[:1]]
            if target != self._followed_target and target in paths:
                wanted, self._followed_target = [target], target
        if path := next((path for path in wanted if path in paths), None):
            self.table.choose(paths.index(path))

    def _clear_filter(self) -> None:
        self.kinds.setCurrentIndex(0)
        self.words.clear()

    def _follow_engine(self) -> None:
        if (loaded := loaded_paths(self._state)) != self._loaded:
            self._loaded = loaded
            self.table.refresh()

    def _show_choice(self, entry: LibraryEntry | None) -> None:
        self.menu_button.setEnabled(entry is not None)
        self.chosen.emit(entry)

    def _chat(self) -> None:
        if self.current and self.current.usable:
            self.chat_wanted.emit(self.current.path)

    def _open_menu(self, point: QPoint | None = None) -> None:
        if (entry := self.current) is None:
            return
        path, folder = Path(entry.path), QUrl.fromLocalFile(Path(entry.path).parent)
        self.menu.clear()

        def offer(name: str, text: str, action: Callable[[], object], *, when: bool = True) -> None:
            self.menu.addAction(icon(name), text, action).setEnabled(when)

        offer("message-square", "Chat with this model", self._chat, when=entry.usable)
        offer("folder-open", "Open its folder", partial(QDesktopServices.openUrl, folder))
        offer("copy", "Copy its path", partial(QApplication.clipboard().setText, entry.path))
        self.menu.addSeparator()
        if entry.source == ADDED:
            offer("folder-minus", "Stop listing its folder", partial(self._forget, path))
        deleting = "Delete…" if is_ours(path) else "Delete (only Draftscope's own downloads)"
        offer("trash-2", deleting, partial(self._ask_to_delete, entry), when=is_ours(path))
        below_button = self.menu_button.mapToGlobal(self.menu_button.rect().bottomLeft())
        self.menu.popup(self.table.view.mapToGlobal(point) if point else below_button)

    def _ask_for_folder(self) -> None:
        if name := QFileDialog.getExistingDirectory(self, "Add a folder of models"):
            self._library.add([Path(name)])

    def _forget(self, path: Path) -> None:
        for folder in self._library.folders:
            if path.is_relative_to(folder):
                self._library.forget(folder)

    def _ask_to_delete(self, entry: LibraryEntry) -> None:
        users = [known for known in self._library.entries if known.projector == entry.projector]
        goes_too = entry.projector and is_ours(Path(entry.projector)) and len(users) == 1
        what = f"{entry.name} and its projector" if goes_too else entry.name
        question = f"Delete {what} from the disk? This cannot be undone."
        confirm(self, question, partial(self._delete, entry), "Delete")

    def _delete(self, entry: LibraryEntry) -> None:
        """The chat must not be left with a model that is gone."""
        self._library.delete(entry)
        preferences = self._state.preferences
        if Path(entry.path).exists():
            return
        if entry.path == preferences.now.target:
            preferences.choose_target(None)
        elif entry.path == preferences.now.draft:
            preferences.choose_automatic_draft()


def _size_bytes(entry: LibraryEntry) -> int:
    return entry.profile.stored_bytes if entry.profile else 0


def _total_bytes(entries: list[LibraryEntry]) -> int:
    """The quantisations of a model share one projector."""
    models = [(entry.projector, entry.profile) for entry in entries if entry.profile]
    projectors = {path: model.projector_bytes for path, model in models}
    return sum(model.size_bytes for _, model in models) + sum(projectors.values())
