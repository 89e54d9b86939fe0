"""An EAGLE-3 head, which guesses one token after another."""

from ...llama.feature_heads import Eagle3Head
from ..pair import LoadedPair
from ..sequences import MakeDrafter
from .head import chain_drafter


def build(pair: LoadedPair) -> MakeDrafter | None:
    return chain_drafter(pair.draft, pair.target) if isinstance(pair.draft, Eagle3Head) else None
