"""Which models are served, and which of them a request names."""

import os
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ..gguf.model_file import model_name
from ..models.automatic import AUTO, choose_draft
from ..models.library import OURS, list_models
from ..models.sight import can_see
from ..protocol.errors import InputError
from ..protocol.requests import Setup, well_formed
from ..protocol.settings import Options
from ..system.progress import Monitor


class Defaults(NamedTuple):
    """A served model with its draft, and the settings for whatever a request leaves out."""

    setup: Setup  # its draft may be AUTO, until `ServedModels` has chosen one
    options: Options
    system: str = ""
    alias: str = ""  # where its file's name is not the one that it is served under

    @property
    def name(self) -> str:
        return self.alias or well_formed(model_name(Path(self.setup.target)))

    def can_see(self) -> bool:
        """It reads headers, so it is not for the loop."""
        return can_see(self.setup.target, self.setup.projector)


class Offering(NamedTuple):
    """What the command or the window serves. Both are asked for each request, on any thread."""

    defaults: Callable[[str | None], Defaults]  # for a model's path, or with None for the target
    any_model: Callable[[], bool]  # whether a request may name a model of the library


def with_best_draft(target: str, like: Defaults) -> Defaults:
    """Another model with the same settings, less a drafter that only the first may have."""
    options = like.options
    if options.speculation in ("model", "head"):
        options = replace(options, speculation="auto")
    setup = Setup(target=target, draft=AUTO, placement=like.setup.placement)
    if like.setup.projector is None:  # a projector's path is for the first model alone
        setup = replace(setup, projector=None)
    return Defaults(setup.trimmed_for(options.speculation), options, like.system)


class ServedModels:
    """Its methods may read the library, and so belong on one thread that is not the loop's."""

    def __init__(self, offering: Offering, monitor: Monitor) -> None:
        self._offering, self._monitor = offering, Monitor(cancel=monitor.cancel)
        self._library: dict[str, str] = {}  # the paths of the models that can run, by name
        self._drafts: dict[str, str | None] = {}  # by target
        self._outdated: set[str] = set()  # the targets whose drafts predate the library

    def target(self) -> Defaults:
        """Reads nothing, and so may leave the draft AUTO."""
        return self._offering.defaults(None)

    def at_once(self, name: object) -> Defaults | None:
        """As `named`, where that needs no reading. Safe on the loop."""
        target = self.target()
        is_settled = target.setup.draft != AUTO and not self._may_name_another(name, target)
        return target if is_settled else None

    def named(self, name: object) -> Defaults:
        defaults = self.target()
        if self._may_name_another(name, defaults):
            found = self._find(str(name))
            if not (found and os.path.exists(self._library[found])):
                self._read_library()
                found = self._find(str(name))
            if found and self._library[found] != defaults.setup.target:
                defaults = self._offering.defaults(self._library[found])._replace(alias=found)
        return self._with_draft(defaults)

    def listed(self) -> list[Defaults]:
        """The target first. Their drafts may be AUTO."""
        target = self.target()
        if not self._offering.any_model():
            return [target]
        self._read_library()
        others = [item for item in self._library.items() if item[1] != target.setup.target]
        return [
            target,
            *(self._offering.defaults(path)._replace(alias=name) for name, path in others),
        ]

    def _may_name_another(self, name: object, target: Defaults) -> bool:
        is_name = isinstance(name, str) and name.lower() not in ("", target.name.lower())
        return is_name and self._offering.any_model()

    def _find(self, wanted: str) -> str | None:
        """In any case, and with or without ".gguf"."""
        spellings = wanted.lower(), wanted.lower().removesuffix(".gguf")
        return next((name for name in self._library if name.lower() in spellings), None)

    def _read_library(self) -> None:
        """Namesakes get a number, except the target, or else the one in Draftscope's folder."""
        target = self.target()
        library, taken = {}, {target.name.lower()}
        entries = [entry for entry in list_models((), self._monitor) if entry.usable]
        for entry in sorted(entries, key=lambda entry: (entry.source != OURS, entry.path)):
            if Path(entry.path).resolve() == Path(target.setup.target).resolve():
                library[entry.name] = target.setup.target
                continue
            names = (entry.name if n == 1 else f"{entry.name}-{n}" for n in count(1))
            name = next(name for name in names if name.lower() not in taken)
            taken.add(name.lower())
            library[name] = entry.path
        if library != self._library:
            self._library, self._outdated = dict(sorted(library.items())), set(self._drafts)

    def _with_draft(self, defaults: Defaults) -> Defaults:
        """The choice lasts while the library stays the same, since another would cost a reload."""
        setup = defaults.setup
        if setup.draft != AUTO:
            return defaults
        draft = self._drafts.get(setup.target)
        is_gone = draft is not None and not os.path.exists(draft)
        if setup.target not in self._drafts or setup.target in self._outdated or is_gone:
            in_use, draft, speculation = draft, None, defaults.options.speculation
            with suppress(InputError):  # loading the target will say what is wrong with it
                target = Path(setup.target)
                draft = choose_draft(
                    target, setup.placement, self._monitor, speculation, in_use
                ).path
            self._drafts[setup.target] = draft
            self._outdated.discard(setup.target)
        return defaults._replace(setup=replace(setup, draft=draft))
