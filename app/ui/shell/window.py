"""The main window: its pages, and what passes between them."""

import os
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, get_args

from PySide6.QtCore import QByteArray, Qt, QTimer
from PySide6.QtGui import QAction, QCloseEvent, QDragEnterEvent, QDropEvent, QIcon
from PySide6.QtWidgets import QFileDialog, QMainWindow, QStackedWidget

from ...client.doctor import Diagnosis, diagnose
from ...gguf.model_file import model_paths
from ...models import starter
from ...protocol.errors import DraftscopeError, reported_to
from ...runs.opening import looks_like_session, open_session
from ...runs.run import Run
from ...runs.session import Session
from ...system import paths
from ...system.reading import first_bytes
from ..pages.chat.page import ChatPage
from ..pages.welcome.page import WelcomePage
from ..settings.panel import SettingsPanel
from ..state.preferences import LARGEST_ZOOM, SMALLEST_ZOOM, Layout
from ..state.shared import WindowState
from ..state.task import Task
from ..widgets.actions import PAGES, add_actions
from ..widgets.basics import Actions, framed, row
from ..widgets.exporting import ask_and_export, exportable_picture
from ..widgets.page import JobPage, Page
from ..widgets.pasting import attachables_in, can_attach, local_paths
from .body import WindowBody
from .menus import ShortcutList, add_menus, show_about
from .rail import PageRail
from .self_test import SelfTestDialog
from .status import Status

if TYPE_CHECKING:
    from ..pages.compare.page import ComparePage
    from ..pages.evaluate.page import EvaluatePage
    from ..pages.models.page import ModelsPage
    from ..pages.server.page import ServerPage
    from ..pages.tune.page import TunePage

MESSAGE_MS = 6000
CLOSE_WAIT_SECONDS = 2.0
EXPORT_WAIT_SECONDS = 60.0
PANELS = ("history", "speed", "inspector")
FULL_SCREEN = Qt.WindowState.WindowFullScreen

SomePage = TypeVar("SomePage", bound=Page)


@dataclass(frozen=True)
class Launch:
    session: Session | None = None
    target: Path | None = None
    draft: Path | None = None
    prompt: str | None = None
    automatic_draft: bool = False


