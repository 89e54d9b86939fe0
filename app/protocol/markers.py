"""The text that marks a reply's reasoning off from its answer, as a run records it."""

from msgspec import Struct


class Markers(Struct, frozen=True, omit_defaults=True):
    """A reply reads: [lead] open [… body] REASONING close [lead] [answer [… body]] ANSWER [end]."""

    open: str
    close: str
    answer: str = ""
    lead: str = ""  # begins each message, where the reasoning is a message of its own
    body: str = ""  # ends a header that `open` or `answer` began
    end: str = ""

    @property
    def texts(self) -> list[str]:
        return [text for name in self.__struct_fields__ if (text := getattr(self, name))]
