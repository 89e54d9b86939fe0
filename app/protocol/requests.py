"""What the user asks for: which models, where they run, and what to generate."""

from collections.abc import Iterable
from operator import attrgetter
from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from .drafters import Speculation, allowed_drafters, uses_draft_file
from .images import Image
from .settings import Options, Placement

Role = Literal["system", "user", "assistant", "tool"]

AUTO_PROJECTOR = "auto"  # in place of a path: the matching mmproj- file beside the target
MAX_PROMPT_BYTES = 16_000_000
MAX_SCHEMA_BYTES = 1_000_000
EXTRA_LEFT_OUT = "The oldest of the extra files were left out, since the context is full."
FILE_TRIMMED = "Only the text nearest to the cursor was read, since the context is full."


def well_formed(text: str) -> str:
    """Replaces lone surrogates, which clipboards and command lines let through."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: str  # JSON


class Message(Struct, frozen=True):
    role: Role
    content: str
    reasoning_content: str | UnsetType = UNSET  # if unset, any reasoning is still in the content
    tool_calls: tuple[ToolCall, ...] | UnsetType = UNSET
    tool_call_id: str | UnsetType = UNSET  # the call that a tool's message answers
    images: tuple[Image, ...] | UnsetType = UNSET  # in the order of their places


def messages_for(
    prompt: str, system: str, earlier: Iterable[Message] = (), images: Iterable[Image] = ()
) -> tuple[Message, ...]:
    opening = [Message("system", well_formed(system))] if system else []
    last = Message("user", well_formed(prompt), images=tuple(images) or UNSET)
    return (*opening, *earlier, last)


def images_in(messages: Iterable[Message]) -> list[Image]:
    return [image for message in messages for image in message.images or ()]


class Tools(Struct, frozen=True, omit_defaults=True):
    """The functions that the model is told of."""

    functions: tuple[dict[str, Any], ...]  # each with a name, and perhaps description, parameters
    choice: Literal["auto", "required", "none"] = "auto"
    only: str = ""  # the name of the function that must be called, if any
    parallel: bool = True


class Biases(Struct, frozen=True, omit_defaults=True):
    """OpenAI's: logit[t] += logit_bias[t] - presence * (count[t] > 0) - frequency * count[t]."""

    presence: float = 0.0
    frequency: float = 0.0
    logit_bias: dict[int, float] = {}
    ignore_end: bool = False  # no token may end the reply


class Infill(Struct, frozen=True, omit_defaults=True):
    """Fill in the middle: the last message is the text before the gap."""

    suffix: str
    extra: tuple[tuple[str, str], ...] = ()  # other files' names and text, oldest first
    indent: int = 0  # a line that is indented less ends the reply
    patience_ms: float = 0.0  # after this long, the next line break ends the reply
    trims: bool = False  # a prefix and a suffix that do not fit lose their far ends


class BuiltPrompt(Struct, frozen=True, tag=True):
    """A request's prompt, as a process that holds only the vocabulary has built it."""

    text: str
    tokens: list[int]  # of the text alone
    notices: list[str]
    turn_start: int
    image_places: list[tuple[int, int]] = []  # as RenderedPrompt's
    image_tokens: int = 0  # what the images add to `tokens`


class Request(Struct, frozen=True, kw_only=True, tag="generate"):
    """The engine's input. Of these fields, sessions keep those that `StoredRequest` lists."""

    messages: tuple[Message, ...]
    options: Options = Options()
    time_baseline: bool = False  # time a few passes of the target alone before generating
    reuse_cache: bool = True
    cache_owner: str = ""  # under whom the prompt cache may keep it on disk; with none, it may not
    may_share: bool = False  # other replies may run meanwhile
    # It is timed for an experiment. So the target is measured in full beforehand, and a draft reads
    # the prompt however short the reply, as it would have by a conversation's next turn.
    is_trial: bool = False
    # Lookup may draft from earlier replies that had this set. Benchmarks leave it off, since
    # a repeated prompt would be drafted from its own reply.
    recall: bool | UnsetType = UNSET
    # The reply goes on after these tokens, which count towards its limit. Never stored.
    reply_so_far: tuple[int, ...] | UnsetType = UNSET
    edited_reply: str | UnsetType = UNSET  # the reply begins with this, which the user wrote
    json_schema: str | UnsetType = UNSET  # as JSON, which keeps the order of its properties
    prediction: str | UnsetType = UNSET  # a text that the reply will probably resemble
    tools: Tools | UnsetType = UNSET
    biases: Biases | UnsetType = UNSET
    logprobs: int | UnsetType = UNSET  # record each token's, with this many top_logprobs
    template_values: dict[str, Any] | UnsetType = UNSET
    # Where the last message came in several parts: the last, which is what the user typed. Agents
    # put their notes before it, and send those again in the next session.
    typed_text: str = ""
    built_prompt: BuiltPrompt | UnsetType = UNSET  # a large one, which would hold up other replies
    # These three are for raw completion.
    parse_special: bool | UnsetType = UNSET  # typed control tokens count as such
    prompt_tokens: tuple[int | str, ...] | UnsetType = UNSET  # ids or texts, in place of messages
    infill: Infill | UnsetType = UNSET

    @property
    def prompt(self) -> str:
        return self.messages[-1].content if self.messages else ""

    @property
    def has_assistant_prefill(self) -> bool:
        """Whether the last message is the start of the reply."""
        if not self.messages:
            return False
        last = self.messages[-1]
        return last.role == "assistant" and not last.tool_calls

    def with_edit_as_prefill(self) -> "Request":
        """As the model reads it: an edited reply is its own last message, which it goes on with."""
        if not self.edited_reply:
            return self
        messages = (*self.messages, Message("assistant", self.edited_reply, ""))
        return replace(self, messages=messages, edited_reply=UNSET)

    @property
    def callable_tools(self) -> Tools | None:
        return self.tools if self.tools and self.tools.choice != "none" else None


class Setup(Struct, frozen=True, kw_only=True, tag="load"):
    target: str
    draft: str | None = None
    placement: Placement = Placement()
    head: bool = True  # load the target's own head, if it has one
    projector: str | None = AUTO_PROJECTOR  # by which the target sees images

    def trimmed_for(self, speculation: Speculation) -> "Setup":
        """Without the draft or the head, where no drafter that needs them may run."""
        head = any(kind.reads_states for kind in allowed_drafters(speculation))
        return replace(self, draft=self.draft if uses_draft_file(speculation) else None, head=head)

    def needs_reload_from(self, other: "Setup") -> bool:
        """Threads and the draft can change under a loaded target."""
        fixed = attrgetter("context", "gpu_layers", "cpu_experts", "rpc", "kernels", "cache")
        return (self.target, fixed(self.placement)) != (other.target, fixed(other.placement))
