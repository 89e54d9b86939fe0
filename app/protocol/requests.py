"""What the user asks for: which models, where they run, and what to generate."""

from collections.abc import Iterable
from operator import attrgetter
from typing import Literal

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from .drafters import Speculation, allowed_drafters, uses_draft_file
from .settings import Options, Placement

Role = Literal["system", "user", "assistant"]

MAX_PROMPT_BYTES = 16_000_000


def well_formed(text: str) -> str:
    """Replaces lone surrogates, which clipboards and command lines let through."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class Message(Struct, frozen=True):
    role: Role
    content: str
    reasoning_content: str | UnsetType = UNSET  # if unset, any reasoning is still in the content


def messages_for(prompt: str, system: str, earlier: Iterable[Message] = ()) -> tuple[Message, ...]:
    opening = [Message("system", well_formed(system))] if system else []
    return (*opening, *earlier, Message("user", well_formed(prompt)))


class Attachment(Struct, frozen=True):
    """A file, whose text stands in the last message between these offsets."""

    name: str
    start: int
    end: int


class Request(Struct, frozen=True, kw_only=True, tag="generate"):
    messages: tuple[Message, ...]
    options: Options = Options()
    time_baseline: bool = False  # time a few passes of the target alone before generating
    reuse_cache: bool = True
    # Lookup may copy from earlier replies that had this set. It would flatter a repeated prompt.
    recall: bool | UnsetType = UNSET
    follows: int | None = None  # the session's run that this one continues
    baseline_for: int | None = None  # the session's run that this one repeats without drafts
    lane: int | UnsetType = UNSET  # its place in a comparison
    attachments: tuple[Attachment, ...] | UnsetType = UNSET
    # The reply goes on after these tokens, which count towards its limit. Never stored.
    reply_so_far: tuple[int, ...] | UnsetType = UNSET

    @property
    def prompt(self) -> str:
        return self.messages[-1].content if self.messages else ""


class Setup(Struct, frozen=True, kw_only=True, tag="load"):
    target: str
    draft: str | None = None
    placement: Placement = Placement()
    head: bool = True  # load the target's own head, if it has one

    def trimmed_for(self, speculation: Speculation) -> "Setup":
        """Without the draft or the head, where no drafter that needs them may run."""
        head = any(kind.reads_states for kind in allowed_drafters(speculation))
        return replace(self, draft=self.draft if uses_draft_file(speculation) else None, head=head)

    def needs_reload_from(self, other: "Setup") -> bool:
        """Threads and the draft can change under a loaded target."""
        fixed = attrgetter("context", "gpu_layers", "rpc", "kernels", "cache")
        return (self.target, fixed(self.placement)) != (other.target, fixed(other.placement))
