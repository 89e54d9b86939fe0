"""A message in parts, as every API has it, and how those are joined into one `Message`."""

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from ..protocol.images import Image
from ..protocol.requests import Message, Role, ToolCall


class Upload(NamedTuple):
    """An image or a file in a request, which has not been read yet."""

    kind: str  # "image", "file", or the type of a part that no model here reads
    source: str  # base64, bare or in a data URL; or any other URL, which is never followed
    name: str = ""

    @property
    def is_unknown(self) -> bool:
        return self.kind not in ("image", "file")


SentPart = str | Upload
Reading = Sequence[str | Image]  # what the model gets in an upload's place
Readings = Mapping[Upload, Reading]
NO_READINGS: Readings = MappingProxyType({})


class SentTurn(NamedTuple):
    role: Role
    parts: Sequence[SentPart] = ()
    reasoning: str | UnsetType = UNSET
    tool_calls: tuple[ToolCall, ...] | UnsetType = UNSET
    tool_call_id: str | UnsetType = UNSET

    @property
    def uploads(self) -> list[Upload]:
        return [part for part in self.parts if isinstance(part, Upload)]

    @property
    def typed_text(self) -> str:
        """As in `Request`."""
        texts = [part for part in self.parts if isinstance(part, str)]
        return texts[-1] if texts and len(self.parts) > 1 else ""

    def message(self, readings: Readings) -> Message:
        content, images = joined(
            piece
            for part in self.parts
            for piece in (readings[part] if isinstance(part, Upload) else [part])
        )
        return Message(
            self.role, content, self.reasoning, self.tool_calls, self.tool_call_id, images or UNSET
        )


def joined(pieces: Iterable[str | Image]) -> tuple[str, tuple[Image, ...]]:
    """As llama-server joins them: a newline between two texts, and none around an image."""
    texts, images, length, follows_text = [], [], 0, False
    for piece in pieces:
        if isinstance(piece, Image):
            images.append(replace(piece, at=length))
            follows_text = False
            continue
        texts.append(text := f"\n{piece}" if follows_text else piece)
        length += len(text)
        follows_text = bool(length or images)
    return "".join(texts), tuple(images)


class Uploads(NamedTuple):
    """Those of a request. One that cannot be read gets a 400 only if it is among the newest."""

    all: Sequence[Upload] = ()
    newest: Sequence[Upload] = ()
    needs_sight: bool = False  # a note would spoil the prompt, so a blind model gets a 400

    @classmethod
    def of(cls, turns: Sequence[SentTurn]) -> "Uploads":
        return cls([upload for turn in turns for upload in turn.uploads], _newest(turns))


def _newest(turns: Sequence[SentTurn]) -> list[Upload]:
    """Those that the user has just added, and can take out again. An agent resends all others.

    A user's turn right after a tool's result is the agent's too: OpenCode puts that tool's
    images there.
    """
    spoken = [turn for turn in turns if turn.role != "system"]
    if spoken and spoken[-1].role == "assistant" and not spoken[-1].tool_calls:
        spoken.pop()  # the start of the reply
    roles = [turn.role for turn in spoken[-2:]]
    return spoken[-1].uploads if roles[-1:] == ["user"] and "tool" not in roles else []
