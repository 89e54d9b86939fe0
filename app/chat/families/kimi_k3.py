"""Kimi K3, whose markers are several tokens each."""

from ...protocol.markers import Markers
from ..family import Family

FAMILY = Family(
    markers=Markers(
        open="<|open|>think<|sep|>",
        close="<|close|>think<|sep|>",
        answer="<|open|>response<|sep|>",
        end="<|close|>response<|sep|><|close|>message<|sep|>",
    )
)
