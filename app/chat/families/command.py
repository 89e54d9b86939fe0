"""Cohere's Command, which marks the start of its answer too."""

from ...protocol.markers import Markers
from ..family import Family

FAMILY = Family(
    markers=Markers(
        open="<|START_THINKING|>", close="<|END_THINKING|>", answer="<|START_RESPONSE|>"
    )
)
