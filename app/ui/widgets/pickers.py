"""Pickers that several pages use: of a model, of a prompt set, and of how replies are shown."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import get_args

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QComboBox, QFileDialog, QPlainTextEdit, QWidget

from ...experiments.prompts import CATEGORIES, Prompt, read_prompts, typed_prompts, workload_prompts
from ...gguf.model_file import model_name
from ...models.automatic import AUTO
from ...protocol.requests import well_formed
from ..state.desk import PromptChoice
from ..state.preferences import Colouring, LivePreferences
from ..state.shared import WindowState
from .actions import ACTIONS
from .basics import Choice, choice, column, plain_tip, row, select
from .cards import Card, CardDelegate
from .model_cards import library_card

BROWSE, TYPED, FILE = "\0browse", "typed", "file"
TYPING_HINT = "One prompt to a line. For longer ones, put a line of --- between them."
FILTERS = "Prompts (*.txt *.csv *.tsv *.json *.jsonl);;All files (*)"
MODEL_FILTERS = "GGUF models (*.gguf *.GGUF);;All files (*)"
LAYOUTS = {
    "Formatted": "formatted",
    "Tokens": "tokens",
    "With rejections": "rejected",
    "No colours": "reading",
}
COLOURINGS = {f"By {name}": name for name in get_args(Colouring)}


class ModelPicker(Choice):
    picked = Signal(object)

    def __init__(self, role: str) -> None:
        super().__init__(f"{role.title()} model", least_characters=12)
        self._role = role
        self._chosen: str | None = None
        self.activated.connect(self._pick)

    def show_cards(self, state: WindowState) -> None:
        """Its open list then gives each model's size and badges, as the library does."""

        def card_at(at: int) -> Card | None:
            entry = state.library.entry_at(self.itemData(at))
            return library_card(entry, state) if entry else None

        self.setItemDelegate(CardDelegate(card_at, self))

    def offer(self, texts: dict[str | None, str], chosen: str | None) -> None:
        """`texts` are by path, or by None or AUTO. A chosen file that they lack comes second."""
        self._chosen = chosen
        items = list(texts.items())
        if chosen and chosen not in texts:
            items.insert(1, (chosen, model_name(Path(chosen))))
        items.append((BROWSE, "Choose a file…"))
        # Refilling would move the highlight in an open list.
        if items != [(self.itemData(at), self.itemText(at)) for at in range(self.count())]:
            self.clear()
            for at, (path, text) in enumerate(items):
                self.addItem(text, path)
                if path and path not in (AUTO, BROWSE):
                    self.setItemData(at, plain_tip(path), Qt.ItemDataRole.ToolTipRole)
        select(self, chosen)
        self.setToolTip(plain_tip(self.currentText()))

    def _pick(self) -> None:
        path = self.currentData()
        if path == BROWSE:
            select(self, self._chosen)
            title = f"Choose the {self._role} model"
            path = QFileDialog.getOpenFileName(self, title, "", MODEL_FILTERS)[0] or self._chosen
        self.picked.emit(path)


class TargetPicker(ModelPicker):
    """The one target that all pages share."""

    def __init__(self, state: WindowState) -> None:
        super().__init__("target")
        self._library, self._preferences = state.library, state.preferences
        self.show_cards(state)
        self.picked.connect(state.preferences.choose_target)
        for signal in (state.library.changed, state.preferences.changed):
            signal.connect(self._follow)
        self._follow()

    def _follow(self) -> None:
        texts: dict[str | None, str] = {None: "No target chosen"}
        self.offer(texts | self._library.names, self._preferences.now.target)


class DraftPicker(ModelPicker):
    """The drafts for the shared target. Those that are too large to help come last, and say so."""

    def __init__(self, state: WindowState, none_text: str) -> None:
        super().__init__("draft")
        self._state, self._none_text = state, none_text

    def offer_drafts(self, chosen: str | None, automatic_text: str = "") -> None:
        """With `automatic_text`, the list begins with Automatic, and otherwise with no draft."""
        state = self._state
        names = state.library.drafts_for(state.preferences.now.target, state.chat_settings.profile)
        first: dict[str | None, str] = {None: self._none_text}
        if automatic_text:
            first = {AUTO: automatic_text}
        marked = {path: f"{name} (too large to help)" for path, name in names.too_large.items()}
        self.offer(first | names.small | {None: self._none_text} | marked, chosen)


