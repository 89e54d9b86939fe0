"""What the window remembers."""

from pathlib import Path
from typing import Literal

import msgspec

from ..core import paths, store
from ..core.requests import Options, Placement

FORMAT_VERSION = 1
ThemeName = Literal["system", "light", "dark"]
Colouring = Literal["origin", "drafter", "confidence"]


class View(msgspec.Struct, frozen=True, kw_only=True):
    layout: Literal["formatted", "tokens", "rejected"] = "formatted"
    colouring: Colouring = "origin"
    reasoning: bool = True
    inspector: bool = True
    history: bool = True
    zoom: int = 0  # points


class Settings(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    target: str | None = None
    draft: str | None = None
    placement: Placement = Placement()
    options: Options = Options()
    system_prompt: str = ""
    theme: ThemeName = "system"
    view: View = View()
    geometry: bytes = b""


def _path() -> Path:
    return paths.home() / "settings.json"


def load_settings() -> Settings:
    return store.load(_path(), Settings, FORMAT_VERSION) or Settings()


def save_settings(settings: Settings) -> None:
    store.save(_path(), settings)
