"""Where a request came from. Sessions record this beside the request; the engine never sees it."""

from typing import Literal

from msgspec import UNSET, Struct, UnsetType

Encoding = Literal["utf-8", "windows-1252", "utf-16le", "utf-16be", "utf-32le", "utf-32be"]
LineEnd = Literal["\n", "\r\n", "\r"]


class TextForm(Struct, frozen=True, omit_defaults=True):
    """How a file's text was written as bytes. A patch must match those."""

    encoding: Encoding = "utf-8"
    has_bom: bool = False
    line_end: LineEnd = "\n"  # the commonest
    other_line_ends: tuple[tuple[int, LineEnd], ...] = ()  # with their lines, counted from 0


class Attachment(Struct, frozen=True):
    """A file, whose text stands in the last message between these offsets."""

    name: str
    start: int
    end: int
    form: TextForm | UnsetType = UNSET  # unset for UTF-8 with LF, and in older sessions


class Served(Struct, frozen=True):
    """Where a request to the server came in."""

    route: str
    client: str  # the first word of its User-Agent


class Provenance(Struct, frozen=True, kw_only=True):
    """A run's place in its session, and its HTTP origin if the server took it."""

    follows: int | None = None  # the index of the run that is the conversation's previous turn
    baseline_for: int | None = None  # the index of the run that this one repeats without drafts
    lane: int | UnsetType = UNSET  # the run's column in a comparison
    attachments: tuple[Attachment, ...] | UnsetType = UNSET
    served: Served | UnsetType = UNSET
