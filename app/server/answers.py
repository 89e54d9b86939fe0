"""What each API implements to answer a request for generation, whole or as a stream."""

from collections.abc import Iterator
from typing import ClassVar

from .bodies import Body
from .choices import ChoiceReader, Delta, Json, new_id
from .refusals import RefusalError


class Answer:
    """A stream is `opening`, `chunks` and `finish` for each choice in turn, and then `closing`."""

    BODY: ClassVar[type[Body]]
    NAMES_EVENTS: ClassVar[bool] = False  # each event has an `event:` line, with its "type"
    LAST_EVENT: ClassVar[bytes] = b""  # after a stream that did not fail

    def __init__(self, body: Body, model: str) -> None:
        self.body, self.model, self.id = body, model, new_id()
        self.choices: list[ChoiceReader] = []

    @staticmethod
    def error_body(refusal: RefusalError) -> Json:
        raise NotImplementedError

    def whole(self) -> Json | list[Json]:
        raise NotImplementedError

    def opening(self, choice: ChoiceReader) -> Iterator[Json]:
        yield from ()

    def chunks(self, choice: ChoiceReader, delta: Delta) -> Iterator[Json]:
        """The first delta is empty, and says that the prompt has been read."""
        raise NotImplementedError

    def finish(self, choice: ChoiceReader) -> Iterator[Json]:
        raise NotImplementedError

    def closing(self) -> Iterator[Json]:
        yield from ()

    def keep_alive(self) -> Iterator[Json]:
        """For a silence, which may come before any choice. With no event, a comment is sent."""
        yield from ()

    def failure(self, refusal: RefusalError) -> Iterator[Json]:
        """Ends a stream. To a client, one that merely stops would look whole."""
        yield self.error_body(refusal)
