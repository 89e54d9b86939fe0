"""A draft model: with the target's ids, with mapped ones, or through text."""

from ...decoding.drafters.base import Drafter
from ...decoding.drafters.model import ModelDrafter
from ...decoding.drafters.translated import TranslatedDrafter
from ...decoding.probe import time_draft
from ...decoding.sampling import largest
from ...gguf.pairing import Vocabulary, id_map, judge
from ...llama.model import Model
from ..calibrator import probe_text
from ..pair import LoadedPair

STAGING_SHARE = 0.25  # guessed: about a third of staged tokens come true, and each saves a step


def build(pair: LoadedPair) -> Drafter | None:
    if not isinstance(draft := pair.draft, Model):
        return None
    # This raises for NaN, which would go unseen in a draft that the controller never asks.
    largest(draft.evaluate(probe_text(draft)[:2], 1)[0], 1)
    ours, theirs = (Vocabulary.of(one.weights.file.header) for one in (pair.target, draft))
    verdict, costs = judge(ours, theirs).verdict, time_draft(draft, probe_text(draft))
    if verdict == "translated":
        return TranslatedDrafter(ModelDrafter(draft, costs), pair.target.tokenizer, draft.tokenizer)
    # Staged tokens must be cheap to read and to roll back.
    cheap = costs.token_prefill_ms < STAGING_SHARE * costs.step_ms and not draft.is_recurrent
    ids = id_map(ours, theirs) if verdict == "mapped" else None
    return ModelDrafter(draft, costs, ids, foresee=pair.lookup.continuation if cheap else None)
