"""The Server page's right side: the requests as they come, and one of them in colour."""

from datetime import date, datetime
from weakref import WeakKeyDictionary

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtWidgets import QCheckBox, QSplitter, QStackedWidget, QWidget

from ....protocol.requests import images_in
from ....runs.run import Run
from ....runs.wording import run_figures
from ....server.traffic import Exchange
from ....system.units import counted
from ...state.selection import LIVE_INTERVAL_MS
from ...state.server import MOST_SHOWN
from ...state.shared import WindowState
from ...transcript.looks import Legend
from ...transcript.view import Transcript
from ...widgets.basics import (
    CENTRE,
    STRETCH,
    ProgressView,
    button,
    column,
    framed,
    label,
    row,
    show_text,
    tabbed,
)
from ...widgets.icons import with_icon
from ...widgets.image_tiles import TileStrip
from ...widgets.pickers import ViewBar
from ...widgets.table import ObjectTable
from .empty import NoRequests
from .prompt_view import PromptView

COLUMNS = (
    *("Request", "Time", "Client", "Model", "Draft", "Status"),
    *("Prompt", "Cached", "Reply", "Tokens/s", "Beside", "Tokens a pass"),
)
SPARE = ("Draft", "Tokens a pass", "Model", "Beside", "Client", "Prompt", "Reply", "Time")
NOT_STORED = "Storing is off, so new requests are forgotten when Draftscope closes."
SHADED = "The shaded text came from the cache"
LONGEST_SUMMARY = 120
SIZED_ROWS = 6  # rows are alike, so the columns are fitted to about those in view
_ENDED_CELLS = WeakKeyDictionary[Exchange, list[str]]()


def _when(moment: datetime) -> str:
    return f"{moment:%X}" if moment.date() == date.today() else f"{moment.day} {moment:%b %H:%M}"


def _cells(exchange: Exchange) -> list[str]:
    """Fitting the columns asks for each cell many times, so those of ended requests are kept."""
    if not exchange.ended:
        return _make_cells(exchange)
    if exchange not in _ENDED_CELLS:
        _ENDED_CELLS[exchange] = _make_cells(exchange)
    return _ENDED_CELLS[exchange]


def _make_cells(exchange: Exchange) -> list[str]:
    run, served = exchange.run, exchange.served
    cells = dict.fromkeys(COLUMNS, "") | {
        "Request": served.route,
        "Time": _when(exchange.arrived),
        "Client": served.client.partition("/")[0],
        "Status": exchange.status,
    }
    if run:
        prompt_tokens = len(run.started.prompt_tokens)
        cells["Request"] = _summary(run) or served.route
        cells |= {"Model": exchange.model, "Draft": exchange.draft, "Prompt": f"{prompt_tokens:,}"}
        if run.prompt_read:
            cells["Cached"] = f"{100 * run.prompt_read.cached_tokens // prompt_tokens}%"
    if run and run.rounds:
        stats = run.stats
        cells["Reply"] = f"{stats.tokens:,}"
        cells["Beside"] = counted(run.shared_with, "other") if run.shared_with else ""
        if stats.tokens_per_second:
            cells["Tokens/s"] = f"{stats.tokens_per_second:.1f}"
            cells["Tokens a pass"] = f"{stats.tokens_per_pass:.2f}"
    return [*cells.values(), f"{served.route} from {served.client or 'an unnamed client'}"]


def _summary(run: Run) -> str:
    images = len(images_in(run.request.messages[-1:]))
    text = run.request.prompt[-LONGEST_SUMMARY:].strip()
    return f"[{counted(images, 'image')}] {text}".strip() if images else text