class Window(QMainWindow):
    def __init__(self, launch: Launch) -> None:
        super().__init__(windowTitle="Draftscope", acceptDrops=True)
        self.setWindowIcon(QIcon(str(paths.resource("icons/draftscope.svg"))))
        self.state = state = WindowState(self)
        self.preferences, self.conversation = state.preferences, state.conversation
        self._choose_models(launch)
        self.named_actions = self._add_actions()
        self.pages, self.settings = QStackedWidget(), SettingsPanel(state)
        self.status = Status(state.engine, self.named_actions["eject"])
        self.welcome = self._added(WelcomePage(state))
        self.chat = self._added(ChatPage(state, self.named_actions))
        self.opening = Task(self, succeeded=self._show_opened, failed=self._show_error)
        self.exporting = Task(self, succeeded=self._note_export, failed=self._show_error)
        self._menus = add_menus(self, self.named_actions | self.chat.named_actions)
        self._lay_out()
        self._connect()
        if launch.prompt or self.preferences.setup or not self.chat.composer.writing.is_blank:
            self.show_chat()
        if launch.session and launch.prompt:
            self._show_chat_session(launch.session)
        elif launch.session:
            self._show_opened((launch.session, ""))
        elif (last := state.desk.now.session) and not launch.prompt:
            reopening = Task(self, succeeded=self._resume)  # if it is gone, a new chat will do
            reopening.start(lambda _: open_session(Path(os.fsdecode(last))))
        if prompt := launch.prompt:
            QTimer.singleShot(0, self, lambda: self.chat.messenger.send_text(prompt))
        self._update_actions()
        self.state.library.refresh()
        state.automatic.when_chosen(state.server.resume)
        Task(self, succeeded=self._show_diagnosis).start(diagnose)

    # These pages are imported and built when first shown, so that the window appears sooner.
    @cached_property
    def compare(self) -> "ComparePage":
        from ..pages.compare.page import ComparePage

        page = self._added(ComparePage(self.state))
        page.inspect_wanted.connect(self._inspect)
        return page

    @cached_property
    def tune(self) -> "TunePage":
        from ..pages.tune.page import TunePage

        return self._added(TunePage(self.state))

    @cached_property
    def evaluate(self) -> "EvaluatePage":
        from ..pages.evaluate.page import EvaluatePage

        page = self._added(EvaluatePage(self.state))
        page.replay_wanted.connect(self.open_path)
        return page

    @cached_property
    def models(self) -> "ModelsPage":
        from ..pages.models.page import ModelsPage

        page = self._added(ModelsPage(self.state))
        page.pair_ready.connect(self.show_chat)
        return page

    @cached_property
    def server(self) -> "ServerPage":
        from ..pages.server.page import ServerPage

        page = self._added(ServerPage(self.state))
        page.requests.inspect_wanted.connect(self._inspect)
        return page

    def _added(self, page: SomePage) -> SomePage:
        self.pages.addWidget(page)
        page.content_changed.connect(self._update_actions)
        self.state.server.recovered.connect(page.notice.withdraw)
        return page

    def _choose_models(self, launch: Launch) -> None:
        if launch.target:
            self.preferences.choose_target(str(launch.target), automatic=False)
        elif not self.preferences.now.target and not starter.absent_models():
            self.preferences.choose_pair(str(starter.TARGET.path), str(starter.DRAFT.path))
        if launch.draft:
            self.preferences.choose_draft(str(launch.draft))
        elif launch.automatic_draft:
            self.preferences.choose_automatic_draft()

    def _add_actions(self) -> dict[str, QAction]:
        slots: Actions = {
            **{page: partial(self.show_page, page) for page in PAGES},
            **{panel: partial(self._toggle_panel, panel) for panel in PANELS},
            "new": lambda: self._show_chat_session(Session()),
            "open": self.ask_to_open,
            "replay": self._replay,
            "export": self.ask_to_export,
            "picture": self._export_picture,
            "settings": lambda: self.show_settings(self.settings.isHidden()),
            "reading": self._toggle_reading,
            "layout": self._next_layout,
            "eject": self.state.engine.eject,
            "tour": self.show_tour,
            "shortcuts": lambda: ShortcutList(self).open(),
            "self-test": self._show_self_test,
            "about": lambda: show_about(self, self.status.diagnosis),
            "stop": self.stop,
            "zoom in": partial(self._zoom, 1),
            "zoom out": partial(self._zoom, -1),
            "full screen": lambda: self.setWindowState(self.windowState() ^ FULL_SCREEN),
            "quit": self.close,
        }
        actions = add_actions(self, slots)
        for name in (*PAGES, *PANELS, "settings", "reading"):
            actions[name].setCheckable(True)
            actions[name].setIconVisibleInMenu(False)  # it would stand in the tick's place
        return actions

    def _lay_out(self) -> None:
        self.rail, self._body = PageRail(self.named_actions), WindowBody(self.pages, self.settings)
        self.setCentralWidget(framed(row(self.rail, (self._body, 1), spacing=0), "bare"))
        self.setStatusBar(self.status)
        self.resize(1280, 720)
        self.restoreGeometry(QByteArray(self.preferences.now.geometry))

    def _connect(self) -> None:
        feed, server = self.conversation.feed, self.state.server
        self.preferences.save_failed.connect(self.chat.notice.tell)
        self.state.warnings.raised.connect(self._show_error)
        for failed in (server.failed, self.state.downloads.failed):
            failed.connect(self._show_error)
        for signal in (server.changed, server.advanced):
            signal.connect(self._show_server)
        self.state.navigation.page_wanted.connect(self.show_page)
        self.state.navigation.settings_wanted.connect(self._show_setting)
        self.state.navigation.tour_wanted.connect(self.show_tour)
        self.settings.dismissed.connect(lambda: self.show_settings(False))
        self.welcome.pair_ready.connect(self.state.library.refresh)
        self.welcome.pair_ready.connect(self.show_chat)
        self.welcome.own_models_wanted.connect(lambda: self.show_page("Models"))
        self.welcome.recording_wanted.connect(self._watch_recording)
        self.chat.history.open_wanted.connect(self.open_path)
        for signal in (feed.run_started, feed.busy_changed):
            signal.connect(lambda: self.status.show_engine(self.state.client.loaded))
        feed.run_changed.connect(self.status.show_run)
        for signal in (feed.busy_changed, self.preferences.changed, self.pages.currentChanged):
            signal.connect(self._update_actions)
        for signal in (self.conversation.replaced, feed.run_started):
            signal.connect(self._note_open_chat)

    def show_page(self, name: str) -> None:
        """Until there is a target or a session, the welcome stands in for the chat."""
        if name != "Chat":
            self.pages.setCurrentWidget(getattr(self, name.lower()))
            self.state.library.refresh()
        elif self.preferences.setup or self.conversation.session.runs:
            self.show_chat()
        else:
            self.pages.setCurrentWidget(self.welcome)
        self._update_actions()

    def show_chat(self) -> None:
        if self._page is not self.chat:
            self.pages.setCurrentWidget(self.chat)
            self.chat.history.refresh()
        self.chat.composer.setFocus()

    def show_settings(self, shown: bool) -> None:
        self.named_actions["settings"].setChecked(shown)
        self._body.show_settings(shown)

    def show_tour(self) -> None:
        from ..inspector.tour import TourDialog

        TourDialog(self.state, self).open()

    @property
    def page_name(self) -> str:
        """The one of PAGES that is in view."""
        built = (name for name in PAGES if vars(self).get(name.lower()) is self._page)
        return next(built, "Chat")

    def stop(self) -> None:
        """Stops the page in view. If that is idle, closes the settings, or stops other pages."""
        if self.chat.isVisible() and self.chat.handle_escape():
            return
        busy = [page for page in self.pages.findChildren(Page) if page.is_busy]
        if self.settings.isVisible() and not self._page.is_busy:
            self.show_settings(False)
            return
        for page in [page for page in busy if page.isVisible()] or busy:
            page.stop()

    def open_path(self, path: Path, words: str = "") -> None:
        """Opens a session in the background, then jumps to `words` in it."""
        if chat := self.conversation.chat_at(path):  # its file may lag behind its reply
            self.opening.abandon()
            self.conversation.return_to(chat)
            self._jump_in_chat(words)
        else:
            self.opening.start(lambda _: (open_session(path), words))

    def ask_to_open(self) -> None:
        folder, filters = str(paths.sessions_folder()), "Sessions (*.jsonl *.json)"
        if name := QFileDialog.getOpenFileName(self, "Open a session", folder, filters)[0]:
            self.open_path(Path(name))

    def ask_to_export(self) -> None:
        ask_and_export(self, self._page.exportable(), self._inputs, self.exporting)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        event.setAccepted(can_attach(event.mimeData()))

    def dropEvent(self, event: QDropEvent) -> None:
        """Opens a session, adds models to the library in place, and attaches anything else."""
        dropped = local_paths(event.mimeData())
        models = [path for path in dropped if _holds_models(path)]
        if len(dropped) == 1 and looks_like_session(dropped[0]):
            self.open_path(dropped[0])
        elif others := [item for item in attachables_in(event.mimeData()) if item not in models]:
            self.show_chat()
            self.chat.composer.attach(others)
        if models:
            self.state.library.add(models)
            self.models.tabs.setCurrentWidget(self.models.library_tab)
            self.show_page("Models")

    def closeEvent(self, event: QCloseEvent) -> None:
        tasks = self.findChildren(Task)
        for task in tasks:
            task.cancel()
        self.state.client.close()
        self.conversation.save()
        for task in tasks:
            task.abandon(EXPORT_WAIT_SECONDS if task is self.exporting else CLOSE_WAIT_SECONDS)
        self.preferences.update(geometry=bytes(self.saveGeometry().data()))
        self.preferences.save()
        self.state.desk.save()
        self.state.warnings.close()
        super().closeEvent(event)

    @property
    def _page(self) -> Page:
        page = self.pages.currentWidget()
        assert isinstance(page, Page)
        return page

    @property
    def _inputs(self) -> list[Path]:
        now = self.preferences.now
        return [self.conversation.journal.path, *model_paths(now.target, now.draft)]

    def _export_picture(self) -> None:
        with reported_to(self._show_error):
            if image := self._page.picture():
                ask_and_export(self, exportable_picture(image), self._inputs, self.exporting)

    def _replay(self) -> None:
        self.show_chat()
        self.chat.replay()

    def _watch_recording(self) -> None:
        self.show_page("Compare")
        self.compare.race_recording("edit")

    def _inspect(self, run: Run, token: int) -> None:
        session = Session.of([run])
        session.runs[0].lanes = run.lanes  # so that its verdict stays the same
        self._show_chat_session(session)
        self.preferences.update_view(inspector=True)
        self.chat.selection.choose(session.runs[0], token)
        self.chat.inspector.setFocus()

    def _show_opened(self, opened: tuple[Session, str]) -> None:
        session, words = opened
        if session.is_comparison:
            self.show_page("Compare")
            self.compare.show_session(session)
        else:
            self.conversation.show(session)
            self._jump_in_chat(words)

    def _jump_in_chat(self, words: str) -> None:
        self.show_chat()
        if words:
            self.chat.jump_to(words)

    def _resume(self, session: Session) -> None:
        """Reopens the last chat, unless the user has begun another. Keeps the current settings."""
        if not (self.conversation.session.runs or self.conversation.feed.is_busy):
            left = self.preferences.now
            self.conversation.show(session)
            self.preferences.update(system_prompt=left.system_prompt, options=left.options)
            if self._page is self.welcome:
                self.show_chat()

    def _note_open_chat(self) -> None:
        journal, source = self.conversation.journal.path, self.conversation.session.opened_from
        path = journal if os.path.isfile(journal) else source
        self.state.desk.update(session=os.fsencode(path.absolute()) if path else b"")

    def _show_chat_session(self, session: Session) -> None:
        """A reply that is under way goes on, in its own chat."""
        self.conversation.show(session)
        self.show_chat()

    def _toggle_panel(self, name: str) -> None:
        """From any page but the chat, this always opens the panel."""
        shown = not self._is_open(name)
        self.show_chat()
        if name == "history":
            self.chat.show_history(shown)
        else:
            self.preferences.update_view(**{name: shown})
        self._update_actions()

    def _is_open(self, panel: str) -> bool:
        if panel == "history":  # it yields in a narrow window
            return self._page is self.chat and not self.chat.history.isHidden()
        return self._page is self.chat and getattr(self.preferences.now.view, panel)

    def _show_setting(self, name: str) -> None:
        self.show_settings(True)
        if name:
            self.settings.reveal(name)

    def _toggle_reading(self) -> None:
        is_coloured = self.preferences.now.view.is_coloured
        self.preferences.update_view(layout="reading" if is_coloured else "formatted")

    def _next_layout(self) -> None:
        layouts = get_args(Layout)
        place = layouts.index(self.preferences.now.view.layout)
        self.preferences.update_view(layout=layouts[(place + 1) % len(layouts)])

    def _zoom(self, points: int) -> None:
        wanted = self.preferences.now.view.zoom + points
        self.preferences.update_view(zoom=max(SMALLEST_ZOOM, min(wanted, LARGEST_ZOOM)))

    def _update_actions(self) -> None:
        turns = self.conversation.session.turns
        self.named_actions["replay"].setEnabled(bool(turns) and not self.conversation.feed.is_busy)
        page, view = self._page, self.preferences.now.view
        self.named_actions["export"].setEnabled(page.can_export)
        self.named_actions["picture"].setEnabled(page.can_export and not isinstance(page, JobPage))
        self.named_actions["reading"].setChecked(not view.is_coloured)
        for name in PANELS:
            self.named_actions[name].setChecked(self._is_open(name))
        for name in PAGES:
            self.named_actions[name].setChecked(name == self.page_name)
        for menu in ("Chat", "Reply"):
            self._menus[menu].menuAction().setEnabled(page is self.chat)  # and so its shortcuts
        self.status.show_run(turns[-1] if turns else None)

    def _show_self_test(self) -> None:
        """The dialog is kept, so that closing it loses no report."""
        (self.findChild(SelfTestDialog) or SelfTestDialog(self)).open()

    def _show_diagnosis(self, diagnosis: Diagnosis) -> None:
        self.status.show_diagnosis(diagnosis)
        self.settings.show_build(diagnosis.build)

    def _show_server(self) -> None:
        server = self.state.server
        self.status.show_server(server.address if server.is_ready else "", server.in_progress)

    def _note_export(self, path: Path) -> None:
        self.status.showMessage(f"Exported to {path}", MESSAGE_MS)

    def _show_error(self, error: DraftscopeError) -> None:
        self._page.notice.show_error(error)


def _holds_models(path: Path) -> bool:
    """Looks at the content too, since Ollama's files have no suffix."""
    return os.path.isdir(path) or path.suffix.lower() == ".gguf" or first_bytes(path, 4) == b"GGUF"
