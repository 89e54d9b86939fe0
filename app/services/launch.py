"""What the command line asks the window to start with."""

from dataclasses import dataclass
from pathlib import Path

from ..sessions.session import Session


@dataclass(frozen=True)
class Launch:
    session: Session | None = None
    target: Path | None = None
    draft: Path | None = None
    prompt: str | None = None
