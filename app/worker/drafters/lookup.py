"""Lookup. The pair owns it, since it remembers replies across drafts and feeds the draft model."""

from ...decoding.drafters.base import Drafter
from ..pair import LoadedPair


def build(pair: LoadedPair) -> Drafter:
    return pair.lookup
