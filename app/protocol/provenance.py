"""Where a request came from. Sessions record this beside the request; the engine never sees it."""

from msgspec import UNSET, Struct, UnsetType


class Attachment(Struct, frozen=True):
    """A file, whose text stands in the last message between these offsets."""

    name: str
    start: int
    end: int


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
