"""How each family of models marks its reasoning off from its answer."""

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


# Nothing else begins like these, so they count for any model.
COMMON_FAMILIES = {
    "gpt-oss": Markers(
        "<|channel|>analysis", "<|end|>", "<|channel|>", "<|start|>assistant", "<|message|>",
        "<|end|>",
    ),
    "Gemma 4": Markers("<|channel>thought", "<channel|>"),
    "Mistral": Markers("[THINK]", "[/THINK]"),
    "think": Markers("<think>", "</think>"),
}  # fmt: skip
# These count where the template has them. Any other family is read off its template.
RARER_FAMILIES = {
    "Muse": Markers("to=self", "<|eom|>", "to=", "<|start|>assistant", "<|message|>", "<|eom|>"),
    "Kimi K3": Markers(
        "<|open|>think<|sep|>", "<|close|>think<|sep|>", "<|open|>response<|sep|>",
        end="<|close|>response<|sep|><|close|>message<|sep|>",
    ),
    "Command": Markers("<|START_THINKING|>", "<|END_THINKING|>", "<|START_RESPONSE|>"),
    "Apriel": Markers(
        "Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]", end="[END FINAL RESPONSE]"
    ),
}  # fmt: skip


def overlap(text: str, marker: str) -> int:
    """The length of the longest end of `text` that begins `marker`."""
    lengths = range(min(len(text), len(marker) - 1), 0, -1)
    return next((length for length in lengths if text.endswith(marker[:length])), 0)