class RequestsView(QWidget):
    inspect_wanted = Signal(object, int)  # a run, and one of its tokens
    chosen = Signal()

    def __init__(self, state: WindowState) -> None:
        super().__init__()
        self._preferences, self._server = state.preferences, state.server
        self._token = 0
        self.table = ObjectTable("Requests", COLUMNS, _cells, SPARE)
        self.table.view.header().setResizeContentsPrecision(SIZED_ROWS)
        self.empty, self.not_stored = NoRequests(state), label(NOT_STORED, "small", margin=4)
        # With several replies, each frame has news. Redrawing the list for all would take a core.
        self._list_timer = QTimer(
            self, singleShot=True, interval=LIVE_INTERVAL_MS, timeout=self.table.refresh
        )
        self.transcript, self._legend = Transcript(state.theme, footers=False), Legend(state.theme)
        self.message = label(role="muted", wordWrap=True, alignment=CENTRE, margin=16)
        self.figures, self.progress = label(role="small", wordWrap=True), ProgressView()
        self.follow = QCheckBox(
            "Follow", checked=True, toolTip="Show a reply that is being written"
        )
        tip = "Step through this reply on the chat page"
        self.inspect_button = with_icon(button("Inspect", self._inspect, "chip", tip), "search")
        self.prompt, self.images = PromptView(state.theme), TileStrip()
        images = row(self.images, margin=(8, 6, 8, 0))
        self._prompt_tab = framed(column(images, (self.prompt, 1), spacing=0), "bare")
        self.tabs = tabbed(
            "The request", {"Reply": self.transcript, "Whole prompt": self._prompt_tab}
        )
        self._tab_note = label(role="small", minimumWidth=1, margin=6)
        self.tabs.setCornerWidget(self._tab_note)
        self._views = QStackedWidget()
        self._views.addWidget(self.message)
        self._views.addWidget(self.tabs)
        footer = column(
            self.progress,
            row((self.figures, 99), STRETCH, self.follow, self.inspect_button),
            margin=(10, 0, 6, 6),
        )
        splitter = QSplitter(Qt.Orientation.Vertical, childrenCollapsible=False, handleWidth=8)
        splitter.addWidget(framed(column(self.table, margin=6)))
        splitter.addWidget(framed(column((self._views, 1), footer, spacing=4, margin=2)))
        splitter.setSizes([200, 290])
        looks = row(ViewBar(state.preferences), (self._legend, 1))
        self._listing = framed(column((splitter, 1), looks), "bare")
        self.setLayout(column((self.empty, 1), (self._listing, 1), self.not_stored, spacing=2))
        self.table.chosen.connect(self._show_chosen)
        self.table.view.clicked.connect(self._stop_following)
        self.table.view.activated.connect(self._inspect)
        self.transcript.token_chosen.connect(self._choose_token)
        self.tabs.currentChanged.connect(self._show_tab_note)
        self.follow.toggled.connect(self._follow)
        state.server.arrived.connect(self._add)
        state.server.advanced.connect(self._note_growth)
        state.preferences.changed.connect(self._show_view)
        state.server.relisted.connect(self._relist)
        state.server.changed.connect(self._show_parts)
        self._relist()

    @property
    def run(self) -> Run | None:
        return self.table.current.run if self.table.current else None

    def _relist(self) -> None:
        chosen, exchanges = self.table.current, self._server.exchanges
        self.table.fill(exchanges, "")
        self._show_parts()
        if chosen in exchanges:
            self.table.choose(exchanges.index(chosen))
        self._follow()
        self._show_growth()

    def _show_parts(self) -> None:
        has_rows = bool(self.table.rows.objects)
        self.empty.setVisible(not has_rows)
        self._listing.setVisible(has_rows)
        self.not_stored.setVisible(not self._server.settings.store)

    def _add(self, new: list[Exchange]) -> None:
        self.table.rows.append(new, MOST_SHOWN)
        self._show_parts()
        if new and self.follow.isChecked():
            self.table.view.scrollToBottom()

    def _note_growth(self, changed: set[Exchange]) -> None:
        if not self._list_timer.isActive():
            self._list_timer.start()
        self._follow()
        if self.table.current in changed:
            self._show_growth()

    def _follow(self) -> None:
        """Stays with one reply to its end, then takes the newest that is being written.

        With none, it takes the latest request that has ended or reports progress.
        """
        exchanges, current = self.table.rows.objects, self.table.current
        if not (self.follow.isChecked() and exchanges) or (current and _is_running(current)):
            return
        running = [at for at, exchange in enumerate(exchanges) if _is_running(exchange)]
        begun = [at for at, exchange in enumerate(exchanges) if exchange.ended or exchange.progress]
        self.table.choose((running or begun or [0])[-1])

    def _stop_following(self) -> None:
        self.follow.setChecked(False)

    def _show_chosen(self) -> None:
        self._token = 0
        self._show_growth()

    def _show_growth(self) -> None:
        exchange, run = self.table.current, self.run
        if self.transcript.runs != (runs := [run] if run else []):
            self.transcript.show_runs(runs)
            self.images.show_images(images_in(run.request.messages) if run else [])
            self.chosen.emit()
        self.transcript.refresh()
        self.prompt.show_run(run)
        self._show_tab_note()
        self._views.setCurrentWidget(self.tabs if run else self.message)
        self.message.setText((exchange.problem or f"{exchange.status}.") if exchange else "")
        show_text(self.figures, _figures(exchange) if run else "")
        self.inspect_button.setVisible(bool(run and run.finished and run.tokens))
        if exchange and exchange.progress and not (exchange.ended or (run and run.rounds)):
            self.progress.show_progress(exchange.progress)
        else:
            self.progress.hide()
        self._show_view()

    def _show_tab_note(self) -> None:
        exchange, run = self.table.current, self.run
        note = f"Draft: {exchange.draft or 'none'}" if run else ""
        if self.tabs.currentWidget() is self._prompt_tab:
            note = SHADED if run and run.prompt_read and run.prompt_read.cached_characters else ""
        show_text(self._tab_note, note)

    def _show_view(self) -> None:
        view = self._preferences.now.view
        self.transcript.set_view(view)
        self._legend.show_run(self.run, view.colouring, is_formatted=view.is_formatted)
        self._legend.setVisible(view.is_coloured)

    def _choose_token(self, run: Run, token: int) -> None:
        self._token = token
        self._stop_following()
        self.transcript.select(run, token)

    def _inspect(self) -> None:
        if (run := self.run) and run.finished and run.tokens:
            self.inspect_wanted.emit(run, self._token)


def _is_running(exchange: Exchange) -> bool:
    return exchange.run is not None and not exchange.ended


def _figures(exchange: Exchange) -> str:
    """While it is being written, the table has its speed."""
    run = exchange.run
    reply = run_figures(run) if run and exchange.ended else ""
    return "\n".join(filter(None, [exchange.reading, reply, *exchange.remarks]))
