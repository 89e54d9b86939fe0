"""Apriel, whose markers are ordinary text."""

from ...protocol.markers import Markers
from ..family import Family

FAMILY = Family(
    markers=Markers(
        open="Here are my reasoning steps:",
        close="[BEGIN FINAL RESPONSE]",
        end="[END FINAL RESPONSE]",
    )
)