class PromptPicker(QWidget):
    """Its choice and its typed text are kept on the desk, under the page's name."""

    changed = Signal()

    def __init__(self, state: WindowState, page: str) -> None:
        super().__init__()
        self._desk, self._page = state.desk, page
        offers = {f"Samples: {workload}": workload for workload in CATEGORIES}
        own = {"The server's requests": "served", "Typed or pasted": TYPED, "From a file…": BROWSE}
        self.sets = choice("Prompts", offers | own, least_characters=12)
        self.typed = QPlainTextEdit(state.desk.now.prompts.get(page, ""), tabChangesFocus=True)
        self.typed.setAccessibleName("Typed prompts")
        self.typed.setPlaceholderText(TYPING_HINT)
        self.typed.setFixedHeight(3 * self.fontMetrics().lineSpacing() + 20)
        self.setLayout(column(self.sets, self.typed, spacing=4))
        # A desk from before choices were kept has only the typed text.
        first = PromptChoice(TYPED if self._text else "")
        stored = state.desk.now.prompt_choices.get(page, first)
        self._file = os.fsdecode(stored.file)
        if os.path.isfile(self._file):
            self._offer_file()
        select(self.sets, stored.source)
        self._source = self.sets.currentData()
        self.typed.setVisible(self._source == TYPED)
        self.sets.currentIndexChanged.connect(self._keep)
        self.sets.activated.connect(self._browse)
        self.typed.textChanged.connect(self._keep)

    def reader(self) -> Callable[[], list[Prompt]]:
        """A function that reads the prompts. Call it in the background: a file may be long."""
        if self._source == TYPED:
            return partial(typed_prompts, self._text)
        if self._source == FILE:
            return partial(read_prompts, Path(self._file))
        return partial(workload_prompts, self._source)

    @property
    def _text(self) -> str:
        return well_formed(self.typed.toPlainText())

    def _keep(self) -> None:
        if self.sets.currentData() == BROWSE:
            return
        self._source, desk = self.sets.currentData(), self._desk.now
        self.typed.setVisible(self._source == TYPED)
        chosen = PromptChoice(self._source, os.fsencode(self._file))
        self._desk.update(
            prompts=desk.prompts | {self._page: self._text},
            prompt_choices=desk.prompt_choices | {self._page: chosen},
        )
        self.changed.emit()

    def _offer_file(self) -> None:
        if self.sets.findData(FILE) < 0:
            self.sets.insertItem(self.sets.findData(BROWSE), "", FILE)
        at, path = self.sets.findData(FILE), well_formed(self._file)
        self.sets.setItemText(at, Path(path).name)
        self.sets.setItemData(at, plain_tip(path), Qt.ItemDataRole.ToolTipRole)

    def _browse(self, index: int) -> None:
        if self.sets.itemData(index) == BROWSE:
            if name := QFileDialog.getOpenFileName(self, "Choose prompts", self._file, FILTERS)[0]:
                self._file = name
                self._offer_file()
            select(self.sets, FILE if name else self._source)


class ViewBar(QWidget):
    def __init__(self, preferences: LivePreferences) -> None:
        super().__init__()
        self._preferences = preferences
        self.layouts, self.colourings = choice("View", LAYOUTS), choice("Colouring", COLOURINGS)
        self.layouts.setToolTip(f"How replies are shown ({ACTIONS['layout'].keys})")
        self.colourings.setToolTip("What the colours stand for")
        self.setLayout(row(self.layouts, self.colourings, spacing=6))
        self._follow()
        preferences.changed.connect(self._follow)
        for name, box in (("layout", self.layouts), ("colouring", self.colourings)):
            box.currentIndexChanged.connect(partial(self._store, name, box))

    def _store(self, name: str, box: QComboBox, _index: int) -> None:
        self._preferences.update_view(**{name: box.currentData()})

    def _follow(self) -> None:
        view = self._preferences.now.view
        select(self.layouts, view.layout)
        select(self.colourings, view.colouring)
        self.colourings.setEnabled(view.is_coloured)
