"""Keeps an engine's process loaded with the models that the jobs ask for."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from ..gguf.model_file import open_model
from ..gguf.pairing import check_setup
from ..gguf.projectors import chosen_projector
from ..protocol.errors import CancelledError, DraftscopeError, EngineDiedError
from ..protocol.events import Loaded
from ..protocol.pipe import Load, Report, SaveCache
from ..protocol.requests import Setup
from .process import EngineProcess

SAVING_SECONDS = 15.0  # guessed: as long as an exit may wait for the prompt cache to be written
# llama.cpp rotates a quantised cache's keys and values, which makes the graphs of some mixtures of
# experts larger than it allows for. It then aborts, and runs with this.
NO_ROTATION = {"LLAMA_ATTN_ROT_DISABLE": "1"}


class Engine:
    """Only a job that has the engine to itself may load or unload it."""

    def __init__(self) -> None:
        self.process: EngineProcess | None = None
        self.loaded: Loaded | None = None
        self.setup: Setup | None = None  # what `loaded` answers, unless a draft failed to load
        self._started_for: Load | None = None  # what the process loaded its target for
        self._projector: Path | None = None  # the one that it found then
        self._failed_drafts: dict[object, DraftscopeError] = {}
        self._unrotated: set[tuple[str, str | None]] = set()  # pairs that need NO_ROTATION
        self._contexts: dict[str, tuple[Setup, int]] = {}  # of each target's last load

    @property
    def is_alive(self) -> bool:
        return bool((process := self.process) and process.is_alive)

    def is_ready_for(self, wanted: Load) -> bool:
        started = self._started_for
        has_room = started is not None and wanted.parallel <= started.parallel
        is_same = wanted.setup == self.setup and _projector(wanted.setup) == self._projector
        return has_room and is_same and self.is_alive

    def load(self, wanted: Load, cancel: threading.Event, report: Callable[[Report], None]) -> None:
        if self.is_ready_for(wanted):
            return
        setup = wanted.setup
        check_setup(setup)  # from headers, so that a bad choice unloads nothing
        if not self.is_alive or self._needs_new_process(wanted):
            self.unload()
            if cancel.is_set():
                raise CancelledError
            environment = NO_ROTATION if (setup.target, setup.draft) in self._unrotated else {}
            self.process, self._started_for = EngineProcess(**environment), wanted
            self._projector = _projector(setup)
        self.setup = None
        try:
            for answer in self._run(wanted, cancel):
                self.loaded = answer if isinstance(answer, Loaded) else self.loaded
                report(answer)
        except DraftscopeError as error:
            if self._may_need_no_rotation(setup, error):
                self._unrotated.add((setup.target, setup.draft))
                self.load(wanted, cancel, report)
                return
            if setup.draft and self.loaded and not cancel.is_set():
                self._failed_drafts[_draft_key(setup)] = error
            raise
        self.setup = setup
        if self.loaded:
            self._contexts[setup.target] = setup, self.loaded.target.context
        self._failed_drafts.pop(_draft_key(setup), None)

    def context_of(self, setup: Setup) -> int | None:
        """The one that is set, or else the one that the engine chose when it last loaded this."""
        earlier, context = self._contexts.get(setup.target, (None, None))
        if earlier and not setup.needs_reload_from(earlier):
            return context
        return setup.placement.context

    def draft_failure(self, setup: Setup) -> DraftscopeError | None:
        """Why its draft did not load, while the file and the settings are as they were then."""
        return self._failed_drafts.get(_draft_key(setup)) if self._failed_drafts else None

    def without_failed_draft(self, setup: Setup) -> Setup:
        return replace(setup, draft=None) if self.draft_failure(setup) else setup

    def unload(self) -> None:
        process = self.process
        if process and self.setup and process.is_alive:
            self._save_cache(process)
        self.process = self.setup = self.loaded = self._started_for = None
        if process:
            process.close()

    def _run(self, job: Load, cancel: threading.Event) -> Iterator[Report]:
        assert self.process
        return filter(None, self.process.run(job, cancel))

    def _needs_new_process(self, wanted: Load) -> bool:
        assert self._started_for
        setup, started = wanted.setup, self._started_for.setup
        if wanted.parallel > self._started_for.parallel or setup.needs_reload_from(started):
            return True
        if _projector(setup) != self._projector:  # it may have been downloaded meanwhile
            return True
        return setup.head and not started.head and open_model(Path(setup.target)).profile.has_head

    def _may_need_no_rotation(self, setup: Setup, error: DraftscopeError) -> bool:
        log = error.log_tail if isinstance(error, EngineDiedError) else ""
        has_aborted = "GGML_ASSERT" in log or "fatal error" in log
        is_untried = (setup.target, setup.draft) not in self._unrotated
        return has_aborted and is_untried and setup.placement.cache_type != "f16"

    def _save_cache(self, process: EngineProcess) -> None:
        give_up, deadline = threading.Event(), time.monotonic() + SAVING_SECONDS
        with suppress(DraftscopeError):
            for _ in process.run(SaveCache(), give_up, patience_seconds=0):
                if time.monotonic() > deadline:
                    give_up.set()


def _projector(setup: Setup) -> Path | None:
    return chosen_projector(Path(setup.target), setup.projector)


def _draft_key(setup: Setup) -> object:
    with suppress(OSError):
        status = os.stat(setup.draft or "")
        return setup, status.st_size, status.st_mtime_ns
    return setup
