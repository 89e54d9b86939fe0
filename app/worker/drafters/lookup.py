"""Lookup. Every run has one, allowed or not, since it also feeds the draft model."""

from ..pair import LoadedPair
from ..sequences import MakeDrafter


def build(pair: LoadedPair) -> MakeDrafter:
    return lambda run: run.lookup
